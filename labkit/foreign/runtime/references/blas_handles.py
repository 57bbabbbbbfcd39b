"""cuBLAS's handles and their settings, and its copies between the host and the device."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import DTypeLike

from labkit.device.operands import Operand
from labkit.device.transfers import Place
from labkit.device.work import Task
from labkit.foreign.runtime import transfers
from labkit.foreign.runtime.api import IntOut, Word, WordOut, export, export_with_task
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import require
from labkit.foreign.runtime.references.work import LibraryCall, host_or_device_value

_VERSION = 13, 1, 1  # that of the headers in the extra `libraries`
_STATUSES = {  # the library's own texts, as tests/data/runtime/libraries.json records them
    0: ("SUCCESS", "success"),
    1: ("NOT_INITIALIZED", "the library was not initialized"),
    3: ("ALLOC_FAILED", "the resource allocation failed"),
    7: ("INVALID_VALUE", "an unsupported value or parameter was passed to the function"),
    8: ("ARCH_MISMATCH", "the function requires an architectural feature absent from the device"),
    11: ("MAPPING_ERROR", "an access to GPU memory space failed"),
    13: ("EXECUTION_FAILED", "the function failed to launch on the GPU"),
    14: ("INTERNAL_ERROR", "an internal operation failed"),
    15: ("NOT_SUPPORTED", "the requested functionality is not supported"),
    16: ("LICENSE_ERROR", "the license check failed"),
}


@dataclass(eq=False)
class BlasHandle:
    context: Context
    stream: int = 0
    pointer_mode: int = 0  # 1 if alpha, beta and results that are single numbers are on the device
    math_mode: int = 0  # these two are only remembered, since nothing is computed less exactly
    atomics_mode: int = 0

    def value(self, address: int, dtype: DTypeLike) -> Operand:
        return host_or_device_value(self.context, address, dtype, self.pointer_mode)

    def submit(self, function: Callable[..., object], *operands: Operand) -> None:
        self.context.submit(self.stream, LibraryCall(self.context, function, list(operands)))


def handle_of(context: Context, handle: int) -> BlasHandle:
    return context.handles.get(handle, BlasHandle)


@export("cublasCreate_v2", "cublasLtCreate")
def create(context: Context, result: WordOut) -> None:
    result.set(context.handles.of(BlasHandle(context)))


@export("cublasDestroy_v2", "cublasLtDestroy", fails_after_fault=False)
def destroy(context: Context, handle: Word) -> None:
    """NVIDIA documents that it waits for the device, as the cudaFree within it does."""
    context.handles.forget(handle_of(context, handle))
    if not (context.captures or context.fault):
        context.wait_for(context.machine.work_of(context.device))


@export("cublasSetStream_v2", fails_after_fault=False)
def set_stream(context: Context, handle: Word, stream: Word) -> None:
    handle_of(context, handle).stream = stream


@export("cublasGetStream_v2", fails_after_fault=False)
def get_stream(context: Context, handle: Word, result: WordOut) -> None:
    result.set(handle_of(context, handle).stream)


def _export_mode(name: str, attribute: str, limit: int) -> None:
    @export(f"cublasSet{name}", fails_after_fault=False)
    def set_mode(context: Context, handle: Word, mode: int) -> None:
        require(0 <= mode < limit, f"there is no mode {mode}")
        setattr(handle_of(context, handle), attribute, mode)

    @export(f"cublasGet{name}", fails_after_fault=False)
    def get_mode(context: Context, handle: Word, result: IntOut) -> None:
        result.set(getattr(handle_of(context, handle), attribute))


_export_mode("PointerMode_v2", "pointer_mode", 2)
_export_mode("MathMode", "math_mode", 32)
_export_mode("AtomicsMode", "atomics_mode", 2)


@export("cublasSetWorkspace_v2", fails_after_fault=False)
def set_workspace(context: Context, handle: Word, address: Word) -> None:
    """NumPy has no use for it."""
    handle_of(context, handle)
    require(address % 256 == 0, "its workspace is not aligned to 256 bytes")


@export("cublasGetVersion_v2", fails_after_fault=False)
def version(context: Context, _: Word, result: IntOut) -> None:
    major, minor, patch = _VERSION
    result.set(10_000 * major + 100 * minor + patch)


@export("cublasGetProperty", "cublasLtGetProperty", fails_after_fault=False)
def part_of_version(context: Context, part: int, result: IntOut) -> None:
    require(0 <= part < len(_VERSION), f"there is no property {part}")
    result.set(_VERSION[part])


@export("cublasGetStatusName", "cublasLtGetStatusName", fails_after_fault=False)
def status_name(context: Context, status: int) -> int:
    name = f"CUBLAS_STATUS_{_STATUSES[status][0]}" if status in _STATUSES else "<unknown>"
    return context.host.string(name.encode())


@export("cublasGetStatusString", "cublasLtGetStatusString", fails_after_fault=False)
def status_text(context: Context, status: int) -> int:
    return context.host.string(_STATUSES.get(status, ("", "<unknown>"))[1].encode())


def _copy_of_matrix(
    context: Context, rows: int, columns: int, size: int, source: Word, lda: int, to: Word, ldb: int
) -> Task:
    require(min(rows, columns) >= 0, "one of its sizes is negative")
    require(min(size, lda, ldb) > 0, "its element size and its strides must be positive")
    is_upload = context.calls[-1].name.startswith("cublasSet")
    direction = transfers.HOST_TO_DEVICE if is_upload else transfers.DEVICE_TO_HOST
    if rows == lda == ldb:  # it has no gaps, so it is copied in one piece
        rows, columns = rows * columns, 1
    places = Place(to, ldb * size), Place(source, lda * size)
    return transfers.copy(context, *places, (rows * size, columns, 1), direction)


def _copy_of_vector(
    context: Context, count: int, size: int, source: Word, incx: int, to: Word, incy: int
) -> Task:
    return _copy_of_matrix(context, 1, count, size, source, incx, to, incy)


for _kind, _make in (("Matrix", _copy_of_matrix), ("Vector", _copy_of_vector)):
    _names = [f"cublasSet{_kind}", f"cublasGet{_kind}"]
    export_with_task(_names, transfers.submit, _make)
    export_with_task([f"{each}Async" for each in _names], transfers.submit_async, _make)
