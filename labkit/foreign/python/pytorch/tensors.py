"""Tensors as operands, and operands as tensors on the CPU."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

from labkit.device.operands import Operand
from labkit.support.nested import replacing

CPU = torch.device("cpu")


@dataclass(eq=False, slots=True)
class TensorOperand(Operand):
    """It does not keep a tensor on the device alive, just as work on a GPU does not."""

    tensor_type: torch.dtype = torch.float32
    is_conjugated: bool = False
    is_negated: bool = False

    @classmethod
    def of(cls, tensor: torch.Tensor, reads: bool = True, writes: bool = False) -> "TensorOperand":
        dtype = numpy_type(tensor_type := tensor.dtype)
        strides = tuple([each * dtype.itemsize for each in tensor.stride()])
        operand = cls(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, reads, writes)
        operand.tensor_type = tensor_type
        operand.is_conjugated, operand.is_negated = tensor.is_conj(), tensor.is_neg()
        if not tensor.is_cuda:
            operand.is_on_host, operand.owner = True, tensor
        return operand

    def on_cpu(self) -> torch.Tensor:
        """The very same bytes, once it has been located."""
        if not len(self.data):
            return self.blank(CPU)
        flat = torch.frombuffer(self.data, dtype=self.tensor_type)
        tensor = flat.as_strided(self.shape, self._element_strides())
        if self.is_conjugated:
            tensor = tensor.conj()
        return tensor._neg_view() if self.is_negated else tensor

    def blank(self, device: torch.device) -> torch.Tensor:
        strides = self._element_strides()
        return torch.empty_strided(self.shape, strides, dtype=self.tensor_type, device=device)

    def _element_strides(self) -> list[int]:
        return [each // self.dtype.itemsize for each in self.strides]


@cache
def numpy_type(dtype: torch.dtype) -> np.dtype:
    """A type that NumPy lacks is taken as plain bits."""
    name = str(dtype).removeprefix("torch.")
    for library in (np, ml_dtypes):
        if hasattr(library, name) and np.dtype(getattr(library, name)).itemsize == dtype.itemsize:
            return np.dtype(getattr(library, name))
    return np.dtype(f"u{dtype.itemsize}")


def as_array(tensor: torch.Tensor) -> np.ndarray:
    flat = (
        tensor.resolve_conj().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
    )
    data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    return data.view(numpy_type(tensor.dtype)).reshape(tensor.shape)


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    replacing(value, torch.Tensor, found.append)
    return found
