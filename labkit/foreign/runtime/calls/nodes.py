"""A graph's nodes: adding each type, changing one, and asking about one."""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from labkit.device.graphs import Node, RecordEvent, Subgraph, WaitForEvent
from labkit.device.launches import Launch
from labkit.device.tasks import Allocate, HostFunction
from labkit.device.transfers import Copy, Fill, Place
from labkit.device.work import Task
from labkit.foreign.runtime import transfers
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export, export_with_task
from labkit.foreign.runtime.calls import copies, graphs, pools, values
from labkit.foreign.runtime.calls.graphs import executable_of, graph_of, node_of, nodes_in
from labkit.foreign.runtime.calls.ordering import host_function_task
from labkit.foreign.runtime.captures import Event
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, require
from labkit.foreign.runtime.launching import arguments_of, launch

_KERNEL_FIELDS = "Q7IQQ"  # the driver's struct goes on with a library's kernel, and a context
_DRIVERS_KERNEL = struct.calcsize(_KERNEL_FIELDS)
_POOL_PROPERTIES_BYTES = 88
_ON_DEVICE = ("device", "managed")
_TYPES: dict[type[Task], int] = {Launch: 0, Copy: 1, Fill: 2, HostFunction: 3, Subgraph: 4}
_TYPES |= {Task: 5, WaitForEvent: 6, RecordEvent: 7, Allocate: 10, pools.Release: 11}
_TYPES |= {values.WaitForValue: 12, values.WriteValue: 12}


def _kernel(context: Context, parameters: int, old: Task | None = None) -> Task:
    """A node keeps its cluster and its other attributes when it gets new parameters."""
    kernel, *fields = context.host.unpack(_KERNEL_FIELDS, parameters)
    blocks_x, blocks_y, blocks_z, x, y, z, shared, pointers, extra = fields
    if not kernel and context.calls[-1].is_for_driver:
        (kernel,) = context.host.unpack("Q", parameters + _DRIVERS_KERNEL)
    asked = Configuration((blocks_x, blocks_y, blocks_z), (x, y, z), shared)
    if isinstance(old, Launch):
        shape = {"grid": asked.grid, "block": asked.block, "shared_bytes": shared}
        asked = replace(_configuration_of(old), **shape)
    function = context.function(kernel)
    device = context.device.number if function.module.device is None else function.module.device
    return launch(
        context, function, asked, arguments_of(context, function, pointers, extra), device
    )


def _configuration_of(task: Launch) -> Configuration:
    job = task.job
    is_fixed = task.binary.syntax.kernels[job.entry].dimensions("reqnctapercluster")
    cluster = None if is_fixed else job.cluster
    return Configuration(
        job.grid, job.block, job.shared_mem, 0, cluster, job.cooperative, job.overlap
    )


def _new_kernel(context: Context, parameters: Word) -> Task:
    require(parameters, "its parameters are a null pointer")
    return _kernel(context, parameters)


def _copy(context: Context, parameters: Word) -> Task:
    describe = copies.drivers_volume if context.calls[-1].is_for_driver else copies.volume
    return describe(context, parameters)


def _fill(context: Context, parameters: Word) -> Task:
    to, pitch, value, size, width, height = context.host.unpack("QQIIQQ", parameters)
    require(size in (1, 2, 4), f"an element has 1, 2 or 4 bytes, not {size}")
    require(width and height, "it fills nothing")
    return transfers.fill(context, Place(to, pitch), (width * size, height, 1), value, size)


def _host_function(context: Context, parameters: Word) -> Task:
    return host_function_task(context, *context.host.unpack("QQ", parameters))


def _child(context: Context, handle: Word) -> Task:
    graphs.require_no_memory_nodes(graph := graph_of(context, handle))
    return Subgraph(graph, context.where)


def _empty(context: Context) -> Task:
    return Task("an empty node", context.where)


def _record(context: Context, event: Word) -> Task:
    return RecordEvent(context.handles.get(event, Event, Error.INVALID_VALUE), context.where)


def _wait(context: Context, event: Word) -> Task:
    return WaitForEvent(context.handles.get(event, Event, Error.INVALID_VALUE), context.where)


def _allocation(context: Context, parameters: Word) -> Task:
    pool, rest = pools.pool_like(context, parameters), parameters + _POOL_PROPERTIES_BYTES
    access, count, size = context.host.unpack("3Q", rest)
    require(size, "it allocates nothing")
    pools.grant_access(context, pool, access, count)
    task = pools.allocation_in_graph(context, pool, size)
    Out(context.host, rest + 24, "Q").set(task.allocation.region.base)
    return task


