"""Memory that is allocated and freed in a stream's order or by a graph, and its pools."""

from functools import partial

from labkit.device.memory import Allocation
from labkit.device.tasks import Allocate, Free
from labkit.device.work import Task
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export
from labkit.foreign.runtime.calls.allocations import allocate, freeable
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, require
from labkit.foreign.runtime.states import Pool
from labkit.hardware.targets import align_up

_PINNED = 1  # a type of allocation
_DEVICE, _HOST, _NUMA_NODE = 1, 2, 3  # types of location
_READ_WRITE = 3
_REUSE_RULES = (1, 2, 3)  # attributes that are on by default
_THRESHOLD, _RESERVED, _MOST_RESERVED, _USED, _MOST_USED = range(4, 9)
_OF_GRAPHS = (_RESERVED, _MOST_RESERVED) * 2  # by number. Graphs use all that they have reserved
_GRANULE = 32 * 2**20  # in which a pool reserves memory


class Release(Free):
    def __init__(self, context: Context, address: int) -> None:
        find = partial(freeable, context, address, "cudaFree")
        super().__init__(context.machine, find, context.where)
        self.allocation = context.memory.at(address)


def account_for(context: Context, task: Task) -> None:
    """For a task that has been submitted to a stream."""
    if not isinstance(task, Allocate | Release) or task.allocation not in context.pools:
        return
    pool = context.pools[task.allocation]
    if isinstance(task, Release):
        pool.in_use.discard(task.allocation)
        return
    pool.in_use.add(task.allocation)
    used = _attribute(pool, _USED)
    for number in (_MOST_USED, _RESERVED, _MOST_RESERVED):
        now = used if number == _MOST_USED else align_up(used, _GRANULE)
        pool.attributes[number] = max(_attribute(pool, number), now)


def _from_pool(context: Context, pool: Pool, size: int) -> Allocation:
    allocation = allocate(context, pool.placement, size, pool.device)
    allocation.is_from_pool, allocation.pool_peers = True, pool.peers
    context.pools[allocation] = pool
    return allocation


def allocation_in_graph(context: Context, like: Pool, size: int) -> Allocate:
    """It has its address already, but no memory until the graph runs."""
    if like.placement != "device":
        raise Lacking("a graph that allocates host memory")
    allocation = _from_pool(context, context.states[like.device].graph_pool, size)
    allocation.pool_peers = set(like.peers)
    context.memory.free(allocation, context.here("is in a graph that has not been launched"))
    return Allocate(context.machine, allocation, context.where)


def release_in_graph(context: Context, address: Word) -> Release:
    task = Release(context, address)
    pool = context.pools.get(task.allocation) if task.allocation else None
    is_a_graphs = pool and pool is context.states[pool.device].graph_pool
    require(is_a_graphs, "a graph can free only what a graph allocated")
    return task


def _allocate_in_stream(context: Context, result: Out, size: int, pool: Pool, stream: int) -> None:
    result.set(0)
    if not size:
        return
    if context.capture_for_work(context.stream(stream)):
        task = allocation_in_graph(context, pool, size)
    else:
        context.refuse_in_capture()
        task = Allocate(context.machine, _from_pool(context, pool, size), context.where)
        account_for(context, task)
    context.submit(stream, task)
    result.set(task.allocation.region.base)


@export("cudaMallocAsync", "cuMemAllocAsync")
def in_stream(context: Context, result: WordOut, size: Word, stream: Word) -> None:
    pool = context.states[context.stream(stream).device].pool
    _allocate_in_stream(context, result, size, pool, stream)


@export("cudaMallocFromPoolAsync", "cuMemAllocFromPoolAsync")
def from_pool(context: Context, result: WordOut, size: Word, pool: Word, stream: Word) -> None:
    _allocate_in_stream(context, result, size, _pool(context, pool), stream)


@export("cudaFreeAsync", "cuMemFreeAsync")
def free_in_stream(context: Context, address: Word, stream: Word) -> None:
    if not address:
        return
    if context.capture_for_work(context.stream(stream)):
        context.submit(stream, release_in_graph(context, address))
        return
    context.refuse_in_capture()
    task = Release(context, address)
    pool = context.pools.get(task.allocation) if task.allocation else None
    if not (pool and task.allocation in pool.in_use):  # or a graph may be about to allocate it
        is_managed = freeable(context, address, "cudaFree").placement == "managed"
        require(not is_managed, "managed memory needs cudaFree", Error.NOT_SUPPORTED)
    context.submit(stream, task)
    account_for(context, task)


def _pool(context: Context, handle: int) -> Pool:
    return context.handles.get(handle, Pool, Error.INVALID_VALUE)


@export(*both("DeviceGetDefaultMemPool"))
def default_pool(context: Context, result: WordOut, device: int) -> None:
    result.set(context.handles.of(context.state_of(device).default_pool))


@export(*both("DeviceGetMemPool"))
def current_pool(context: Context, result: WordOut, device: int) -> None:
    result.set(context.handles.of(context.state_of(device).pool))


