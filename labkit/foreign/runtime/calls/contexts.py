"""The driver's contexts. Each stands for its device."""

from labkit.foreign.runtime.api import IntOut, Word, WordOut, export
from labkit.foreign.runtime.calls import devices
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, check_flags, require
from labkit.foreign.runtime.states import DriverContext

_API_VERSION = 3020


def _named(context: Context, handle: int) -> DriverContext:
    return context.handles.get(handle, DriverContext, Error.INVALID_CONTEXT)


def _device_of(context: Context, handle: int) -> int:
    """A null handle stands for the current context."""
    return _named(context, handle).device if handle else context.device.number


@export("cuInit", fails_after_fault=False)
def start(context: Context, flags: int) -> None:
    check_flags(flags)


@export("cuDevicePrimaryCtxRetain", fails_after_fault=False)
def retain(context: Context, result: WordOut, device: int) -> None:
    result.set(context.handles.of(context.state_of(device).primary))
    context.states[device].references += 1


@export("cuDevicePrimaryCtxRelease_v2", fails_after_fault=False)
def release(context: Context, device: int) -> None:
    state = context.state_of(device)
    require(state.references, "the context has not been retained", Error.INVALID_CONTEXT)
    state.references -= 1
    is_kept = state.references or state.is_used_by_runtime or state.context is not state.primary
    if context.process.shows_every_call and not is_kept:
        devices.reset(context, device)


@export("cuDevicePrimaryCtxGetState", fails_after_fault=False)
def primary_state(context: Context, device: int, flags: IntOut, is_active: IntOut) -> None:
    state = context.state_of(device)
    flags.set(state.flags)
    is_active.set(state.references > 0 or state.is_used_by_runtime)


@export("cuCtxCreate_v4", fails_after_fault=False)
def create(context: Context, result: WordOut, parameters: Word, flags: int, device: int) -> None:
    if parameters and any(context.host.unpack("QiQ", parameters)):
        raise Lacking("a context with only a part of its device")
    devices.set_flags_of(context, device, flags)
    result.set(handle := context.handles.of(DriverContext(device)))
    push(context, handle)


@export("cuCtxDestroy_v2", fails_after_fault=False)
def destroy(context: Context, handle: Word) -> None:
    doomed = _named(context, handle)
    state = context.states[doomed.device]
    require(doomed is not state.primary, "that is a primary context", Error.INVALID_CONTEXT)
    if context.thread.contexts[-1:] == [doomed]:
        _pop(context)
    context.handles.forget(doomed)
    doomed.is_destroyed = True
    if state.context is doomed:
        devices.reset(context, doomed.device)


@export("cuCtxPushCurrent_v2", fails_after_fault=False)
def push(context: Context, handle: Word) -> None:
    require(handle, "the context is null")
    context.thread.contexts.append(chosen := _named(context, handle))
    context.thread.make_current(chosen)


def _pop(context: Context) -> DriverContext:
    thread = context.thread
    require(thread.contexts, "this thread has no current context", Error.INVALID_CONTEXT)
    popped = thread.contexts.pop()
    thread.device = thread.contexts[-1].device if thread.contexts else 0
    return popped


@export("cuCtxPopCurrent_v2", fails_after_fault=False)
def pop(context: Context, result: WordOut) -> None:
    result.offer(context.handles.of(_pop(context)))


@export("cuCtxSetCurrent", fails_after_fault=False)
def set_current(context: Context, handle: Word) -> None:
    if handle:
        context.thread.make_current(_named(context, handle))
    elif context.thread.contexts:
        _pop(context)


@export("cuCtxGetCurrent", fails_after_fault=False)
def current(context: Context, result: WordOut) -> None:
    stack = context.thread.contexts
    result.set(context.handles.of(stack[-1]) if stack else 0)


@export("cuCtxGetDevice", fails_after_fault=False)
def current_device(context: Context, result: IntOut) -> None:
    result.set(context.device.number)


@export("cuCtxGetDevice_v2", fails_after_fault=False)
def device_of(context: Context, result: IntOut, handle: Word) -> None:
    result.set(_device_of(context, handle))


@export("cuCtxGetApiVersion", fails_after_fault=False)
def api_version(context: Context, handle: Word, result: IntOut) -> None:
    _device_of(context, handle)
    result.set(_API_VERSION)


@export("cuCtxGetId", fails_after_fault=False)
def identity(context: Context, handle: Word, result: WordOut) -> None:
    _device_of(context, handle)
    result.set(handle or context.handles.of(context.state.context))


@export("cuCtxSynchronize_v2")
def synchronize(context: Context, handle: Word) -> None:
    devices.synchronize_device(context, _device_of(context, handle))


@export("cuCtxEnablePeerAccess")
def enable_peer(context: Context, handle: Word, flags: int) -> None:
    devices.enable_peer(context, _named(context, handle).device, flags)


@export("cuCtxDisablePeerAccess")
def disable_peer(context: Context, handle: Word) -> None:
    devices.disable_peer(context, _named(context, handle).device)


@export("cuStreamGetCtx")
def of_stream(context: Context, stream: Word, result: WordOut) -> None:
    result.set(context.handles.of(context.states[context.stream(stream).device].context))


@export("cuStreamGetCtx_v2")
def both_of_stream(context: Context, stream: Word, result: WordOut, green: WordOut) -> None:
    of_stream(context, stream, result)
    green.offer(0)