def add(
    context: Context, result: WordOut, handle: Word, after: Word, count: Word, task: Task
) -> None:
    graph = graph_of(context, handle)
    require(not isinstance(task, transfers.NoBytes), "it copies nothing")
    earlier = nodes_in(context, graph, after, count)
    require(len(set(earlier)) == count, "it depends on one node twice")
    if isinstance(task, Allocate | pools.Release):
        require(not graph.is_child, "a child graph cannot allocate or free", Error.NOT_SUPPORTED)
    if isinstance(task, pools.Release):
        freed = (each.task.allocation for each in graph.nodes if isinstance(each.task, type(task)))
        require(task.allocation not in freed, "the graph frees that memory already")
    result.set(context.handles.of(context.add_node(graph, task, context.thread.device, earlier)))


def _replacing(old: Task, new: Task) -> Task:
    require(type(old) is type(new), "the node is of another type")
    if isinstance(new, Copy):
        new.watch_pageable_memory()
    return new


def change(context: Context, handle: Word, task: Task) -> None:
    node = node_of(context, handle)
    node.task = _replacing(node.task, task)


def _node_in(context: Context, executable: int, handle: int) -> tuple[graphs.ReadyGraph, Node]:
    ready, node = executable_of(context, executable), node_of(context, handle)
    require(node in ready.tasks, "that node is another graph's")
    return ready, node


def _devices(task: Task) -> list[int | None]:
    """Those whose memory a copy or a fill uses. None stands for the host."""
    sides = [task.into] if isinstance(task, Copy | Fill) else []
    sides += [task.out_of] if isinstance(task, Copy) else []
    return [each.device if each and each.placement in _ON_DEVICE else None for each in sides]


def change_executable(context: Context, executable: Word, handle: Word, task: Task) -> None:
    ready, node = _node_in(context, executable, handle)
    why = "an executable graph's node cannot change in that way"
    old = ready.tasks[node]
    require(not graphs.why_unchangeable(old, task) and _devices(old) == _devices(task), why)
    ready.tasks[node] = _replacing(old, task)
    if isinstance(task, Subgraph):
        try:
            changes = list(graphs.changes(ready.children[node], graphs.ExecutableGraph(task.graph)))
        except graphs.Difference:
            raise Refused(Error.GRAPH_UPDATE_FAILURE, why) from None
        for child, each, new in changes:
            child.tasks[each] = new


@export(*both("GraphKernelNodeSetParams_v2"))
def change_kernel(context: Context, handle: Word, parameters: Word) -> None:
    change(context, handle, _kernel(context, parameters, node_of(context, handle).task))


@export(*both("GraphExecKernelNodeSetParams_v2"))
def change_executable_kernel(
    context: Context, executable: Word, handle: Word, parameters: Word
) -> None:
    ready, node = _node_in(context, executable, handle)
    change_executable(context, executable, handle, _kernel(context, parameters, ready.tasks[node]))


# A type of node, how the name of the call that adds one ends, and how those that change one do.
_FORMS: list[tuple[str, str, str | None, Callable[..., Task]]] = [
    ("Kernel", "_v2", None, _new_kernel),
    ("Memcpy", "", "SetParams", _copy),
    ("Memcpy", "1D", "SetParams1D", copies.linear),
    ("Memcpy", "ToSymbol", "SetParamsToSymbol", copies.to_symbol),
    ("Memcpy", "FromSymbol", "SetParamsFromSymbol", copies.from_symbol),
    ("Memset", "", "SetParams", _fill),
    ("Host", "", "SetParams", _host_function),
    ("ChildGraph", "", "SetParams", _child),
    ("Empty", "", None, _empty),
    ("EventRecord", "", "SetEvent", _record),
    ("EventWait", "", "SetEvent", _wait),
    ("MemAlloc", "", None, _allocation),
    ("MemFree", "", None, pools.release_in_graph),
]
for _type, _adding, _changing, _describe in _FORMS:
    export_with_task(both(f"GraphAdd{_type}Node{_adding}"), add, _describe)
    if _changing:
        export_with_task(both(f"Graph{_type}Node{_changing}"), change, _describe)
        export_with_task(both(f"GraphExec{_type}Node{_changing}"), change_executable, _describe)


