"""Allocating and freeing."""

import mmap
import re
from functools import partial
from typing import Annotated

from labkit.device.memory import LARGEST_FOLLOWED, Allocation, Placement
from labkit.device.tasks import Free
from labkit.device.work import Misuse
from labkit.foreign.runtime.api import Extent, Out, Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, check_flags, require
from labkit.hardware.targets import align_up
from labkit.results import Finding, Site

_PITCH_ALIGNMENT = 512
_FREED_BY = {"device": "cudaFree", "managed": "cudaFree", "pinned": "cudaFreeHost"}
_FREED_BY["registered"] = "cudaHostUnregister"
_ATTACH_FLAGS = (1, 2)  # of managed memory
_MS_ASYNC = 1
_PINNING_FLAGS, _REGISTERING_FLAGS = 0x7, 0xF


def _name(sites: tuple[Site, ...]) -> str:
    """That of the variable, for `cudaMalloc(&tile, 4)` or `device_vector<int> tile(4)`."""
    if not sites:
        return "an allocation"
    line = sites[0].source
    pointers = re.findall(
        r"(?:Malloc|HostAlloc|cuMemAlloc)\w*\s*\([^,&]*&\s*\(?([\w.>\[\]-]+)", line
    )
    objects = re.findall(r"^[\w:]+<.*>\s+(\w+)\s*[({=][^,]*$|^([\w.]+)\.res(?:et|ize)\(", line)
    names = pointers or ["".join(each) for each in objects]
    return names[0] if len(names) == 1 else f"the memory from {sites[0].file}:{sites[0].line}"


def allocate(
    context: Context, placement: Placement, size: int, device: int, at: int = 0
) -> Allocation:
    made, card = context.here("allocates it"), context.card
    name = context.assigned_name() or _name(made)
    if size > (free := _free_bytes(context, device)):
        why = f"it asks for {size} bytes, and the {card.model} has {free} free"
        raise Refused(Error.MEMORY_ALLOCATION, why)
    if placement != "registered" and size > LARGEST_FOLLOWED:
        message = (
            f"{name} has over {LARGEST_FOLLOWED >> 20} MiB, so it starts as zeros, and "
            "is not checked for bytes that were never written"
        )
        context.observer.report(Finding("limit", "warning", message, made, "use smaller sizes"))
    try:
        return context.memory.allocate(placement, name, size, device, made, at)
    except MemoryError:
        why = f"this machine has no room for {size} bytes, though the {card.model} would"
        raise Refused(Error.MEMORY_ALLOCATION, why) from None


def _free_bytes(context: Context, device: int) -> int:
    return context.card.memory_bytes - context.memory.bytes_in_use[device]


def _give(context: Context, result: Out, placement: Placement, size: int, flags: int = 0) -> None:
    result.set(0)
    context.refuse_in_capture()
    is_allowed = placement == "pinned" or not context.calls[-1].is_for_driver
    require(size or is_allowed, "the driver does not allocate 0 bytes")
    if size:
        allocation = allocate(context, placement, size, context.device.number)
        allocation.flags = flags
        result.set(allocation.region.base)
        # Pinned memory is left out, since programs give it to system calls that labkit cannot see.
        if placement == "managed" and context.guard and context.process.shows_every_call:
            context.guard.watch_until_written(allocation)


@export("cudaMalloc", "cuMemAlloc_v2")
def on_device(context: Context, result: WordOut, size: Word) -> None:
    _give(context, result, "device", size)


@export("cudaMallocManaged", "cuMemAllocManaged")
def managed(context: Context, result: WordOut, size: Word, flags: int) -> None:
    require(flags in _ATTACH_FLAGS, "its flag must be cudaMemAttachGlobal or cudaMemAttachHost")
    _give(context, result, "managed", size)


@export("cudaMallocHost", "cuMemAllocHost_v2")
def pinned(context: Context, result: WordOut, size: Word) -> None:
    _give(context, result, "pinned", size)


@export("cudaHostAlloc", "cuMemHostAlloc")
def pinned_with_flags(context: Context, result: WordOut, size: Word, flags: int) -> None:
    check_flags(flags, _PINNING_FLAGS)
    _give(context, result, "pinned", size, flags)


