"""Whole graphs: their edges, and instantiating, updating and launching them."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError
from typing import Annotated

from labkit.device.graphs import Graph, Node, ReadyGraph
from labkit.device.launches import Launch
from labkit.device.tasks import Allocate
from labkit.device.transfers import Copy, Fill
from labkit.device.work import Task
from labkit.foreign.runtime import transfers
from labkit.foreign.runtime.api import Out, Word, WordOut, both, export
from labkit.foreign.runtime.calls.pools import Release, account_for
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, check_flags, require

_AUTO_FREE, _UPLOAD, _DEVICE_LAUNCH, _NODE_PRIORITIES = 1, 2, 4, 8  # flags
_TOPOLOGY_CHANGED, _TYPE_CHANGED, _PARAMETERS_CHANGED, _ATTRIBUTES_CHANGED = 2, 3, 5, 8


class ExecutableGraph(ReadyGraph):
    def __init__(self, graph: Graph, flags: int = 0) -> None:
        try:
            super().__init__(graph)
        except CycleError:
            raise Refused(Error.INVALID_VALUE, "the graph's edges form a cycle") from None
        self.graph, self.flags = graph, flags


class Difference(Exception):
    """Why an update fails: CUDA's code for that, and the new graph's node."""


def graph_of(context: Context, handle: int) -> Graph:
    return context.handles.get(handle, Graph, Error.INVALID_VALUE)


def node_of(context: Context, handle: int) -> Node:
    return context.handles.get(handle, Node, Error.INVALID_VALUE)


def executable_of(context: Context, handle: int) -> ExecutableGraph:
    return context.handles.get(handle, ExecutableGraph, Error.INVALID_VALUE)


def nodes_in(
    context: Context, graph: Graph, address: int, count: int, edges: int = 0
) -> list[Node]:
    require(address or not count, "its list of nodes is a null pointer")
    if edges and any(context.host.read(edges, 8 * count)):
        raise Lacking("a graph's edges with data, such as programmatic ones")
    nodes = [node_of(context, each) for each in context.host.unpack(f"{count}Q", address)]
    require(all(node.graph is graph for node in nodes), "a node is another graph's")
    return nodes


def require_no_memory_nodes(graph: Graph) -> None:
    has_some = any(isinstance(node.task, Allocate | Release) for node in graph.nodes)
    require(not has_some, "the graph allocates or frees memory", Error.NOT_SUPPORTED)


@export(*both("GraphCreate"))
def create(context: Context, result: WordOut, flags: int) -> None:
    check_flags(flags)
    result.set(context.handles.of(Graph()))


@export(*both("GraphClone"))
def clone(context: Context, result: WordOut, handle: Word) -> None:
    require_no_memory_nodes(graph := graph_of(context, handle))
    result.set(context.handles.of(graph.clone()))


@export(*both("GraphNodeFindInClone"))
def find_in_clone(context: Context, result: WordOut, original: Word, graph: Word) -> None:
    wanted = node_of(context, original)
    twins = [each for each in graph_of(context, graph).nodes if each.original is wanted]
    require(twins, "that graph has no clone of the node")
    result.set(context.handles.of(twins[0]))


@export(*both("GraphDestroy"))
def destroy(context: Context, handle: Word) -> None:
    graph = graph_of(context, handle)
    require(not graph.is_child, "the graph belongs to its node")
    is_in_use = any(each.graph is graph for each in context.captures)
    require(not is_in_use, "the graph is being captured", Error.ILLEGAL_STATE)
    context.handles.destroy(graph)
    context.handles.forget(*graph.nodes)


@export(*both("GraphDestroyNode"))
def destroy_node(context: Context, handle: Word) -> None:
    node = node_of(context, handle)
    require_no_memory_nodes(node.graph)
    node.graph.nodes.remove(node)
    for other in node.graph.nodes:
        other.after = [each for each in other.after if each is not node]
    context.handles.forget(node)


def _edges(
    context: Context, handle: int, firsts: int, thens: int, data: int, count: int
) -> Iterator[tuple[Node, Node]]:
    graph = graph_of(context, handle)
    ends = (nodes_in(context, graph, each, count, data) for each in (firsts, thens))
    return zip(*ends, strict=True)


@export(*both("GraphAddDependencies_v2"))
def connect(
    context: Context, graph: Word, firsts: Word, thens: Word, data: Word, count: Word
) -> None:
    for first, then in _edges(context, graph, firsts, thens, data, count):
        require(first not in (then, *then.after), "the edge exists already, or is a loop")
        then.after.append(first)


@export(*both("GraphRemoveDependencies_v2"))
def disconnect(
    context: Context, graph: Word, firsts: Word, thens: Word, data: Word, count: Word
) -> None:
    require_no_memory_nodes(graph_of(context, graph))
    for first, then in _edges(context, graph, firsts, thens, data, count):
        require(first in then.after, "there is no such edge")
        then.after.remove(first)


def _give_lists(
    context: Context, count: Out, *lists: tuple[int, list[Node]], data: int = 0
) -> None:
    """Each list has an address to go to. With none, the program only wants their length."""
    length = len(lists[0][1])
    if lists[0][0]:
        (room,) = context.host.unpack("Q", count.address)
        length = min(length, room)
        for address, nodes in (*lists, (data, [])):
            handles = [*map(context.handles.of, nodes), *[0] * room]
            Out(context.host, address, f"{room}Q").offer(*handles[:room])
    count.set(length)


def _check_plain_edges(to: Iterable[Node]) -> None:
    if any(isinstance(node.task, Launch) and node.task.job.overlap for node in to):
        raise Lacking("a graph's edges with data, such as programmatic ones")


@export(*both("GraphGetNodes"))
def list_nodes(context: Context, graph: Word, into: Word, count: WordOut) -> None:
    _give_lists(context, count, (into, graph_of(context, graph).nodes))


@export(*both("GraphGetRootNodes"))
def list_roots(context: Context, graph: Word, into: Word, count: WordOut) -> None:
    roots = [node for node in graph_of(context, graph).nodes if not node.after]
    _give_lists(context, count, (into, roots))


@export(*both("GraphGetEdges_v2"))
def list_edges(
    context: Context, graph: Word, firsts: Word, thens: Word, data: Word, count: WordOut
) -> None:
    nodes = graph_of(context, graph).nodes
    starts, ends = [each for n in nodes for each in n.after], [n for n in nodes for _ in n.after]
    _check_plain_edges(ends if firsts else ())
    _give_lists(context, count, (firsts, starts), (thens, ends), data=data)


@export(*both("GraphNodeGetDependencies_v2"))
def list_earlier(context: Context, handle: Word, into: Word, data: Word, count: WordOut) -> None:
    node = node_of(context, handle)
    _check_plain_edges([node] if into else ())
    _give_lists(context, count, (into, node.after), data=data)


@export(*both("GraphNodeGetDependentNodes_v2"))
def list_later(context: Context, handle: Word, into: Word, data: Word, count: WordOut) -> None:
    node = node_of(context, handle)
    later = [each for each in node.graph.nodes if node in each.after]
    _check_plain_edges(later if into else ())
    _give_lists(context, count, (into, later), data=data)


@export("cudaGraphInstantiate", *both("GraphInstantiateWithFlags"))
def instantiate(context: Context, result: WordOut, handle: Word, flags: Word) -> None:
    check_flags(flags, _AUTO_FREE | _DEVICE_LAUNCH | _NODE_PRIORITIES)
    if flags & _DEVICE_LAUNCH:
        raise Lacking("a graph that a kernel can launch")
    graph = graph_of(context, handle)
    context.refuse_in_capture()
    if any(each.graph is graph for each in context.handles.every(ExecutableGraph)):
        require_no_memory_nodes(graph)
    result.set(context.handles.of(ExecutableGraph(graph, flags)))


@export(*both("GraphInstantiateWithParams"))
def instantiate_with(context: Context, result: WordOut, graph: Word, parameters: Word) -> None:
    (flags,) = context.host.unpack("Q", parameters)
    Out(context.host, parameters + 16, "Qi").set(0, True)  # the node at fault, and whether it fails
    instantiate(context, result, graph, flags & ~_UPLOAD)
    Out(context.host, parameters + 16, "Qi").set(0, False)


@export(*both("GraphExecGetFlags"))
def flags_of(context: Context, handle: Word, result: WordOut) -> None:
    result.set(executable_of(context, handle).flags)


@export(*both("GraphExecDestroy"))
def destroy_executable(context: Context, handle: Word) -> None:
    context.handles.destroy(executable_of(context, handle))


def _last_nodes(ready: ReadyGraph) -> list[Node]:
    followed = {each for after in ready.edges.values() for each in after}
    return [node for node in ready.edges if node not in followed]


def changes(old: ReadyGraph, new: ReadyGraph) -> Iterator[tuple[ReadyGraph, Node, Task]]:
    """CUDA pairs the last nodes in order, and then the nodes that each pair waits for."""
    if len(old.tasks) != len(new.tasks):
        raise Difference(_TOPOLOGY_CHANGED, None)
    paired: dict[Node, Node] = {}
    lists: list[tuple[list[Node], list[Node], Node | None]]
    lists = [(_last_nodes(old), _last_nodes(new), None)]
    while lists:
        these, those, follower = lists.pop()
        if len(these) != len(those):
            raise Difference(_TOPOLOGY_CHANGED, follower or those[-1])
        for node, twin in zip(these, those, strict=True):
            if node not in paired:
                lists.append((old.edges[node], new.edges[twin], twin))
            if paired.setdefault(node, twin) is not twin:
                raise Difference(_TOPOLOGY_CHANGED, follower)
    for node, twin in paired.items():
        if reason := why_unchangeable(old.tasks[node], twin.task):
            raise Difference(reason, twin)
        yield old, node, twin.task
        if node in old.children:
            yield from changes(old.children[node], new.children[twin])


def why_unchangeable(old: Task, new: Task) -> int:
    """For a node of an executable graph. Returns 0 if the one task may replace the other."""
    if type(old) is not type(new):
        return _TYPE_CHANGED
    if isinstance(old, Launch) and isinstance(new, Launch):
        return _ATTRIBUTES_CHANGED if old.job.cooperative != new.job.cooperative else 0
    if isinstance(old, Copy | Fill) and isinstance(new, Copy | Fill) and old.extent != new.extent:
        return 0 if old.extent[1:] == new.extent[1:] == (1, 1) else _PARAMETERS_CHANGED
    return 0


@export(*both("GraphExecUpdate_v2"))
def update(context: Context, handle: Word, graph: Word, result: Annotated[Out, "iQQ"]) -> None:
    old, new = executable_of(context, handle), ExecutableGraph(graph_of(context, graph))
    try:
        for ready, node, task in list(changes(old, new)):
            ready.tasks[node] = task
    except Difference as difference:
        reason, at_fault = difference.args
        result.set(reason, context.handles.of(at_fault) if at_fault else 0, 0)
        raise Refused(Error.GRAPH_UPDATE_FAILURE) from None  # programs then instantiate it afresh
    result.set(0, 0, 0)


@export(*both("GraphUpload"))
def upload(context: Context, handle: Word, stream: Word) -> None:
    executable_of(context, handle)
    context.machine.submit(context.uncaptured_stream(stream), Task("the upload", context.where))


@export(*both("GraphLaunch"))
def launch_graph(context: Context, handle: Word, stream_handle: Word) -> None:
    ready, stream = executable_of(context, handle), context.uncaptured_stream(stream_handle)
    tasks = ready.tasks.values()
    own = [task.allocation for task in tasks if isinstance(task, Allocate)]
    for freed in (task.allocation for task in tasks if isinstance(task, Release)):
        if freed and freed not in own:
            why = f"it frees {freed.region.name}, which is not allocated"
            require(freed in context.pools[freed].in_use, why)
    for kept in (each for each in own if each in context.pools[each].in_use):
        why = f"its last launch allocated {kept.region.name}, which was not freed"
        require(ready.flags & _AUTO_FREE, why)
        context.machine.submit(stream, Release(context, kept.region.base), ready.latest)
    nodes = ready.launch(context.machine, stream, context.where)
    for work in nodes:
        account_for(context, work.task)
        if capture := context.captured_by.get(work.task):
            capture.compare_with_escapes(work)
    transfers.begin_in_graph(context, nodes)
