"""A task says what to do. Each time that it is submitted, it becomes a piece of work."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from labkit.emulator import Pause, Touches
from labkit.results import Finding, Run, Site
from labkit.results.findings import Kind
from labkit.results.timeline import HOST, Piece

Where = Callable[[str], tuple[Site, ...]]  # the line that asked for something, given a note on it
# A vector clock. For each lane, it has the number of the latest piece of work that is known to be
# over. For a launch that is known only in part, it has the latest epoch that a flag has announced.
Clock = dict[Hashable, int]


def nowhere(note: str) -> tuple[Site, ...]:
    return ()


def join(clock: Clock, other: Clock) -> None:
    for key, number in other.items():
        if number > clock.get(key, -1):
            clock[key] = number


class Misuse(Exception):
    """No program means to do this. The message is to follow the name of a call or a task."""

    def __init__(self, kind: Kind, message: str, *sites: Site, fix: str = "") -> None:
        self.finding = Finding(kind, "error", message, sites, fix)


@dataclass(eq=False)
class Lane:
    """Work that runs in order: a stream's, or that along one path of a graph."""

    name: str  # as it follows "on", such as "stream 2"
    submitted: int = 0


@dataclass(frozen=True)
class Hold:
    """Why a piece of work that has begun cannot go on yet."""

    is_over: Callable[[], bool]
    pause: Pause | None = None  # of a launch. Otherwise, it is waiting for host code to return
    began: float = 0  # when that host code did


@dataclass(frozen=True)
class Trigger:
    """How far a launch has come when it lets a dependent launch begin."""

    follows: int  # the number of the latest work in its lane that is over by then
    late_instructions: Collection[int]  # its accesses that may still be to come


class Task:
    """By itself it does nothing but mark a place in a stream, as an event or a wait does."""

    effect = "writes"  # what it does to the bytes that it changes, in a finding
    # Why it may be unfinished although the call that submitted it seems to wait.
    caveat = ""
    runs_after_fault = False
    # Later work that, on the hardware, has never been seen to end before this does.
    outlasted_by: "Work | None" = None

    def __init__(self, name: str, where: Where = nowhere) -> None:
        self.name, self.where = name, where

    def do(self, work: "Work") -> None:
        """Override this, for a task that never has to wait once it has begun."""

    def steps(self, work: "Work") -> Iterator[Hold]:
        """Override this for any other, and yield each time that it cannot go on."""
        self.do(work)
        yield from ()


@dataclass(eq=False)
class Work:
    task: Task
    device: int
    lane: Lane | None  # None for a wait of the host's
    number: int  # in its lane, from 1
    after: list["Work"]  # it begins once these are over
    clock: Clock  # what is ordered before it, and the work itself
    # Checks some bytes that it has touched against other work, and remembers them.
    on_touch: Callable[["Work", Iterable[Touches]], None]
    serial: int = field(default_factory=itertools.count().__next__)  # in the order of submission
    is_alone: bool = False  # nothing else can run beside it or be unordered with it
    graph_launch: "Work | None" = None  # for a graph's node, the work that began that launch
    empty_wait: Where = nowhere  # its stream's latest wait for an event that was never recorded
    steps: Iterator[Hold] | None = None  # once it has begun
    hold: Hold | None = None
    had_company: bool = False  # other work has run since it began
    has_touched: bool = False
    is_done: bool = False
    findings: list[Finding] = field(default_factory=list)  # apart from those of its `run`
    run: Run | None = None  # of a launch
    trigger: Trigger | None = None
    fault: Finding | None = None  # the finding at which a GPU would have stopped that launch

    def touch(self, *touches: Touches) -> None:
        self.has_touched = True
        self.on_touch(self, touches)

    def as_piece(self) -> Piece:
        """Call it before `after` is cleared."""
        row, site = self.lane.name if self.lane else HOST, next(iter(self.task.where("")), None)
        after = tuple(each.serial for each in self.after)
        return Piece(self.serial, self.task.name, row, after, site, self.has_touched)

    def is_known_to(self, clock: Clock) -> bool:
        return clock.get(self.lane, 0) >= self.number

    def is_waiting_for_flag(self) -> bool:
        hold = self.hold
        return bool(hold and hold.pause in (Pause.IDLE, Pause.STUCK) and not hold.is_over())

    def can_go_on(self) -> bool:
        if self.hold:
            return self.hold.is_over()
        return all(each.is_done for each in self.after)
