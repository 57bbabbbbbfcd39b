"""`tensor_map`: a `CUtensorMap` argument that holds on either back end."""

from typing import Any

import numpy as np

from labkit.core.buffers import ArrayInfo, TensorMap, is_array
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.tensor_maps import ELEMENT_TYPES, TensorLayout


def tensor_map(array: Any, box: Any, *, swizzle: int = 0, fill: str = "zero") -> TensorMap:
    """For TMA copies of `box`, a shape in NumPy's order, out of or into `array`.

    A load's elements outside the array are filled with "zero" or "nan", and a store's are dropped.
    """
    if not is_array(array):
        raise TypeError(f"a tensor map describes an array, not a {type(array).__name__}")
    if fill not in ("zero", "nan"):
        raise ValueError(f"fill must be 'zero' or 'nan', not {fill!r}")
    info, box = ArrayInfo.of(array), np.ravel(box)
    if box.dtype.kind not in "iu":
        raise TypeError(f"the box must be whole numbers, not {box.tolist()}")
    if not info.shape or (info.strides[-1] != info.dtype.itemsize and info.shape[-1] > 1):
        raise ValueError("the array's last dimension must be contiguous")
    if skew := (info.address - info.allocation_start) % CHUNK:
        raise ValueError(f"the array must start on a multiple of 16 bytes, not {skew} past one")
    # A dimension of one element is never stepped along, so any legal stride will do.
    outer = [s if n > 1 else CHUNK for n, s in zip(info.shape[:-1], info.strides, strict=False)]
    sizes, strides, sides = (tuple(each[::-1]) for each in (info.shape, outer, box.tolist()))
    layout = TensorLayout(_element_type(info.dtype), sizes, strides, sides, swizzle, fill == "nan")
    return TensorMap(array, layout)


def _element_type(dtype: np.dtype) -> int:
    """A copy moves only bits, so a type that the TMA lacks goes as an integer of its size."""
    codes = {each: code for code, each in ELEMENT_TYPES.items()}
    if dtype.hasobject or not dtype.isnative or dtype.itemsize not in (1, 2, 4, 8):
        raise TypeError(f"the TMA cannot move elements of {dtype}")
    return codes.get(dtype, codes[np.dtype(f"u{dtype.itemsize}")])