def _of_any_type(context: Context, parameters: int, old: Task | None = None) -> Task:
    """From a cudaGraphNodeParams."""
    (number, first_word), start = context.host.unpack("i12xQ", parameters), parameters + 16
    forms: dict[type[Task], Callable[[], Task]] = {
        Launch: lambda: _kernel(context, start, old),
        Copy: lambda: _copy(context, start + 16),
        Fill: lambda: _fill(context, start),
        HostFunction: lambda: _host_function(context, start),
        Subgraph: lambda: _child(context, first_word),
        Task: lambda: _empty(context),
        WaitForEvent: lambda: _wait(context, first_word),
        RecordEvent: lambda: _record(context, first_word),
        Allocate: lambda: _allocation(context, start),
        pools.Release: lambda: pools.release_in_graph(context, first_word),
    }
    for kind, make in forms.items():
        if _TYPES[kind] == number:
            return make()
    raise Lacking(f"a graph's node of type {number}, such as a conditional one")


@export(*both("GraphAddNode_v2"))
def add_any(
    context: Context,
    result: WordOut,
    graph: Word,
    after: Word,
    edges: Word,
    count: Word,
    parameters: Word,
) -> None:
    nodes_in(context, graph_of(context, graph), after, count, edges)
    add(context, result, graph, after, count, _of_any_type(context, parameters))


@export(*both("GraphNodeSetParams"))
def change_any(context: Context, handle: Word, parameters: Word) -> None:
    change(context, handle, _of_any_type(context, parameters, node_of(context, handle).task))


@export(*both("GraphExecNodeSetParams"))
def change_any_executable(
    context: Context, executable: Word, handle: Word, parameters: Word
) -> None:
    ready, node = _node_in(context, executable, handle)
    task = _of_any_type(context, parameters, ready.tasks[node])
    change_executable(context, executable, handle, task)


@export(*both("GraphNodeGetType"))
def type_of(context: Context, handle: Word, result: IntOut) -> None:
    result.set(_TYPES[type(node_of(context, handle).task)])


@export(*both("GraphChildGraphNodeGetGraph"))
def child_of(context: Context, handle: Word, result: WordOut) -> None:
    if not isinstance(task := node_of(context, handle).task, Subgraph):
        raise Refused(Error.INVALID_VALUE, "the node holds no graph")
    result.set(context.handles.of(task.graph))


def _switchable(context: Context, executable: int, handle: int) -> tuple[set[Node], Node]:
    ready, node = _node_in(context, executable, handle)
    require(isinstance(node.task, Launch | Copy | Fill), "such a node cannot be disabled")
    return ready.disabled, node


@export(*both("GraphNodeSetEnabled"))
def enable(context: Context, executable: Word, handle: Word, is_enabled: int) -> None:
    disabled, node = _switchable(context, executable, handle)
    disabled.add(node)
    if is_enabled:
        disabled.remove(node)


@export(*both("GraphNodeGetEnabled"))
def is_enabled(context: Context, executable: Word, handle: Word, result: IntOut) -> None:
    disabled, node = _switchable(context, executable, handle)
    result.set(node not in disabled)


def _launch_in(context: Context, handle: int) -> tuple[Launch, int]:
    """With the handle of its kernel."""
    if not isinstance(task := node_of(context, handle).task, Launch):
        raise Refused(Error.INVALID_VALUE, "the node is not a kernel's")
    for kernel, function in context.functions.items():
        if function.module.built is task.binary and function.symbol == task.job.entry:
            return task, kernel
    raise Lacking("the parameters of a kernel that CUDA's own calls did not load")


@export(*both("GraphKernelNodeGetParams_v2"))
def kernel_parameters(
    context: Context, handle: Word, result: Annotated[Out, _KERNEL_FIELDS]
) -> None:
    """The program may change the arguments in place, and then set them."""
    (task, kernel), host = _launch_in(context, handle), context.host
    arguments = [each for each in task.job.parameters if isinstance(each, bytes)]
    places = [host.run("malloc", len(each)) for each in arguments]
    for place, value in zip(places, arguments, strict=True):
        host.write(place, value)
    pointers = host.string(struct.pack(f"{len(places)}Q", *places))
    result.set(kernel, *task.job.grid, *task.job.block, task.job.shared_mem, pointers, 0)
    if context.calls[-1].is_for_driver:
        Out(host, result.address + _DRIVERS_KERNEL, "2Q").set(0, 0)


@export(*both("GraphKernelNodeSetAttribute"))
def set_kernel_attribute(context: Context, handle: Word, number: int, value: Word) -> None:
    (task, kernel), node = _launch_in(context, handle), node_of(context, handle)
    x, y, z = context.host.unpack("3I", value)
    asked = _configuration_of(task).with_attribute(number, (x, y, z))
    node.task = launch(context, context.function(kernel), asked, task.job.parameters, node.device)
