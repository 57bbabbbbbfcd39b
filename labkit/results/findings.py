"""What went wrong in a kernel, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from labkit.support.words import place_in_file

Dim3 = tuple[int, int, int]
Severity = Literal["error", "warning"]
Kind = Literal[
    "out-of-bounds",
    "misaligned",
    "uninitialized",
    "race",
    "divergence",
    "deadlock",
    "lifetime",
    "descriptor",
    "arithmetic",
    "unsupported",
    "limit",
    "trap",
    "fault",
]

_LONGEST_LINE, _MOST_CALLS = 300, 6


class Missing(Enum):
    """What a kernel seems to lack. Another check may know why it has no effect."""

    BLOCK_BARRIER = auto()
    MBARRIER_WAIT = auto()


class Obstacle(Enum):
    """What keeps a thread from going on."""

    LOCK = auto()  # it spins on memory that another thread has taken with an atomic
    FLAG = auto()  # it spins on any other memory
    MBARRIER = auto()
    BLOCK_BARRIER = auto()  # one that needs every thread of the block
    NAMED_BARRIER = auto()  # one that needs a number of threads
    CLUSTER_BARRIER = auto()
    COLLECTIVE = auto()  # an instruction that several threads must reach together


def linear_index(index: Sequence[int], shape: Sequence[int]) -> int:
    """Of a thread or a block. A missing y or z is 0."""
    x, y, z = (*index, 0, 0)[:3]
    return x + shape[0] * (y + shape[1] * z)


@dataclass(frozen=True)
class Site:
    """One thread at one line of source."""

    file: str
    line: int
    block: Dim3
    thread: Dim3
    source: str = ""  # the text of that line
    callers: tuple[tuple[str, int], ...] = ()  # (file, line) of each call it was inlined at
    note: str = ""  # the part that this thread plays in the finding
    excerpt: tuple[tuple[int, str], ...] = field(default=(), repr=False)  # numbered nearby lines
    on_host: bool = False  # in a whole program's host code, where block and thread mean nothing
    in_kernel: bool = False  # in a race between launches, where the thread is not known
    access: str = field(default="", compare=False, repr=False)  # in a race: load, store or atomic

    @property
    def place(self) -> str:
        """Where it is no one thread's, the words to say instead."""
        if self.on_host:
            return "on the host"
        return "in the kernel" if self.in_kernel else ""

    def __str__(self) -> str:
        who = self.place or f"block {self.block}, thread {self.thread}"
        lines = [f"{place_in_file(self.file, self.line)}, {who}"]
        if self.note:
            lines[0] += f": {self.note}"
        if self.source:
            lines.append(
                f"    {self.source[:_LONGEST_LINE]}{' ...' * (len(self.source) > _LONGEST_LINE)}"
            )
        calls = [f"    called from {place_in_file(*caller)}" for caller in self.callers]
        if len(calls) > _MOST_CALLS:  # a template library has dozens, and the outer ones say most
            calls[: 1 - _MOST_CALLS] = [f"    within {len(calls) + 1 - _MOST_CALLS} inlined calls"]
        lines += calls
        return "\n  ".join(lines)


@dataclass(frozen=True)
class StuckWarp:
    """Some or all of a warp's threads, in a launch that hangs."""

    block: int
    warp: int
    site: Site
    obstacle: Obstacle
    target: str = ""  # the name of the flag, lock or barrier
    holder: Site | None = None  # of a lock: the thread that took it, and where


@dataclass(frozen=True)
class Finding:
    kind: Kind
    severity: Severity
    message: str
    sites: tuple[Site, ...] = ()  # none on a GPU, which does not say where
    fix: str = ""  # the likeliest one
    count: int = field(default=1, compare=False)  # how often it happened, if the launch went on
    seed: int | None = None  # where several schedules were tried, the first that showed it
    step: int | None = field(default=None, compare=False, repr=False)  # of the emulator's launch
    # In a race between two pieces of work, their serials in the program's timeline.
    pieces: tuple[int, ...] = field(default=(), compare=False, repr=False)
    missing: Missing | None = field(default=None, compare=False, repr=False)
    stuck: tuple[StuckWarp, ...] = field(default=(), compare=False, repr=False)  # in a few blocks

    def is_same_mistake(self, other: "Finding") -> bool:
        """Although the two may come from different builds or runs."""
        lines = [{(site.file, site.line) for site in each.sites} for each in (self, other)]
        return self.kind == other.kind and not lines[0].isdisjoint(lines[1])

    @property
    def occasions(self) -> str:
        """How often and under which schedule, in words that can follow the message."""
        said = [f"{self.count:,} times"] if self.count > 1 else []
        if self.seed is not None:
            said.append(f"with seed={self.seed}")
        return f" ({', '.join(said)})" if said else ""

    def __str__(self) -> str:
        heading = f"{self.severity} [{self.kind}]: {self.message}{self.occasions}"
        text = "\n  at ".join([heading, *map(str, self.sites)])
        return f"{text}\n  likely fix: {self.fix}" if self.fix else text
