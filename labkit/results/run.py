"""The record of one launch."""

from collections.abc import Callable
from dataclasses import dataclass, field

from labkit.results.by_line import ByLine
from labkit.results.findings import Finding
from labkit.results.timeline import Timeline
from labkit.results.trace import Trace
from labkit.support.words import counted


@dataclass(frozen=True)
class Device:
    name: str
    arch: str
    emulated: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})"


@dataclass
class LineCounters:
    """A model of one source line's memory traffic. A request is one warp's instruction."""

    shared_requests: int = 0
    bank_conflicts: int = 0
    global_requests: int = 0
    sectors: int = 0
    # The bytes for each thread, if ptxas merged some of the line's shared accesses into one.
    merged_size: int = field(default=0, repr=False, compare=False)


Counters = ByLine[LineCounters]


def aside(ignored: list[Finding]) -> str:
    """What follows a verdict, so that it never hides them."""
    return f", apart from {len(ignored)} ignored" * bool(ignored)


@dataclass(repr=False)
class Run:
    kernel: str
    device: Device
    stdout: str = ""
    findings: list[Finding] = field(default_factory=list)
    counters: Counters | None = None
    trace: Trace | None = None
    ended_early: bool = False  # on the emulator, at the last of its findings
    ignored: list[Finding] = field(default_factory=list)  # those that `ignore` set aside
    replay: object = field(default=None, compare=False)  # for `debug`, if it failed or was traced
    launch: object = field(default=None, compare=False)  # for `profile`

    @property
    def checked(self) -> bool:
        """Whether anything looked for mistakes. On a GPU, an empty `findings` proves nothing."""
        return self.device.emulated

    def __repr__(self) -> str:
        if self.findings:
            verdict = "\n".join([f"with findings{aside(self.ignored)}", *map(str, self.findings)])
        elif self.checked:
            verdict = f"checked, no findings{aside(self.ignored)}"
        else:
            verdict = "not checked"
        return f"{self.kernel} ran on {self.device}: {verdict}"


@dataclass(frozen=True)
class ProgramLaunch:
    """How `profile` finds one launch of a program, whose memory has gone with its process."""

    run_program_again: Callable[[], object]
    kernel: str
    earlier_launches: int  # of that kernel


@dataclass(repr=False)
class ProgramRun:
    """The record of a whole program. On a GPU, its launches are not seen."""

    name: str
    device: Device
    returncode: int  # minus the signal's number, if one ended it
    runs: list[Run]
    findings: list[Finding]
    notes: list[str]
    stdout: str = ""
    stderr: str = ""
    ignored: list[Finding] = field(default_factory=list)
    timeline: Timeline = field(default_factory=Timeline)
    # For `profile`: it runs the program on the emulator once more, and shows nothing.
    run_again: Callable[[], object] | None = field(default=None, compare=False)

    @property
    def checked(self) -> bool:
        return self.device.emulated

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.severity == "error"]

    def __repr__(self) -> str:
        launches = f"{counted(len(self.runs), 'launch', 'launches')}, " * self.checked
        verdict = "no findings" if self.checked else "not checked"
        verdict = counted(len(self.findings), "finding") if self.findings else verdict
        verdict += aside(self.ignored)
        return f"{self.name} ran on {self.device}: status {self.returncode}, {launches}{verdict}"
