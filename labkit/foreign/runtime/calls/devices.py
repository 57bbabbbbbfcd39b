"""The one device, its properties, and the last error."""

from functools import partial

from cuda.bindings import driver, runtime

from labkit.foreign.runtime import lost_work
from labkit.foreign.runtime.api import IntOut, Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused

_VERSION = 13000
_UNKNOWN = b"unrecognized error code"


@export("cudaGetLastError", fails_after_fault=False)
def take_last_error(context: Context) -> int:
    lost_work.fetched(context, clears=True)
    error, context.thread.last_error = context.thread.last_error, 0
    return error


@export("cudaPeekAtLastError", fails_after_fault=False)
def last_error(context: Context) -> int:
    lost_work.fetched(context, clears=False)
    return context.thread.last_error


@export("cudaGetErrorName", fails_after_fault=False)
def error_name(context: Context, code: int) -> int:
    names = {each.value: each.name.encode() for each in runtime.cudaError_t}
    return context.host.string(names.get(code, _UNKNOWN))


@export("cudaGetErrorString", fails_after_fault=False)
def error_text(context: Context, code: int) -> int:
    known = [each for each in runtime.cudaError_t if each.value == code]
    return context.host.string(runtime.cudaGetErrorString(*known)[1] if known else _UNKNOWN)


@export("cuGetErrorName", fails_after_fault=False)
def driver_error_name(context: Context, code: int, name: WordOut) -> None:
    names = {each.value: each.name.encode() for each in driver.CUresult}
    name.set(context.host.string(names.get(code, _UNKNOWN)))


@export("cuGetErrorString", fails_after_fault=False)
def driver_error_text(context: Context, code: int, text: WordOut) -> None:
    text.set(error_text(context, code))


@export("cudaRuntimeGetVersion", "cudaDriverGetVersion", fails_after_fault=False)
@export("cuDriverGetVersion", fails_after_fault=False)
def version(context: Context, result: IntOut) -> None:
    result.set(_VERSION)


@export("cudaGetDeviceCount", "cuDeviceGetCount", fails_after_fault=False)
def count(context: Context, result: IntOut) -> None:
    result.set(1)


@export("cudaGetDevice", "cuCtxGetDevice", fails_after_fault=False)
def current(context: Context, result: IntOut) -> None:
    result.set(0)


@export("cudaSetDevice", "cudaInitDevice", "cuDevicePrimaryCtxRelease_v2", fails_after_fault=False)
def choose(context: Context, device: int) -> None:
    if device != 0:
        raise Refused(Error.INVALID_DEVICE, f"the emulator has only device 0, not {device}")


@export("cuDeviceGet", fails_after_fault=False)
def device_at(context: Context, result: IntOut, device: int) -> None:
    choose(context, device)
    result.set(device)


@export("cudaDeviceCanAccessPeer")
def can_access_peer(context: Context, result: IntOut, device: int, peer: int) -> None:
    choose(context, device or peer)
    result.set(False)


@export("cudaDeviceGetAttribute", "cuDeviceGetAttribute", fails_after_fault=False)
def attribute(context: Context, result: IntOut, number: int, device: int) -> None:
    choose(context, device)
    if number not in context.card.attributes:
        raise Refused(Error.INVALID_VALUE, f"there is no attribute {number}")
    result.set(context.card.attributes[number])


@export("cudaGetDeviceProperties", fails_after_fault=False)
def properties(context: Context, result: Word, device: int) -> None:
    choose(context, device)
    context.host.write(result, context.card.properties)


@export("cuDeviceGetName", fails_after_fault=False)
def name(context: Context, result: Word, room: int, device: int) -> None:
    choose(context, device)
    context.host.write(result, context.card.name.encode()[: room - 1] + b"\0")


@export("cudaDeviceGetLimit")
def limit(context: Context, result: WordOut, number: int) -> None:
    if number not in context.card.limits:
        raise Refused(Error.UNSUPPORTED_LIMIT)
    result.set(context.card.limits[number])


@export("cudaDeviceSetLimit")
def set_limit(context: Context, number: int, value: Word) -> None:
    if number not in context.card.limits:
        raise Refused(Error.UNSUPPORTED_LIMIT)
    context.card.limits[number] = value
    if number == runtime.cudaLimit.cudaLimitMallocHeapSize:
        context.memory.heap.limit = value


@export("cudaSetDeviceFlags")
def set_flags(context: Context, flags: int) -> None:
    context.device_flags = flags


@export("cudaGetDeviceFlags")
def flags(context: Context, result: IntOut) -> None:
    result.set(context.device_flags)


@export("cudaDeviceSynchronize", "cuCtxSynchronize")
def synchronize(context: Context) -> None:
    context.refuse_in_capture(even_if_relaxed=True)
    context.wait_for(context.machine.work_of(context.device))


@export("cudaDeviceReset", fails_after_fault=False)
def reset(context: Context) -> None:
    context.wait_for(context.machine.work_of(context.device))
    context.thread.last_steps.append(partial(_forget_everything, context))


def _forget_everything(context: Context) -> None:
    for allocation in context.memory.live:
        context.memory.free(allocation, context.here("frees it"))
    context.memory.heap.clear()
    for device in context.machine.devices:
        device.reset()
    for address, function in context.functions.items():
        context.functions[address] = type(function)(function.module, function.symbol)
    context.fault, context.has_seen_fault = None, False


@export("cuInit", "cudaProfilerStart", "cudaProfilerStop", "cudaGraphUpload")
@export("cudaDeviceSetCacheConfig", "cudaFuncSetCacheConfig", "cudaCtxResetPersistingL2Cache")
@export("cudaDeviceSetSharedMemConfig", "cudaFuncSetSharedMemConfig", "cudaStreamSetAttribute")
@export("cudaMemAdvise", "cudaMemPrefetchAsync", "cudaStreamAttachMemAsync")
@export("cudaMemPoolSetAttribute", "cudaMemPoolTrimTo", "cudaDeviceGraphMemTrim")
def tune(context: Context) -> None:
    """These change how fast a GPU is, and never a result."""
