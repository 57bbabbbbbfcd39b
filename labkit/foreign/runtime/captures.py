"""The capture of streams' work as a graph, and the events that can be part of one."""

from dataclasses import dataclass, field

from labkit.device import streams
from labkit.device.graphs import Graph, Node
from labkit.device.streams import Stream
from labkit.foreign.runtime.errors import Error, Refused
from labkit.results import Site

RELAXED = 2  # a capture's mode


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

    def spoil(self, error: Error, why: str) -> Refused:
        self.is_invalid = True
        return Refused(error, why)

    def is_joined(self) -> bool:
        """Whether the stream that began it waits for every node."""
        awaited = set(self.latest[self.origin])
        for node in reversed(self.graph.nodes):
            awaited.update(node.after if node in awaited else ())
        return len(awaited) == len(self.graph.nodes)


@dataclass(eq=False)
class Event(streams.Event):
    flags: int = 0
    time: float | None = None
    capture: Capture | None = None  # in which it was last recorded
    nodes: list[Node] = field(default_factory=list)  # that it stands for there
