"""What a program can ask or say of a kernel: its attributes, and its occupancy."""

import math
from typing import Annotated

from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export
from labkit.foreign.runtime.calls.devices import check_preference
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, check_flags, require
from labkit.foreign.runtime.modules import (
    CARVEOUT,
    CLUSTER_POLICY,
    CLUSTER_WIDTH,
    DYNAMIC_BYTES,
    LARGE_CLUSTERS,
    MOST_THREADS,
    Function,
)
from labkit.hardware.occupancy import occupancy
from labkit.hardware.targets import MAX_THREADS, WARP

_CLUSTER = range(CLUSTER_WIDTH, CLUSTER_WIDTH + 3)
# The numbers of the attributes in a cudaFuncAttributes, in its order.
_FIELDS = (1, 2, 3, MOST_THREADS, *range(4, LARGE_CLUSTERS), CLUSTER_POLICY, LARGE_CLUSTERS)
_KEEP_CACHING = 1  # a flag that matters only on old cards
_SHARED_STEP = 128
_INT = range(-(2**31), 2**31)


@export("__cudaGetKernel", "cudaGetKernel", "cudaGetFuncBySymbol", fails_after_fault=False)
@export("cuKernelGetFunction", fails_after_fault=False)
def handle_of(context: Context, result: WordOut, kernel: Word) -> None:
    context.function(kernel)
    result.set(kernel)


@export(*both("FuncGetName"), "cuKernelGetName", fails_after_fault=False)
def name_of(context: Context, result: WordOut, kernel: Word) -> None:
    result.set(context.host.string(context.function(kernel).symbol.encode()))


@export(*both("FuncGetParamInfo"), "cuKernelGetParamInfo", fails_after_fault=False)
def parameter(context: Context, kernel: Word, index: Word, offset: WordOut, size: WordOut) -> None:
    spans = context.function(kernel).parameters
    require(index < len(spans), "")  # this is how a program learns their number
    offset.set(spans[index].start)
    size.offer(len(spans[index]))


@export("cudaKernelSetAttributeForDevice", fails_after_fault=False)
def set_for_device(context: Context, kernel: Word, number: int, value: int, device: int) -> None:
    function, card = context.function(kernel), context.card
    context.state_of(device)
    attributes = function.attributes(device)
    if number == DYNAMIC_BYTES:
        most = card.target.max_shared_bytes - function.entry.resources.shared_bytes
        why = f"{function.name} can have {most} bytes of dynamic shared memory, not {value}"
        require(0 <= value <= most, f"on the {card.model}, {why}")
    elif number in _CLUSTER and function.code.dimensions("reqnctapercluster"):
        require(value == attributes[number], f"{function.name} was compiled with its cluster")
    else:
        allowed = dict.fromkeys((LARGE_CLUSTERS, *_CLUSTER), _INT)
        allowed |= {CARVEOUT: range(-1, 101), CLUSTER_POLICY: range(3)}
        require(value in allowed.get(number, ()), f"attribute {number} cannot be set to {value}")
    attributes[number] = value


@export("cuKernelSetAttribute", fails_after_fault=False)
def set_for_driver(context: Context, number: int, value: int, kernel: Word, device: int) -> None:
    set_for_device(context, kernel, number, value, device)


@export(*both("FuncSetAttribute"))
def set_attribute(context: Context, kernel: Word, number: int, value: int) -> None:
    set_for_device(context, kernel, number, value, _device_of(context, context.function(kernel)))


def _device_of(context: Context, function: Function) -> int:
    return context.device.number if function.module.device is None else function.module.device


def _attributes(context: Context, function: Function) -> list[int]:
    return function.attributes(_device_of(context, function))


@export("cuKernelGetAttribute", fails_after_fault=False)
def attribute_on(context: Context, result: IntOut, number: int, kernel: Word, device: int) -> None:
    context.state_of(device)
    require(number in _FIELDS, f"there is no attribute {number}")
    result.set(context.function(kernel).attributes(device)[number])


@export("cuFuncGetAttribute")
def attribute(context: Context, result: IntOut, number: int, kernel: Word) -> None:
    attribute_on(context, result, number, kernel, _device_of(context, context.function(kernel)))


