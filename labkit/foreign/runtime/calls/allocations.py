"""Allocating and freeing, and asking what a pointer is."""

import re
from functools import partial
from typing import Annotated

from labkit.device.memory import LARGEST_FOLLOWED, Allocation, Placement
from labkit.device.tasks import Allocate, Free
from labkit.device.work import Misuse
from labkit.foreign.runtime.api import Extent, Out, Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused
from labkit.hardware.targets import align_up
from labkit.results import Finding, Site

_PITCH_ALIGNMENT = 512
_FREED_BY = {"device": "cudaFree", "managed": "cudaFree", "pinned": "cudaFreeHost"}
_FREED_BY["registered"] = "cudaHostUnregister"
_TYPE_CODES = {"pinned": 1, "registered": 1, "device": 2, "managed": 3}
_NO_DEVICE = -2


class Pool:
    """Memory is never used twice here, so one pool is like another."""


_DEFAULT_POOL = Pool()


def _name(sites: tuple[Site, ...]) -> str:
    """That of the variable, for `cudaMalloc(&tile, 4)` or `device_vector<int> tile(4)`."""
    if not sites:
        return "an allocation"
    line = sites[0].source
    pointers = re.findall(r"(?:Malloc|HostAlloc)\w*\s*\([^,&]*&\s*\(?([\w.>\[\]-]+)", line)
    objects = re.findall(r"^[\w:]+<.*>\s+(\w+)\s*[({=][^,]*$|^([\w.]+)\.res(?:et|ize)\(", line)
    names = pointers or ["".join(each) for each in objects]
    return names[0] if len(names) == 1 else f"the memory from {sites[0].file}:{sites[0].line}"


def _allocate(context: Context, placement: Placement, size: int, at: int = 0) -> Allocation:
    made, card = context.here("allocates it"), context.card
    if size > (free := _free_bytes(context)):
        why = f"it asks for {size} bytes, and the {card.model} has {free} free"
        raise Refused(Error.MEMORY_ALLOCATION, why)
    if placement != "registered" and size > LARGEST_FOLLOWED:
        message = (
            f"{_name(made)} has over {LARGEST_FOLLOWED >> 20} MiB, so it starts as zeros, and "
            "is not checked for bytes that were never written"
        )
        context.observer.report(Finding("limit", "warning", message, made, "use smaller sizes"))
    try:
        return context.memory.allocate(
            placement, _name(made), size, context.device.number, made, at
        )
    except MemoryError:
        why = f"this machine has no room for {size} bytes, though the {card.model} would"
        raise Refused(Error.MEMORY_ALLOCATION, why) from None


def _free_bytes(context: Context) -> int:
    return context.card.memory_bytes - context.memory.bytes_in_use[context.device.number]


def _give(context: Context, result: Out, placement: Placement, size: int) -> None:
    result.set(0)
    context.refuse_in_capture()
    if size:
        result.set(_allocate(context, placement, size).region.base)


@export("cudaMalloc", "cuMemAlloc_v2")
def on_device(context: Context, result: WordOut, size: Word) -> None:
    _give(context, result, "device", size)


@export("cudaMallocManaged")
def managed(context: Context, result: WordOut, size: Word) -> None:
    _give(context, result, "managed", size)


@export("cudaMallocHost", "cudaHostAlloc")
def pinned(context: Context, result: WordOut, size: Word) -> None:
    _give(context, result, "pinned", size)


@export("cudaMallocPitch")
def pitched(context: Context, result: WordOut, pitch: WordOut, width: Word, height: Word) -> None:
    pitch.set(row := align_up(width, _PITCH_ALIGNMENT))
    _give(context, result, "device", row * height)


@export("cudaMalloc3D")
def volume(context: Context, result: Annotated[Out, "4Q"], extent: Extent) -> None:
    (width, height, depth), row = extent, align_up(extent[0], _PITCH_ALIGNMENT)
    result.set(0, row, width, height)
    _give(context, Out(context.host, result.address, "Q"), "device", row * height * depth)


@export("cudaMallocAsync")
def in_stream(context: Context, result: WordOut, size: Word, stream: Word) -> None:
    result.set(0)
    if size:
        allocation = _allocate(context, "device", size)
        allocation.is_from_pool = True
        context.submit(stream, Allocate(context.machine, allocation, context.where))
        result.set(allocation.region.base)


