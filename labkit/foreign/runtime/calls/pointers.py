"""Asking what a pointer is, and hints about managed memory."""

from typing import Annotated

from labkit.device.memory import Allocation
from labkit.device.work import Task
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, check_flags, require

Location = Annotated[tuple[int, int], "2i"]  # its type, and a number
_ON_DEVICE, _LAST_LOCATION = 1, 4
_TYPE_CODES = {"pinned": 1, "registered": 1, "device": 2, "managed": 3}
_NO_DEVICE = -2
_MAPPED = 2  # a flag that all pinned memory has
_ADVICE, _ADVICE_WITH_LOCATION = range(1, 7), (3, 5, 6)
_GLOBALLY, _TO_HOST, _TO_STREAM = 1, 2, 4  # how memory is attached


@export("cudaHostGetDevicePointer", "cuMemHostGetDevicePointer_v2")
def mapped(context: Context, result: WordOut, address: Word, flags: int) -> None:
    check_flags(flags)
    _pinned(context, address)
    result.set(address)


@export("cudaHostGetFlags", "cuMemHostGetFlags")
def flags_of(context: Context, result: IntOut, address: Word) -> None:
    result.set(_pinned(context, address).flags | _MAPPED)


def _pinned(context: Context, address: int) -> Allocation:
    found = context.memory.holding(address)
    require(found and found.placement in ("pinned", "registered"), "that is not pinned memory")
    assert found
    return found


@export("cudaPointerGetAttributes")
def about_pointer(context: Context, result: Annotated[Out, "iiQQ"], address: Word) -> None:
    if allocation := context.memory.holding(address):
        on_host = 0 if allocation.placement == "device" else address
        result.set(_TYPE_CODES[allocation.placement], allocation.device, address, on_host)
    else:
        result.set(0, _NO_DEVICE, 0, address)


@export("cuMemGetAddressRange_v2")
def extent_of(context: Context, start: WordOut, size: WordOut, address: Word) -> None:
    allocation = context.memory.holding(address)
    require(allocation, "", Error.NOT_FOUND)
    assert allocation
    start.offer(allocation.region.base)
    size.offer(allocation.size)


def _drivers_attributes(context: Context, address: int) -> dict[int, tuple[str, int]]:
    """By number: the layout of each, and its value."""
    found = context.memory.holding(address)
    placement, device = (found.placement, found.device) if found else (None, _NO_DEVICE)
    base, size = (found.region.base, found.size) if found else (0, 0)
    pool = context.pools.get(found) if found else None
    return {
        1: ("Q", context.handles.of(context.states[device].context) if found else 0),
        2: ("I", min(_TYPE_CODES.get(placement or "", 0), _TYPE_CODES["device"])),
        3: ("Q", address if found else 0),
        4: ("Q", 0 if placement == "device" else address),
        7: ("Q", base),  # which serves as its identity
        8: ("I", placement == "managed"),
        9: ("i", device),
        11: ("Q", base),
        12: ("Q", size),
        13: ("I", bool(found)),
        17: ("Q", context.handles.of(pool) if pool else 0),
    }


def _give_attribute(context: Context, result: int, number: int, address: int) -> None:
    if not (known := _drivers_attributes(context, address).get(number)):
        raise Lacking(f"attribute {number} of a pointer")
    Out(context.host, result, known[0]).set(known[1])


@export("cuPointerGetAttribute", fails_after_fault=False)
def attribute(context: Context, result: Word, number: int, address: Word) -> None:
    found = context.memory.holding(address)
    # A program may ask just to learn whether CUDA knows the pointer, so there is no warning.
    require(found and (number, found.placement) != (4, "device"), "")
    _give_attribute(context, result, number, address)


@export("cuPointerGetAttributes", fails_after_fault=False)
def attributes(context: Context, count: int, numbers: Word, results: Word, address: Word) -> None:
    asked = context.host.unpack(f"{count}i", numbers), context.host.unpack(f"{count}Q", results)
    for number, result in zip(*asked, strict=True):
        _give_attribute(context, result, number, address)


def _managed(context: Context, address: int, size: int) -> Allocation:
    found = context.memory.holding(address)
    require(found and found.placement == "managed", "that is not managed memory")
    assert found
    require(address + size <= found.region.base + found.size, "that goes past the allocation")
    return found


def _check_location(context: Context, location: tuple[int, int], error: Error) -> None:
    require(_ON_DEVICE <= location[0] <= _LAST_LOCATION, "there is no such location")
    if location[0] == _ON_DEVICE:
        require(0 <= location[1] < len(context.states), "there is no such device", error)


@export(*both("MemAdvise_v2"))
def advise(context: Context, address: Word, size: Word, advice: int, location: Location) -> None:
    require(advice in _ADVICE and size, "there is no such advice, or no memory for it")
    _managed(context, address, size)
    if advice in _ADVICE_WITH_LOCATION:
        _check_location(context, location, Error.INVALID_VALUE)


@export(*both("MemPrefetchAsync_v2"))
def prefetch(
    context: Context, address: Word, size: Word, location: Location, flags: int, stream: Word
) -> None:
    """It changes no value, but on the default stream it orders other work."""
    check_flags(flags)
    _check_location(context, location, Error.INVALID_DEVICE)
    require(size, "it is given no bytes")
    _managed(context, address, size)
    context.uncaptured_stream(stream)
    context.submit(stream, Task("the prefetch", context.where))


@export(*both("StreamAttachMemAsync"))
def attach(context: Context, handle: Word, address: Word, size: Word, flags: int) -> None:
    found, stream = _managed(context, address, size), context.uncaptured_stream(handle)
    is_whole = address == found.region.base and size in (0, found.size)
    require(is_whole, "only a whole allocation can be attached")
    require(flags in (_GLOBALLY, _TO_HOST, _TO_STREAM), "it takes exactly one flag")
    require(flags != _TO_STREAM or not context.is_legacy(stream), "that needs a stream of its own")
    context.submit(handle, Task("the attaching of memory", context.where))
