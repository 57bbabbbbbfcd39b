"""NumPy, torch and CuPy arrays, each in the form that the other side expects."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from labkit.core.buffers import ArrayInfo, is_array
from labkit.job import ALLOCATION_ALIGNMENT


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array with the methods of a torch tensor that Triton and its users call."""

    array: Any

    @property
    def dtype(self) -> np.dtype:
        return ArrayInfo.of(self.array).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return ArrayInfo.of(self.array).shape

    def stride(self, axis: int | None = None) -> Any:
        in_bytes = ArrayInfo.of(self.array).strides
        strides = tuple(each // self.element_size() for each in in_bytes)
        return strides if axis is None else strides[axis]

    def element_size(self) -> int:
        return self.dtype.itemsize

    def numel(self) -> int:
        return int(np.prod(self.shape))

    def zero_(self) -> None:
        self.array[...] = 0

    def clone(self) -> "Tensor":
        return Tensor(self.array.copy())

    def copy_(self, source: "Tensor") -> None:
        self.array[...] = source.array

    def data_ptr(self) -> int:
        """For a NumPy array, it has only the alignment of the address that a kernel will see."""
        info = ArrayInfo.of(self.array)
        if info.on_device:
            return info.address
        return ALLOCATION_ALIGNMENT + info.address - info.allocation_start


def as_tensor(array: Any) -> Tensor:
    """For a NumPy or CuPy array that is to go into one of Triton's TensorDescriptors."""
    if (found := array_in(array)) is None:
        raise TypeError(f"as_tensor takes an array, not a {type(array).__name__}")
    return Tensor(found)


def is_torch(value: object) -> bool:
    return any(each.__module__ == "torch" for each in type(value).__mro__)


def array_in(value: Any) -> Any:
    """What the core takes for it, over the same memory. None if it is no array."""
    if isinstance(value, Tensor):
        return value.array
    if is_torch(value) and hasattr(value, "data_ptr"):
        return _from_torch(value)
    if is_array(value):
        return value
    return array_in(value.base) if hasattr(value, "data_ptr") and hasattr(value, "base") else None


def _from_torch(tensor: Any) -> Any:
    """torch's own conversions refuse bfloat16, fp8, and tensors that need gradients."""
    size, name = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
    dtype = np.dtype(getattr(ml_dtypes, name, None) or getattr(np, name, f"u{size}"))
    shape, strides = tuple(tensor.shape), tuple(size * each for each in tensor.stride())
    if tensor.is_cuda:
        layout = {"shape": shape, "strides": strides, "typestr": f"<u{size}", "version": 3}
        interface = {"data": (tensor.data_ptr(), False), **layout}
        return SimpleNamespace(__cuda_array_interface__=interface, dtype=dtype, owner=tensor)
    storage = tensor.untyped_storage()
    whole = {
        "data": (storage.data_ptr() or 1, False),
        "shape": (storage.nbytes(),),
        "typestr": "|u1",
    }
    memory = np.asarray(SimpleNamespace(__array_interface__=whole, owner=storage))
    return np.ndarray(shape, dtype, memory, size * tensor.storage_offset(), strides)
