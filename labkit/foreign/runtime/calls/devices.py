"""The devices: their properties and limits, access between them, and resetting one."""

from functools import partial
from typing import Annotated

from cuda.bindings import runtime

from labkit.device.streams import Stream
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export
from labkit.foreign.runtime.captures import Event
from labkit.foreign.runtime.card import HEAP_LIMIT, STACK_LIMIT
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, check_flags, require
from labkit.foreign.runtime.states import DeviceState
from labkit.hardware.targets import align_up

VERSION = 13000
_PRINTF_LIMIT, _FETCH_LIMIT, _PERSISTING_LIMIT = 1, 5, 6
_LARGEST_FETCH = 128
_SCHEDULING, _MAP_HOST, _ALL_FLAGS = 0x7, 0x8, 0xFF  # of a device's flags
_FLAGS_ARE_VALID = 1  # cudaInitDevice's own flag
_LARGEST_STACK, _STACK_STEP = 512 * 1024, 16
# A kernel that calls one of these functions fixes that limit.
_USERS = {_PRINTF_LIMIT: {"vprintf"}, HEAP_LIMIT: {"malloc", "free"}}
# For two cards with a direct link: its rank, and whether it carries accesses, atomics and arrays.
_LINK = {1: 0, 2: 1, 3: 1, 4: 1, 5: 0}


@export("cudaRuntimeGetVersion", *both("DriverGetVersion"), fails_after_fault=False)
def version(context: Context, result: IntOut) -> None:
    result.set(VERSION)


@export("cudaGetDeviceCount", "cuDeviceGetCount", fails_after_fault=False)
def count(context: Context, result: IntOut) -> None:
    result.set(len(context.states))


@export("cudaGetDevice", fails_after_fault=False)
def current(context: Context, result: IntOut) -> None:
    context.refuse_in_callback()
    result.set(context.thread.device)


@export("cudaSetDevice", fails_after_fault=False)
def choose(context: Context, device: int) -> None:
    context.refuse_in_callback()
    context.thread.make_current(context.state_of(device).primary)
    context.start_runtime()


@export("cudaInitDevice", fails_after_fault=False)
def start(context: Context, device: int, device_flags: int, flags: int) -> None:
    context.state_of(device).is_used_by_runtime = True
    if flags & _FLAGS_ARE_VALID:
        set_flags_of(context, device, device_flags)


@export("cuDeviceGet", fails_after_fault=False)
def device_at(context: Context, result: IntOut, device: int) -> None:
    result.set(context.state_of(device).primary.device)


@export(*both("DeviceGetAttribute"), fails_after_fault=False)
def attribute(context: Context, result: IntOut, number: int, device: int) -> None:
    context.state_of(device)
    require(number in context.card.attributes, f"there is no attribute {number}")
    is_bus = number == runtime.cudaDeviceAttr.cudaDevAttrPciBusId
    result.set(device if is_bus else context.card.attributes[number])


