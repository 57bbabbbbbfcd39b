"""The capture of streams' work as a graph, and the events that can be part of one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from labkit.device import streams
from labkit.device.graphs import Graph, Node
from labkit.device.history import races_between
from labkit.device.streams import Stream
from labkit.device.work import Work
from labkit.emulator import Touches
from labkit.foreign.runtime.errors import Error, Refused
from labkit.results import Finding, Site

GLOBAL, THREAD_LOCAL, RELAXED = range(3)  # the modes of a capture, and of a thread
_ESCAPE_FIX = "submit it to the stream that is being captured, or else before the capture begins"


@dataclass(eq=False)
class Capture:
    origin: Stream
    mode: int
    began: tuple[Site, ...]
    thread: int  # that began it
    graph: Graph = field(default_factory=Graph)
    # For each stream that is part of it, what the next captured work waits for.
    latest: dict[Stream, list[Node]] = field(default_factory=dict)
    is_invalid: bool = False
    # Work that its thread gave to other streams meanwhile, with the bytes that this touched.
    escaped: list[tuple[Work, Touches]] = field(default_factory=list)

    def spoil(self, error: Error, why: str) -> Refused:
        self.is_invalid = True
        return Refused(error, why)

    def forbids_unsafe_calls(self, thread: int, its_mode: int) -> bool:
        if thread == self.thread:
            return RELAXED not in (self.mode, its_mode)
        return self.mode == its_mode == GLOBAL

    def is_joined(self) -> bool:
        """Whether the stream that began it waits for all the others."""
        awaited = set(self.latest[self.origin])
        for node in reversed(self.graph.nodes):
            awaited.update(node.after if node in awaited else ())
        return all(awaited.issuperset(nodes) for nodes in self.latest.values())

    def note_escape(self, work: Work) -> None:
        _listen(work, lambda touches: self.escaped.append((work, touches)))

    def compare_with_escapes(self, node: Work) -> None:
        """Warn if a node of its graph shares memory with work that the graph left out."""

        def compare(touches: Touches) -> None:
            for work, theirs in self.escaped:
                if theirs.base == touches.base and any(races_between(work, theirs, node, touches)):
                    detail = f", although {node.task.name} in the graph also uses {touches.name}"
                    node.findings.append(self.escape_finding(work, detail))

        _listen(node, compare)

    def escape_finding(self, work: Work, detail: str = "") -> Finding:
        assert work.lane
        message = (
            f"{work.task.name} is submitted to {work.lane.name} while {self.origin.name} is being "
            f"captured. So it runs once, at that time, and the graph leaves it out{detail}"
        )
        sites = (*work.task.where(f"submits {work.task.name}"), *self.began)
        return Finding("race", "warning", message, sites, _ESCAPE_FIX)


def _listen(work: Work, listener: Callable[[Touches], None]) -> None:
    check = work.on_touch

    def on_touch(work: Work, touches: Iterable[Touches]) -> None:
        check(work, touches := list(touches))
        for each in touches:
            listener(each)

    work.on_touch = on_touch


@dataclass(eq=False)
class Event(streams.Event):
    device: int = 0
    flags: int = 0
    capture: Capture | None = None  # in which it was last recorded
    nodes: list[Node] = field(default_factory=list)  # that it stands for there
