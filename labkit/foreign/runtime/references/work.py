"""A library's call as work on a stream, and the arrays that it uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from labkit.device.memory import Memory
from labkit.device.operands import Operand
from labkit.device.operators import Operator
from labkit.device.work import Misuse, Work
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, require

_BOUNDS_FIX = (
    "check that each array is in device memory, and fits the call's sizes, strides and leading "
    "dimensions. cuBLAS stores a matrix column by column"
)


@dataclass(eq=False)
class DeviceArray(Operand):
    factor: Operand | None = None  # that it is multiplied by

    def unless_zero(self, memory: Memory) -> Self:
        """BLAS does not read what it would multiply by zero, so that may be a null pointer."""
        is_needed = self.factor is None or self.factor.locate(memory).array
        return self if is_needed else replace(self, shape=(0,) * len(self.shape))

    def locate(self, memory: Memory) -> Self:
        super().locate(memory)
        if self.allocation and self.address % self.dtype.itemsize:
            place, size = self.allocation.describe(self.address), self.dtype.itemsize
            raise Misuse("misaligned", f"is given {place}, which is not aligned to {size} bytes")
        if self.allocation and self.allocation.placement == "registered":  # another process has it
            span = slice(self._offset, self._offset + len(self.data))
            memory.host.fetch(self.allocation.region, span)
            self.data = self.allocation.region.data[span]
        return self


class HostValue(Operand):
    """A number that a call takes from the host or gives to it, such as alpha."""

    @classmethod
    def of(cls, data: bytes | bytearray, dtype: DTypeLike, writes: bool = False) -> "HostValue":
        value = cls(0, (), (), np.dtype(dtype), not writes, writes, is_on_host=True)
        value.data = np.frombuffer(data, np.uint8).copy()
        return value

    def locate(self, memory: Memory) -> Self:
        return self


def vector(address: int, dtype: DTypeLike, count: int, step: int = 1) -> Operand:
    """With a negative step, BLAS starts from the far end."""
    count, stride = max(count, 0), step * np.dtype(dtype).itemsize
    first = address - min(stride, 0) * (count - 1)
    return DeviceArray(first, (count,), (stride,), np.dtype(dtype))


@dataclass(frozen=True)
class Matrix:
    """Column-major, as it was passed. The sizes are in elements."""

    name: str
    address: int
    dtype: np.dtype
    leading: int
    operation: int = 0  # a cublasOperation_t
    batch_stride: int = 0

    def operand(self, rows: int, columns: int, batches: int = 1) -> Operand:
        """A batch of matrices, which have that shape once the operation has been applied."""
        require(min(rows, columns, batches) >= 0, "one of its sizes is negative")
        require(0 <= self.operation <= 2, f"{self.operation} is not a cublasOperation_t")
        least = max(columns if self.operation else rows, 1)
        why = (
            f"the leading dimension of {self.name} is {self.leading}, but must be at least {least}"
        )
        require(self.leading >= least, why)
        steps = (self.leading, 1) if self.operation else (1, self.leading)
        strides = tuple(step * self.dtype.itemsize for step in (self.batch_stride, *steps))
        return DeviceArray(self.address, (batches, rows, columns), strides, self.dtype)


def written(operand: Operand, also_reads: bool = False) -> Operand:
    return replace(operand, reads=also_reads, writes=True)


def is_zero(factor: Operand) -> bool:
    """As far as the host can tell. One in device memory is known only when the work runs."""
    return isinstance(factor, HostValue) and not factor.array


def unless_zero(factor: Operand, operand: Operand) -> Operand:
    """The factor is looked at when the work runs, since it may be in device memory."""
    assert isinstance(operand, DeviceArray)
    return replace(operand, factor=factor)


def exact(array: np.ndarray) -> np.ndarray:
    """Everything is computed in float64, and rounded once when it is stored."""
    return array.astype(np.float64)


def scaled(factor: np.ndarray, array: np.ndarray) -> Any:
    """A factor of zero also clears NaNs."""
    return exact(factor) * exact(array) if factor else 0.0


def require_apart(result: np.ndarray, *inputs: np.ndarray) -> None:
    """NumPy reads all of a product's inputs before it stores anything, but a GPU does not."""
    if any(np.shares_memory(result, each) for each in inputs):
        raise ValueError("its result overlaps an array that it multiplies, which races on a GPU")


def host_or_device_value(
    context: Context, address: int, dtype: DTypeLike, on_device: int
) -> Operand:
    require(address, "the pointer to one of its numbers is null")
    if on_device:
        return DeviceArray(address, (), (), np.dtype(dtype))
    refuse_device_pointer(context, address)
    return HostValue.of(context.host.read(address, np.dtype(dtype).itemsize), dtype)


def refuse_device_pointer(context: Context, address: int) -> None:
    if (allocation := context.memory.at(address)) and allocation.placement == "device":
        message = f"expects a pointer to host memory, but is given {allocation.describe(address)}"
        fix = "pass a host pointer, or set the pointer mode to CUBLAS_POINTER_MODE_DEVICE"
        raise Misuse("out-of-bounds", message, fix=fix)


def require_support(condition: object, why: str) -> None:
    """For what the real library does not do either."""
    require(condition, why, Error.NOT_SUPPORTED)


class LibraryCall(Operator):
    """`function` is given the operands as NumPy arrays, and writes its results into them.

    `pointed_to` is given the same arrays, and returns any more operands that those point to.
    """

    def __init__(
        self,
        context: Context,
        function: Callable[..., object],
        operands: list[Operand],
        pointed_to: Callable[..., list[Operand]] = lambda *_: [],
    ) -> None:
        name = context.calls[-1].name.removesuffix("_v2")
        super().__init__(context.memory, name, context.where, operands)
        self._function, self._given, self._pointed_to = function, operands, pointed_to

    def compute(self, operands: Sequence[Operand]) -> list[Any]:
        with np.errstate(all="ignore"):
            self._function(*(each.array for each in operands))
        return []

    def _needed(self, operands: list[Operand]) -> list[Operand]:
        return [
            each.unless_zero(self.memory) if isinstance(each, DeviceArray) else each
            for each in operands
        ]

    def do(self, work: Work) -> None:
        try:
            given = self._needed(self._given)
            arrays = [each.locate(self.memory).array for each in given]
            self.operands = [*given, *self._needed(self._pointed_to(*arrays))]
            super().do(work)
        except Misuse as misuse:
            if misuse.finding.kind == "out-of-bounds":
                misuse.finding = replace(misuse.finding, fix=_BOUNDS_FIX)
            raise
        for each in self.operands:
            if each.allocation and each.allocation.placement == "registered":
                self.memory.host.store(each.allocation.region)
