"""cuBLAS's calls on vectors, and on a matrix with vectors, in single and double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from labkit.device.operands import Operand
from labkit.foreign.runtime.api import Word, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, require
from labkit.foreign.runtime.references.blas_handles import BlasHandle, handle_of
from labkit.foreign.runtime.references.blas_matrices import product
from labkit.foreign.runtime.references.work import (
    HostValue,
    LibraryCall,
    Matrix,
    exact,
    is_zero,
    refuse_device_pointer,
    require_apart,
    scaled,
    unless_zero,
    vector,
    written,
)

# Each makes one number of a vector that is not empty. BLAS counts positions from 1.
_REDUCTIONS: dict[str, Callable[[np.ndarray], Any]] = {
    "nrm2": np.linalg.norm,
    "asum": lambda x: abs(x).sum(),
    "amax": lambda x: abs(x).argmax() + 1,
    "amin": lambda x: abs(x).argmin() + 1,
}


def _dtype(context: Context) -> np.dtype:
    """The call's name says which, as in cublasSdot and cublasIsamax."""
    letter = context.calls[-1].name.removeprefix("cublas").removeprefix("I")[0]
    return np.dtype(np.float32 if letter in "Ss" else np.float64)


def _names(stem: str) -> list[str]:
    letters = ("Is", "Id") if stem in ("amax", "amin") else ("S", "D")
    return [f"cublas{letter}{stem}_v2" for letter in letters]


@export(*_names("axpy"))
def axpy(
    context: Context, handle: Word, n: int, alpha: Word, x: Word, incx: int, y: Word, incy: int
) -> None:
    def add(alpha: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        y[...] = scaled(alpha, x) + y

    blas, dtype = handle_of(context, handle), _dtype(context)
    target = written(vector(y, dtype, n, incy), also_reads=True)
    blas.submit(add, blas.value(alpha, dtype), vector(x, dtype, n, incx), target)


@export(*_names("scal"))
def scal(context: Context, handle: Word, n: int, alpha: Word, x: Word, incx: int) -> None:
    blas, dtype = handle_of(context, handle), _dtype(context)
    target = written(vector(x, dtype, n if incx > 0 else 0, incx), also_reads=True)
    blas.submit(lambda alpha, x: np.multiply(x, alpha, out=x), blas.value(alpha, dtype), target)


@export(*_names("copy"))
def copy(context: Context, handle: Word, n: int, x: Word, incx: int, y: Word, incy: int) -> None:
    blas, dtype = handle_of(context, handle), _dtype(context)
    blas.submit(np.copyto, written(vector(y, dtype, n, incy)), vector(x, dtype, n, incx))


@export(*_names("swap"))
def swap(context: Context, handle: Word, n: int, x: Word, incx: int, y: Word, incy: int) -> None:
    def exchange(x: np.ndarray, y: np.ndarray) -> None:
        x[...], y[...] = y.copy(), x.copy()

    both = vector(x, _dtype(context), n, incx), vector(y, _dtype(context), n, incy)
    handle_of(context, handle).submit(exchange, *(written(v, also_reads=True) for v in both))


@export(*_names("dot"))
def dot(
    context: Context, handle: Word, n: int, x: Word, incx: int, y: Word, incy: int, result: Word
) -> None:
    dtype = _dtype(context)
    vectors = vector(x, dtype, n, incx), vector(y, dtype, n, incy)
    _give_number(handle_of(context, handle), result, dtype, np.dot, *vectors)


@export(*(name for stem in _REDUCTIONS for name in _names(stem)))
def reduce(context: Context, handle: Word, n: int, x: Word, incx: int, result: Word) -> None:
    name, dtype = context.calls[-1].name, _dtype(context)
    function = _REDUCTIONS[name.removesuffix("_v2")[-4:]]
    result_type = np.int32 if name.startswith("cublasI") else dtype
    values = vector(x, dtype, n if incx > 0 else 0, incx)
    _give_number(handle_of(context, handle), result, result_type, function, values)


def _give_number(
    blas: BlasHandle,
    address: int,
    dtype: DTypeLike,
    function: Callable[..., Any],
    *vectors: Operand,
) -> None:
    """If the result is to be on the host, the call waits for it."""

    def compute(result: np.ndarray, *arrays: np.ndarray) -> None:
        result[...] = function(*map(exact, arrays)) if arrays[0].size else 0

    if blas.pointer_mode:
        return blas.submit(compute, written(blas.value(address, dtype)), *vectors)
    context, size = blas.context, np.dtype(dtype).itemsize
    require(address, "the pointer for its result is null")
    refuse_device_pointer(context, address)
    context.uncaptured_stream(blas.stream)
    result = HostValue.of(bytes(size), dtype, writes=True)
    work = context.submit(blas.stream, LibraryCall(context, compute, [result, *vectors]))
    require(work, "the stream is being captured", Error.CAPTURE_UNSUPPORTED)
    context.wait_for(filter(None, [work]))
    context.thread.last_steps.append(lambda: context.host.write(address, result.data.tobytes()))


@export(*_names("gemv"))
def gemv(
    context: Context,
    handle: Word,
    operation: int,
    m: int,
    n: int,
    alpha: Word,
    a: Word,
    lda: int,
    x: Word,
    incx: int,
    beta: Word,
    y: Word,
    incy: int,
) -> None:
    def multiply(*arrays: np.ndarray) -> None:
        alpha, a, x, beta, y = arrays
        require_apart(y, a, x)
        y[...] = product(alpha, a, x) + scaled(beta, y)

    blas, dtype = handle_of(context, handle), _dtype(context)
    rows, columns = (n, m) if operation else (m, n)
    factor, kept = blas.value(alpha, dtype), blas.value(beta, dtype)
    matrix = Matrix("A", a, dtype, lda, operation).operand(rows, columns)
    inputs = [unless_zero(factor, each) for each in (matrix, vector(x, dtype, columns, incx))]
    target = written(vector(y, dtype, rows, incy), also_reads=not is_zero(kept))
    if m and n:
        blas.submit(multiply, factor, *inputs, kept, target)


@export(*_names("ger"))
def ger(
    context: Context,
    handle: Word,
    m: int,
    n: int,
    alpha: Word,
    x: Word,
    incx: int,
    y: Word,
    incy: int,
    a: Word,
    lda: int,
) -> None:
    def update(alpha: np.ndarray, x: np.ndarray, y: np.ndarray, a: np.ndarray) -> None:
        a[...] = product(alpha, x[:, None], y[None]) + a

    blas, dtype = handle_of(context, handle), _dtype(context)
    require(incx and incy, "the step of one of its vectors is 0")
    target = written(Matrix("A", a, dtype, lda).operand(m, n), also_reads=True)
    vectors = vector(x, dtype, m, incx), vector(y, dtype, n, incy)
    blas.submit(update, blas.value(alpha, dtype), *vectors, target)
