"""Graphs: building them by hand, and launching them."""

from typing import Annotated

from labkit.device.graphs import Graph, Node, ReadyGraph, Subgraph
from labkit.device.transfers import Place
from labkit.device.work import Task
from labkit.foreign.runtime import transfers
from labkit.foreign.runtime.api import Out, Word, WordOut, export
from labkit.foreign.runtime.calls import copies
from labkit.foreign.runtime.calls.ordering import host_function_task
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, refusing
from labkit.foreign.runtime.launching import launch

_TOPOLOGY_CHANGED = 2


@export("cudaGraphCreate")
def create(context: Context, result: WordOut) -> None:
    result.set(context.handles.of(Graph()))


@export("cudaGraphClone")
def clone(context: Context, result: WordOut, graph: Word) -> None:
    result.set(context.handles.of(context.handles.get(graph, Graph).clone()))


@export("cudaGraphDestroy")
def destroy(context: Context, graph: Word) -> None:
    context.handles.destroy(graph, Graph)


def _nodes(context: Context, address: int, count: int) -> list[Node]:
    return [context.handles.get(each, Node) for each in context.host.unpack(f"{count}Q", address)]


def _kernel(context: Context, parameters: int) -> Task:
    kernel, *fields = context.host.unpack("Q7IQQ", parameters)
    blocks_x, blocks_y, blocks_z, x, y, z, shared, arguments, extra = fields
    if extra:
        raise Lacking("a launch whose arguments are in `extra`")
    asked = Configuration((blocks_x, blocks_y, blocks_z), (x, y, z), shared)
    return launch(context, context.function(kernel), asked, arguments)


def _fill(context: Context, parameters: int) -> Task:
    to, pitch, value, size, width, height = context.host.unpack("QQIIQQ", parameters)
    element = value.to_bytes(4, "little")[:size]
    return transfers.fill(context, Place(to, pitch), (width * size, height, 1), element)


def _host_function(context: Context, parameters: int) -> Task:
    function, data = context.host.unpack("QQ", parameters)
    return host_function_task(context, function, data)


def _child(context: Context, graph: int) -> Task:
    _instantiated(context, graph)  # which refuses a cycle
    return Subgraph(context.handles.get(graph, Graph), context.where)


_TASK_OF = {
    "Kernel": _kernel,
    "Memcpy": copies.volume,
    "Memset": _fill,
    "Host": _host_function,
    "ChildGraph": _child,
    "Empty": lambda context, _: Task("an empty node", context.where),
}


def _described(context: Context, parameters: int) -> Task:
    """The call's name says which kind of node these are for."""
    (kind,) = (each for each in _TASK_OF if f"{each}Node" in context.calls[-1].name)
    return _TASK_OF[kind](context, parameters)


def _add(context: Context, result: Out, graph: int, after: int, count: int, task: Task) -> None:
    node = context.handles.get(graph, Graph).add(
        task, context.device.number, _nodes(context, after, count)
    )
    result.set(context.handles.of(node))


@export(*(f"cudaGraphAdd{kind}Node" for kind in _TASK_OF))
def add(
    context: Context, result: WordOut, graph: Word, after: Word, count: Word, parameters: Word
) -> None:
    _add(context, result, graph, after, count, _described(context, parameters))


@export("cudaGraphAddMemcpyNode1D")
def add_copy(
    context: Context,
    result: WordOut,
    graph: Word,
    after: Word,
    count: Word,
    to: Word,
    start: Word,
    size: Word,
    direction: int,
) -> None:
    _add(context, result, graph, after, count, copies.linear(context, to, start, size, direction))


@export("cudaGraphAddDependencies")
def connect(context: Context, graph: Word, firsts: Word, thens: Word, _: Word, count: Word) -> None:
    ends = (_nodes(context, each, count) for each in (firsts, thens))
    for first, then in zip(*ends, strict=True):
        then.after.append(first)


@export("cudaGraphGetNodes")
def list_nodes(context: Context, graph: Word, into: Word, count: WordOut) -> None:
    nodes = context.handles.get(graph, Graph).nodes
    if into:
        nodes = nodes[: context.host.unpack("Q", count.address)[0]]
        Out(context.host, into, f"{len(nodes)}Q").set(*map(context.handles.of, nodes))
    count.set(len(nodes))


_CHANGEABLE = ("Kernel", "Memcpy", "Memset", "Host")


@export(*(f"cudaGraph{kind}NodeSetParams" for kind in _CHANGEABLE))
def change(context: Context, node: Word, parameters: Word) -> None:
    context.handles.get(node, Node).task = _described(context, parameters)


@export(*(f"cudaGraphExec{kind}NodeSetParams" for kind in _CHANGEABLE))
def change_ready(context: Context, ready: Word, handle: Word, parameters: Word) -> None:
    tasks, node = context.handles.get(ready, ReadyGraph).tasks, context.handles.get(handle, Node)
    if node not in tasks:
        raise Refused(Error.INVALID_VALUE, "that node is another graph's")
    tasks[node] = _described(context, parameters)


def _instantiated(context: Context, graph: int) -> ReadyGraph:
    with refusing(Error.INVALID_VALUE):
        return ReadyGraph(context.handles.get(graph, Graph))


@export("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(context: Context, result: WordOut, graph: Word) -> None:
    result.set(context.handles.of(_instantiated(context, graph)))


@export("cudaGraphExecUpdate")
def update(context: Context, ready: Word, graph: Word, result: Annotated[Out, "iQQ"]) -> None:
    old, new = context.handles.get(ready, ReadyGraph), _instantiated(context, graph)
    is_alike = list(map(len, old.edges.values())) == list(map(len, new.edges.values()))
    result.offer(0 if is_alike else _TOPOLOGY_CHANGED, 0, 0)
    if not is_alike:
        raise Refused(Error.GRAPH_UPDATE_FAILURE)
    old.tasks = dict(zip(old.tasks, new.tasks.values(), strict=True))


@export("cudaGraphLaunch")
def launch_graph(context: Context, handle: Word, stream: Word) -> None:
    ready = context.handles.get(handle, ReadyGraph)
    if capture := context.capture_for_work(context.stream(stream)):
        raise capture.spoil(Error.CAPTURE_UNSUPPORTED, "the stream is being captured")
    ready.launch(context.machine, context.stream(stream), context.where)


@export("cudaGraphExecDestroy")
def destroy_ready(context: Context, ready: Word) -> None:
    context.handles.destroy(ready, ReadyGraph)