@export("cudaFuncGetAttributes")
def all_attributes(context: Context, result: Annotated[Out, "3Q13i"], kernel: Word) -> None:
    values = _attributes(context, context.function(kernel))
    result.set(*(values[number] for number in _FIELDS))


@export(*both("FuncSetCacheConfig", "FuncSetSharedMemConfig"), "cuKernelSetCacheConfig")
def prefer_cache_for(context: Context, kernel: Word, preference: int) -> None:
    context.function(kernel)
    check_preference(preference)


def _resident_blocks(context: Context, function: Function, threads: int, shared: int) -> int:
    """On one SM."""
    require(threads > 0, "a block needs threads")
    attributes, resources = _attributes(context, function), function.entry.resources
    if shared > attributes[DYNAMIC_BYTES] or threads > MAX_THREADS:
        return 0
    shared += resources.shared_bytes
    preferences = {"barriers": resources.barriers, "carveout": attributes[CARVEOUT]}
    return occupancy(
        context.card.target, threads, resources.registers, shared, **preferences
    ).blocks


@export(*both("OccupancyMaxActiveBlocksPerMultiprocessor"))
def active_blocks(
    context: Context, result: IntOut, kernel: Word, threads: int, shared: Word
) -> None:
    result.set(_resident_blocks(context, context.function(kernel), threads, shared))


@export(*both("OccupancyMaxActiveBlocksPerMultiprocessorWithFlags"))
def active_blocks_with_flags(
    context: Context, result: IntOut, kernel: Word, threads: int, shared: Word, flags: int
) -> None:
    check_flags(flags, _KEEP_CACHING)
    active_blocks(context, result, kernel, threads, shared)


@export(*both("OccupancyAvailableDynamicSMemPerBlock"))
def room_for_blocks(
    context: Context, result: WordOut, kernel: Word, blocks: int, threads: int
) -> None:
    """As CUDA does, it leaves out the shared memory that the system reserves for each block."""
    function = context.function(kernel)
    fits = 0 < blocks <= _resident_blocks(context, function, threads, 0)
    require(fits, f"an SM cannot have {blocks} such blocks")
    share = context.card.attribute("MaxSharedMemoryPerMultiprocessor") // blocks
    room = share - share % _SHARED_STEP - function.entry.resources.shared_bytes
    result.set(min(room, _attributes(context, function)[DYNAMIC_BYTES]))


@export("cuOccupancyMaxPotentialBlockSize", "cuOccupancyMaxPotentialBlockSizeWithFlags")
def best_block(
    context: Context,
    grid: IntOut,
    block: IntOut,
    kernel: Word,
    shared_for: Word,
    shared: Word,
    limit: int,
) -> None:
    """The largest of the blocks that put the most threads on an SM."""
    function = context.function(kernel)

    def resident(threads: int) -> int:
        asked = context.host.call(shared_for, threads) if shared_for else shared
        return _resident_blocks(context, function, threads, asked)

    most = min(limit or MAX_THREADS, _attributes(context, function)[MOST_THREADS])
    sizes = [most, *reversed(range(WARP, most, WARP))]
    best = max(sizes, key=lambda threads: threads * resident(threads))
    grid.set(resident(best) * context.card.multiprocessors)
    block.set(best if resident(best) else 0)


@export(*both("OccupancyMaxActiveClusters"))
def active_clusters(context: Context, result: IntOut, kernel: Word, configuration: Word) -> None:
    """As if any SMs could share a cluster. On a card, only neighbours can."""
    function, asked = context.function(kernel), Configuration.read(context.host.read, configuration)
    required = math.prod(_attributes(context, function)[number] for number in _CLUSTER)
    blocks = _resident_blocks(context, function, math.prod(asked.block), asked.shared_bytes)
    size = math.prod(asked.cluster or (0,)) or required or 1
    most = function.largest_cluster(_device_of(context, function), context.card.target)
    why = f"{function.name} cannot have a cluster of {size} blocks"
    require(required in (0, size) and size <= most, why, Error.INVALID_CLUSTER_SIZE)
    result.set(context.card.multiprocessors * blocks // size)


@export(*both("OccupancyMaxPotentialClusterSize"))
def largest_cluster(context: Context, result: IntOut, kernel: Word) -> None:
    function = context.function(kernel)
    result.set(function.largest_cluster(_device_of(context, function), context.card.target))
