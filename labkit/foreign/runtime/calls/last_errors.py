"""A thread's last error, and the names and texts of errors."""

from cuda.bindings import driver, runtime

from labkit.foreign.runtime import lost_work
from labkit.foreign.runtime.api import WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import require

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
    name.set(context.host.string(names[code]) if code in names else 0)
    require(code in names, f"there is no error {code}")


@export("cuGetErrorString", fails_after_fault=False)
def driver_error_text(context: Context, code: int, text: WordOut) -> None:
    text.set(error_text(context, code))
