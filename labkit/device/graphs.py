"""Graphs of tasks. Only an edge orders two nodes, so each path is a lane of its own."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from labkit.device.machine import Machine
from labkit.device.streams import Event, Stream
from labkit.device.work import Lane, Task, Where, Work


@dataclass(eq=False)
class Node:
    graph: "Graph"
    task: Task
    device: int = 0
    after: list["Node"] = field(default_factory=list)
    original: "Node | None" = None  # of which it is a clone


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    is_child: bool = False

    def add(self, task: Task, device: int, after: Iterable[Node]) -> Node:
        self.nodes.append(Node(self, task, device, list(after)))
        return self.nodes[-1]

    def in_order(self) -> list[Node]:
        """Raises ValueError for a cycle."""
        return list(TopologicalSorter({node: node.after for node in self.nodes}).static_order())

    def clone(self) -> "Graph":
        clone = Graph()
        twins = {node: clone.add(node.task, node.device, ()) for node in self.nodes}
        for node, twin in twins.items():
            twin.after, twin.original = [twins[each] for each in node.after], node
            if isinstance(node.task, Subgraph):
                twin.task = Subgraph(node.task.graph, node.task.where)
        return clone


class Subgraph(Task):
    """The task of a node that holds a whole graph."""

    def __init__(self, graph: Graph, where: Where) -> None:
        super().__init__("the child graph", where)
        self.graph = graph.clone()
        self.graph.is_child = True


class RecordEvent(Task):
    """As a graph's node, it lets work outside the graph wait for that node."""

    def __init__(self, event: Event, where: Where) -> None:
        super().__init__("an event", where)
        self.event = event

    def do(self, work: Work) -> None:
        self.event.time = time.perf_counter()


class WaitForEvent(Task):
    """This node waits for the event as it is when the graph is launched."""

    def __init__(self, event: Event, where: Where) -> None:
        super().__init__("a wait", where)
        self.event = event


class ReadyGraph:
    """A graph as it was when instantiated. Raises ValueError for a cycle."""

    def __init__(self, graph: Graph) -> None:
        self.tasks = {node: node.task for node in graph.in_order()}  # in an order that can run
        self.edges = {node: list(node.after) for node in graph.nodes}
        self.children = {
            node: ReadyGraph(task.graph)
            for node, task in self.tasks.items()
            if isinstance(task, Subgraph)
        }
        self.disabled: set[Node] = set()
        self.latest: list[Work] = []  # the end of its latest launch, which the next one follows
        self._lanes: dict[Node, Lane] = {}
        ends: dict[Node, Lane] = {}  # the nodes that no other has followed in their lane
        for node in self.tasks:
            followed = next((each for each in node.after if each in ends), None)
            lane = ends.pop(followed) if followed else Lane(f"branch {len(ends) + 1} of a graph")
            self._lanes[node] = ends[node] = lane

    def launch(self, machine: Machine, stream: Stream, where: Where) -> list[Work]:
        """Returns the work of its nodes."""
        begin = machine.submit(stream, Task("the start of a graph", where), self.latest)
        nodes = self._submit_nodes(machine, begin, begin)
        self.latest = [machine.submit(stream, Task("the end of a graph", where), nodes)]
        return nodes

    def _submit_nodes(self, machine: Machine, begin: Work, graph_launch: Work) -> list[Work]:
        submitted: dict[Node, Work] = {}
        of_children: list[Work] = []
        for node, task in self.tasks.items():
            after = [submitted[each] for each in self.edges[node]] or [begin]
            if node in self.disabled:
                task = Task("a disabled node", task.where)
            elif isinstance(task, WaitForEvent):
                after += machine.work_of(task.event)
            work = machine.submit_to(self._lanes[node], node.device, task, after)
            if isinstance(task, RecordEvent):
                task.event.recorded = work
            elif node in self.children:
                of_children += (
                    ends := self.children[node]._submit_nodes(machine, work, graph_launch)
                )
                end = Task("the end of a child graph", task.where)
                work = machine.submit_to(self._lanes[node], node.device, end, [work, *ends])
            work.graph_launch, submitted[node] = graph_launch, work
        return [*submitted.values(), *of_children]