@export("cudaMallocPitch")
def pitched(context: Context, result: WordOut, pitch: WordOut, width: Word, height: Word) -> None:
    pitch.set(row := align_up(width, _PITCH_ALIGNMENT))
    _give(context, result, "device", row * height)


@export("cuMemAllocPitch_v2")
def pitched_for_driver(
    context: Context, result: WordOut, pitch: WordOut, width: Word, height: Word, element: int
) -> None:
    require(element in (4, 8, 16), f"an element has 4, 8 or 16 bytes, not {element}")
    pitched(context, result, pitch, width, height)


@export("cudaMalloc3D")
def volume(context: Context, result: Annotated[Out, "4Q"], extent: Extent) -> None:
    (width, height, depth), row = extent, align_up(extent[0], _PITCH_ALIGNMENT)
    result.set(0, row, width, height)
    _give(context, Out(context.host, result.address, "Q"), "device", row * height * depth)


@export("cudaHostRegister", "cuMemHostRegister_v2")
def register(context: Context, address: Word, size: Word, flags: int) -> None:
    check_flags(flags, _REGISTERING_FLAGS)
    require(address and size, "there is nothing to register")
    context.refuse_in_capture()
    if known := next((each for each in context.memory.live if each.overlaps(address, size)), None):
        require(known.placement == "registered", f"that is {known.placement} memory")
        raise Refused(Error.ALREADY_REGISTERED)
    within_page = address % mmap.PAGESIZE  # msync fails for pages that are not mapped
    has_gap = (
        context.host.run("msync", address - within_page, size + within_page, _MS_ASYNC) % 2**32
    )
    require(not has_gap, "the host has no memory there")
    why = "that memory was freed without cudaHostUnregister"
    require(address not in context.freed_while_registered, why, Error.ALREADY_REGISTERED)
    allocation = allocate(context, "registered", size, context.device.number, address)
    allocation.flags = flags
    if context.process.shows_every_call:
        allocation.shares_pages = not context.host.run("labkitWatchRegistered", address, size)


@export("cudaHostUnregister", "cuMemHostUnregister")
def unregister(context: Context, address: Word) -> None:
    if address in context.freed_while_registered:
        return context.freed_while_registered.remove(address)
    allocation = context.memory.at(address)
    why = "that memory is not registered"
    require(allocation, why, Error.NOT_REGISTERED)
    require(allocation and allocation.placement == "registered", why)
    _free(context, address, "cudaHostUnregister")


def freeable(context: Context, address: int, call: str) -> Allocation:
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
    right = "cudaFree" if allocation.is_from_pool else _FREED_BY[allocation.placement]
    if right != call:
        message = f"is given {name}, which is {allocation.placement} memory"
        raise Misuse("lifetime", message, *history, fix=f"use {right}")
    return allocation


def _free(context: Context, address: int, call: str) -> None:
    """It first waits for all the work that could be using the memory, unless that is a pool's."""
    context.refuse_in_capture()
    if not address:
        return
    machine, find = context.machine, partial(freeable, context, address, call)
    allocation, devices = find(), machine.devices
    if pool := context.pools.get(allocation):
        pool.in_use.discard(allocation)
    if allocation.is_from_pool:
        devices = []
    elif allocation.placement == "device":
        devices = [devices[allocation.device]]
    awaited = [work for device in devices for work in machine.work_of(device)]
    context.wait_for(awaited, Free(machine, find, context.where))


@export("cudaFree", "cuMemFree_v2")
def free(context: Context, address: Word) -> None:
    _free(context, address, "cudaFree")


@export("cudaFreeHost", "cuMemFreeHost")
def free_pinned(context: Context, address: Word) -> None:
    _free(context, address, "cudaFreeHost")


@export("cudaMemGetInfo", "cuMemGetInfo_v2")
def room(context: Context, free: WordOut, total: WordOut) -> None:
    free.offer(_free_bytes(context, context.device.number))
    total.offer(context.card.memory_bytes)