@export(*both("DeviceSetMemPool"))
def choose_pool(context: Context, device: int, handle: Word) -> None:
    state, pool = context.state_of(device), _pool(context, handle)
    require((pool.device, pool.placement) == (device, "device"), "the pool is not that device's")
    state.pool = pool


def pool_like(context: Context, properties: int) -> Pool:
    """From a cudaMemPoolProps."""
    require(properties, "its properties are a null pointer")
    kind, _, location, device, _, most_bytes = context.host.unpack("4i2Q", properties)
    if kind > _PINNED or most_bytes:
        raise Lacking("a pool of managed memory, or one with a maximum size")
    require(kind == _PINNED, "a pool's allocType must be cudaMemAllocationTypePinned")
    if location in (_HOST, _NUMA_NODE):
        return Pool(context.thread.device, "pinned")
    require(location == _DEVICE and 0 <= device < len(context.states), "there is no such location")
    return Pool(device)


@export(*both("MemPoolCreate"))
def create(context: Context, result: WordOut, properties: Word) -> None:
    result.set(context.handles.of(pool_like(context, properties)))


@export(*both("MemPoolDestroy"))
def destroy(context: Context, handle: Word) -> None:
    pool = _pool(context, handle)
    state = context.states[pool.device]
    require(pool is not state.default_pool, "a device's default pool cannot be destroyed")
    state.pool = state.default_pool if state.pool is pool else state.pool
    context.handles.forget(pool)


def grant_access(context: Context, pool: Pool, descriptions: int, count: int) -> None:
    fields = context.host.unpack(f"{3 * count}i", descriptions)
    for device, access in zip(fields[1::3], fields[2::3], strict=True):
        context.state_of(device)
        require(access in (0, _READ_WRITE), "access must be none, or for reading and writing")
        if access:
            pool.peers.add(device)
        else:
            pool.peers.discard(device)


@export(*both("MemPoolSetAccess"))
def set_access(context: Context, handle: Word, descriptions: Word, count: Word) -> None:
    grant_access(context, _pool(context, handle), descriptions, count)


@export(*both("MemPoolGetAccess"))
def access_of(context: Context, result: IntOut, handle: Word, location: Word) -> None:
    pool, (_, device) = _pool(context, handle), context.host.unpack("2i", location)
    is_own = pool.placement == "device" and device == pool.device
    result.set(_READ_WRITE if is_own or device in pool.peers else 0)


def _attribute(pool: Pool, number: int) -> int:
    if number == _USED:
        return sum(each.size for each in pool.in_use)
    return pool.attributes.get(number, int(number in _REUSE_RULES))


def _layout(number: int) -> str:
    require(1 <= number <= _MOST_USED, f"there is no attribute {number}")
    return "i" if number in _REUSE_RULES else "Q"


def _set(context: Context, pool: Pool, number: int, address: int) -> None:
    (value,) = context.host.unpack(_layout(number), address)
    is_reset = number in (_MOST_RESERVED, _MOST_USED) and value == 0
    require(number <= _THRESHOLD or is_reset, f"that attribute cannot be set to {value}")
    pool.attributes[number] = value


@export(*both("MemPoolGetAttribute"))
def attribute(context: Context, handle: Word, number: int, result: Word) -> None:
    pool = _pool(context, handle)
    _trim(pool, _attribute(pool, _THRESHOLD))  # as CUDA does whenever the host waits
    Out(context.host, result, _layout(number)).set(_attribute(pool, number))


@export(*both("MemPoolSetAttribute"))
def set_attribute(context: Context, handle: Word, number: int, value: Word) -> None:
    _set(context, _pool(context, handle), number, value)


@export(*both("DeviceGetGraphMemAttribute"))
def graphs_attribute(context: Context, device: int, number: int, result: WordOut) -> None:
    require(0 <= number < len(_OF_GRAPHS), f"there is no attribute {number}")
    result.set(_attribute(context.state_of(device).graph_pool, _OF_GRAPHS[number]))


@export(*both("DeviceSetGraphMemAttribute"))
def set_graphs_attribute(context: Context, device: int, number: int, value: Word) -> None:
    require(0 <= number < len(_OF_GRAPHS), f"there is no attribute {number}")
    _set(context, context.state_of(device).graph_pool, _OF_GRAPHS[number], value)


def _trim(pool: Pool, kept: int) -> None:
    needed = align_up(max(_attribute(pool, _USED), kept), _GRANULE)
    pool.attributes[_RESERVED] = min(_attribute(pool, _RESERVED), needed)


@export(*both("MemPoolTrimTo"))
def trim(context: Context, handle: Word, kept: Word) -> None:
    context.refuse_in_capture()
    _trim(_pool(context, handle), kept)


@export(*both("DeviceGraphMemTrim"))
def trim_for_graphs(context: Context, device: int) -> None:
    _trim(context.state_of(device).graph_pool, 0)