@export("cudaMallocFromPoolAsync")
def from_pool(context: Context, result: WordOut, size: Word, pool: Word, stream: Word) -> None:
    context.handles.get(pool, Pool)
    in_stream(context, result, size, stream)


@export("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def default_pool(context: Context, result: WordOut) -> None:
    result.set(context.handles.of(_DEFAULT_POOL))


@export("cudaMemPoolCreate")
def create_pool(context: Context, result: WordOut) -> None:
    result.set(context.handles.of(Pool()))


@export("cudaMemPoolDestroy")
def destroy_pool(context: Context, pool: Word) -> None:
    context.handles.destroy(pool, Pool)


@export("cudaHostRegister")
def register(context: Context, address: Word, size: Word) -> None:
    if not (address and size):
        raise Refused(Error.INVALID_VALUE, "there is nothing to register")
    if any(each.overlaps(address, size) for each in context.memory.live):
        raise Refused(Error.ALREADY_REGISTERED)
    _allocate(context, "registered", size, address)


@export("cudaHostUnregister")
def unregister(context: Context, address: Word) -> None:
    allocation = context.memory.at(address)
    if not (allocation and allocation.placement == "registered"):
        raise Refused(Error.NOT_REGISTERED, "that memory is not registered")
    _free(context, address, "cudaHostUnregister")


def _freeable(context: Context, address: int, call: str) -> Allocation:
    if context.memory.arena_at(address):
        fix = "release it in a kernel, with free or delete"
        raise Misuse("lifetime", "is given memory that a kernel allocated", fix=fix)
    if not (allocation := context.memory.at(address)) or allocation.is_variable:
        fix = "free only what cudaMalloc and its kin returned"
        raise Misuse("lifetime", f"is given {address:#x}, which was never allocated", fix=fix)
    name, history = allocation.region.name, allocation.history
    if allocation.freed is not None:
        fix = "free it once, and then set the pointer to null"
        raise Misuse("lifetime", f"frees {name} a second time", *history, fix=fix)
    if address != allocation.region.base:
        message = f"is given {allocation.describe(address)}, and not its start"
        raise Misuse("lifetime", message, *history, fix="keep the pointer that was returned")
    if (right := _FREED_BY[allocation.placement]) != call:
        message = f"is given {name}, which is {allocation.placement} memory"
        raise Misuse("lifetime", message, *history, fix=f"use {right}")
    return allocation


def _free(context: Context, address: int, call: str) -> None:
    """It first waits for all the work that could be using the memory, unless that is a pool's."""
    if not address:
        return
    context.refuse_in_capture()
    machine, find = context.machine, partial(_freeable, context, address, call)
    allocation, devices = find(), machine.devices
    if allocation.placement == "device":
        devices = [] if allocation.is_from_pool else [devices[allocation.device]]
    awaited = [work for device in devices for work in machine.work_of(device)]
    context.wait_for(awaited, Free(machine, find, context.where))


@export("cudaFree", "cuMemFree_v2")
def free(context: Context, address: Word) -> None:
    _free(context, address, "cudaFree")


@export("cudaFreeHost")
def free_pinned(context: Context, address: Word) -> None:
    _free(context, address, "cudaFreeHost")


@export("cudaFreeAsync")
def free_in_stream(context: Context, address: Word, stream: Word) -> None:
    if address:
        find = partial(_freeable, context, address, "cudaFree")
        if not context.capture_of(context.stream(stream)):
            find()  # so that the call itself fails
        context.submit(stream, Free(context.machine, find, context.where))


@export("cudaMemGetInfo", "cuMemGetInfo_v2")
def room(context: Context, free: WordOut, total: WordOut) -> None:
    free.offer(_free_bytes(context))
    total.offer(context.card.memory_bytes)


@export("cudaHostGetDevicePointer")
def mapped(context: Context, result: WordOut, address: Word) -> None:
    allocation = context.memory.holding(address)
    if not allocation or allocation.placement == "device":
        raise Refused(Error.INVALID_VALUE, "that is not pinned memory")
    result.set(address)


@export("cudaPointerGetAttributes")
def about_pointer(context: Context, result: Annotated[Out, "iiQQ"], address: Word) -> None:
    if allocation := context.memory.holding(address):
        on_host = address * (allocation.placement != "device")
        result.set(_TYPE_CODES[allocation.placement], 0, address, on_host)
    else:
        result.set(0, _NO_DEVICE, 0, address)