@export("cuDeviceComputeCapability", fails_after_fault=False)
def capability(context: Context, major: IntOut, minor: IntOut, device: int) -> None:
    context.state_of(device)
    major.set(context.card.target.capability // 10)
    minor.set(context.card.target.capability % 10)


@export("cudaGetDeviceProperties", fails_after_fault=False)
def properties(context: Context, result: Annotated[Out, "1008s"], device: int) -> None:
    context.state_of(device)
    result.set(context.card.properties(device))


def _give_text(context: Context, result: int, room: int, device: int, text: str) -> None:
    context.state_of(device)
    require(result and room > 0, "there is no room for the text")
    context.host.write(result, text.encode()[: room - 1] + b"\0")


@export("cuDeviceGetName", fails_after_fault=False)
def name(context: Context, result: Word, room: int, device: int) -> None:
    _give_text(context, result, room, device, context.card.name)


@export(*both("DeviceGetPCIBusId"), fails_after_fault=False)
def bus(context: Context, result: Word, room: int, device: int) -> None:
    _give_text(context, result, room, device, f"0000:{device:02X}:00.0")


@export("cuDeviceGetUuid_v2", fails_after_fault=False)
def uuid(context: Context, result: Annotated[Out, "16s"], device: int) -> None:
    context.state_of(device)
    result.set(context.card.uuid(device))


@export("cuDeviceTotalMem_v2", fails_after_fault=False)
def memory_bytes(context: Context, result: WordOut, device: int) -> None:
    context.state_of(device)
    result.set(context.card.memory_bytes)


def _check_limit(context: Context, number: int) -> None:
    require(number in list(runtime.cudaLimit), f"there is no limit {number}")
    if number not in context.state.limits:
        raise Refused(Error.UNSUPPORTED_LIMIT)


@export("cudaDeviceGetLimit", "cuCtxGetLimit")
def limit(context: Context, result: WordOut, number: int) -> None:
    _check_limit(context, number)
    result.set(context.state.limits[number])


@export("cudaDeviceSetLimit", "cuCtxSetLimit")
def set_limit(context: Context, number: int, value: Word) -> None:
    _check_limit(context, number)
    context.refuse_in_capture()
    if number == STACK_LIMIT:
        require(value <= _LARGEST_STACK, f"a stack cannot have over {_LARGEST_STACK} bytes")
        value = align_up(value, _STACK_STEP)
        if value != context.state.limits[number]:
            context.wait_for(context.machine.work_of(context.device))
    elif number in _USERS:
        users = [each.name for each in context.state.launched if each.calls_any(_USERS[number])]
        require(not users, f"it is too late, since {', '.join(users)} has been launched")
    elif number in (_FETCH_LIMIT, _PERSISTING_LIMIT):
        most = context.card.attribute("MaxPersistingL2CacheSize")
        most = _LARGEST_FETCH if number == _FETCH_LIMIT else most
        require(value <= most, f"that limit cannot be over {most}")
    context.state.limits[number] = value
    if number == HEAP_LIMIT:
        context.memory.heap.limit = value


@export("cuDevicePrimaryCtxSetFlags_v2", fails_after_fault=False)
def set_flags_of(context: Context, device: int, flags: int) -> None:
    check_flags(flags, _ALL_FLAGS)
    require((flags & _SCHEDULING).bit_count() <= 1, "its flags choose two ways to wait")
    context.state_of(device).flags = flags


@export("cudaSetDeviceFlags", "cuCtxSetFlags")
def set_flags(context: Context, flags: int) -> None:
    set_flags_of(context, context.device.number, flags)


@export("cudaGetDeviceFlags", "cuCtxGetFlags")
def flags(context: Context, result: IntOut) -> None:
    result.set(context.state.flags | (0 if context.calls[-1].is_for_driver else _MAP_HOST))


@export(*both("DeviceCanAccessPeer"), fails_after_fault=False)
def can_access_peer(context: Context, result: IntOut, device: int, peer: int) -> None:
    result.set(context.state_of(device) is not context.state_of(peer))


@export(*both("DeviceGetP2PAttribute"), fails_after_fault=False)
def link_attribute(context: Context, result: IntOut, number: int, device: int, peer: int) -> None:
    are_two = context.state_of(device) is not context.state_of(peer)
    require(are_two, "a device is not its own peer", Error.INVALID_DEVICE)
    require(number in _LINK, f"there is no attribute {number}")
    result.set(_LINK[number])


@export("cudaDeviceEnablePeerAccess")
def enable_peer(context: Context, peer: int, flags: int) -> None:
    are_two = context.state_of(peer) is not context.state
    require(are_two, "a device is not its own peer", Error.PEER_ACCESS_UNSUPPORTED)
    check_flags(flags)
    if peer in context.device.peers:
        raise Refused(Error.PEER_ACCESS_ENABLED)  # which programs often expect
    context.device.peers.add(peer)


@export("cudaDeviceDisablePeerAccess")
def disable_peer(context: Context, peer: int) -> None:
    context.state_of(peer)
    why = f"access to device {peer} is not enabled"
    require(peer in context.device.peers, why, Error.PEER_ACCESS_NOT_ENABLED)
    context.device.peers.remove(peer)


@export("cudaDeviceSynchronize", "cuCtxSynchronize")
def synchronize(context: Context) -> None:
    synchronize_device(context, context.device.number)


def synchronize_device(context: Context, device: int) -> None:
    for capture in context.captures:
        if any(stream.device == device for stream in capture.latest):
            raise capture.spoil(Error.CAPTURE_UNSUPPORTED, "a stream is being captured")
    context.thread.device_of_call = device
    context.wait_for(context.machine.work_of(context.machine.devices[device]))


@export("cudaDeviceReset", fails_after_fault=False)
def reset_current(context: Context) -> None:
    reset(context, context.thread.device)


@export("cuDevicePrimaryCtxReset_v2", fails_after_fault=False)
def reset(context: Context, device: int) -> None:
    context.state_of(device)
    context.wait_for(context.machine.work_of(context.machine.devices[device]))
    context.thread.last_steps.append(partial(_forget_everything, context, device))


def _forget_everything(context: Context, device: int) -> None:
    for allocation in context.memory.live:
        if allocation.device == device and not allocation.is_from_pool:
            context.memory.free(allocation, context.here("frees it"))
    if len(context.states) == 1:  # since all the devices' kernels allocate from one heap
        context.memory.heap.clear()
    context.machine.devices[device].reset()
    for other in context.machine.devices:
        other.peers.discard(device)
    for function in context.functions.values():
        function.by_device.pop(device, None)
    made: list[Stream | Event] = [*context.handles.every(Stream), *context.handles.every(Event)]
    context.handles.forget(*(each for each in made if each.device == device))
    context.captures[:] = [each for each in context.captures if each.origin.device != device]
    old, new = context.states[device], DeviceState(device, context.card.limits)
    new.primary = new.context = old.primary
    new.references, context.states[device] = old.references, new


@export(*both("ProfilerStart", "ProfilerStop", "CtxResetPersistingL2Cache"))
def tune(context: Context) -> None:
    """These change how fast a GPU is, and never a result."""


def check_preference(preference: int) -> None:
    require(0 <= preference <= 3, f"there is no configuration {preference}")


@export("cudaDeviceSetCacheConfig", "cuCtxSetCacheConfig")
def prefer_cache(context: Context, preference: int) -> None:
    check_preference(preference)
    context.state.cache_preference = preference


@export("cudaDeviceGetCacheConfig", "cuCtxGetCacheConfig")
def cache_preference(context: Context, result: IntOut) -> None:
    result.set(context.state.cache_preference)


@export("cudaDeviceSetSharedMemConfig")
def prefer_banks(context: Context, preference: int) -> None:
    check_preference(preference)
