"""Graphs of tasks. Only an edge orders two nodes, so each path is a lane of its own."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from labkit.device.machine import Machine
from labkit.device.streams import Stream
from labkit.device.work import Lane, Task, Where, Work


@dataclass(eq=False)
class Node:
    task: Task
    device: int = 0
    after: list["Node"] = field(default_factory=list)


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)

    def add(self, task: Task, device: int, after: Iterable[Node]) -> Node:
        self.nodes.append(Node(task, device, list(after)))
        return self.nodes[-1]

    def in_order(self) -> list[Node]:
        """Raises ValueError for a cycle."""
        return list(TopologicalSorter({node: node.after for node in self.nodes}).static_order())

    def clone(self) -> "Graph":
        twins = {node: Node(node.task, node.device) for node in self.nodes}
        for node, twin in twins.items():
            twin.after = [twins[each] for each in node.after]
        return Graph(list(twins.values()))


class Subgraph(Task):
    """The task of a node that holds a whole graph."""

    def __init__(self, graph: Graph, where: Where) -> None:
        super().__init__("the child graph", where)
        self.graph = graph.clone()


class ReadyGraph:
    """A graph as it was when instantiated. Raises ValueError for a cycle."""

    def __init__(self, graph: Graph) -> None:
        self.tasks = {node: node.task for node in graph.in_order()}  # in an order that can run
        self.edges = {node: list(node.after) for node in self.tasks}
        self._lanes: dict[Node, Lane] = {}
        self._children: dict[Task, ReadyGraph] = {}
        self._latest: list[Work] = []  # the end of its latest launch, which the next one follows
        ends: dict[Node, Lane] = {}  # the nodes that no other has followed in their lane
        for node, after in self.edges.items():
            followed = next((each for each in after if each in ends), None)
            lane = ends.pop(followed) if followed else Lane(f"branch {len(ends) + 1} of a graph")
            self._lanes[node] = ends[node] = lane

    def launch(self, machine: Machine, stream: Stream, where: Where) -> None:
        begin = machine.submit(stream, Task("the start of a graph", where), self._latest)
        ends = self._submit_nodes(machine, begin, begin)
        self._latest = [machine.submit(stream, Task("the end of a graph", where), ends)]

    def _submit_nodes(self, machine: Machine, begin: Work, graph_launch: Work) -> list[Work]:
        submitted: dict[Node, Work] = {}
        for node, task in self.tasks.items():
            after = [submitted[each] for each in self.edges[node]] or [begin]
            work = machine.submit_to(self._lanes[node], node.device, task, after)
            if isinstance(task, Subgraph):
                if task not in self._children:
                    self._children[task] = ReadyGraph(task.graph)
                ends = self._children[task]._submit_nodes(machine, work, graph_launch)
                end = Task("the end of a child graph", task.where)
                work = machine.submit_to(self._lanes[node], node.device, end, [work, *ends])
            work.graph_launch, submitted[node] = graph_launch, work
        return list(submitted.values())
