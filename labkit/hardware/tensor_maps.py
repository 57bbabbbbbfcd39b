"""What a tensor map tells the TMA: a tensor in global memory, and the box that one copy moves.

See `cuTensorMapEncodeTiled` in the CUDA driver API. Dimensions here run from the innermost out.
"""

import math
import operator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from labkit.hardware.descriptors import CHUNK, SWIZZLES, swizzled
from labkit.hardware.numbers import BF16, F64

MAP_BYTES, MAX_RANK, MAX_BOX = 128, 5, 256
SHARED_ALIGNMENT = 128
_LONGEST_PATTERN = 1024  # bytes, after which every swizzle repeats
NAN_FILL = 0x7FF7  # in every 16 bits, which is a NaN in each float format
# By PTX's code for each.
ELEMENT_TYPES: dict[int, np.dtype] = dict(
    enumerate(map(np.dtype, "u1 u2 u4 i4 u8 i8 f2 f4".split()))
)
ELEMENT_TYPES |= {9: F64.dtype, 10: BF16.dtype}


@dataclass(frozen=True)
class TensorLayout:
    element_type: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for all but the innermost dimension
    box: tuple[int, ...]
    swizzle: int = 0
    nan_fill: bool = False

    def __post_init__(self) -> None:
        if not 1 <= len(self.sizes) <= MAX_RANK or len(self.box) != len(self.sizes):
            raise ValueError(
                f"a tensor has 1 to {MAX_RANK} dimensions and its box as many, not "
                f"{len(self.sizes)} and {len(self.box)}"
            )
        if not all(1 <= size <= 2**32 for size in self.sizes):
            raise ValueError(f"each size must be from 1 to 2^32, not {self.sizes[::-1]}")
        if not all(1 <= size <= MAX_BOX for size in self.box):
            raise ValueError(f"each side of the box must be 1 to {MAX_BOX}, not {self.box[::-1]}")
        if any(stride % CHUNK or not 0 <= stride < 2**40 for stride in self.strides):
            raise ValueError(
                f"the outer strides must be multiples of 16 bytes, not {self.strides[::-1]}"
            )
        if self.swizzle not in SWIZZLES:
            raise ValueError(f"swizzle must be one of {SWIZZLES}, not {self.swizzle!r}")
        if self.row_bytes % CHUNK or self.row_bytes > (self.swizzle or math.inf):
            raise ValueError(
                f"a row of the box has {self.row_bytes} bytes, but must have a multiple of 16"
                + f", and no more than the swizzle's {self.swizzle}" * bool(self.swizzle)
            )
        if self.nan_fill and self.dtype.kind in "iu":
            raise ValueError(f"{self.dtype} has no NaN to fill with")

    @property
    def dtype(self) -> np.dtype:
        return ELEMENT_TYPES[self.element_type]

    @property
    def row_bytes(self) -> int:
        return self.box[0] * self.dtype.itemsize

    @property
    def box_bytes(self) -> int:
        """What a copy's mbarrier must expect, even where the box hangs over an edge."""
        return math.prod(self.box) * self.dtype.itemsize

    @property
    def span(self) -> int:
        """The bytes from the tensor's start to the end of its last element."""
        outer = sum((n - 1) * step for n, step in zip(self.sizes[1:], self.strides, strict=True))
        return outer + self.sizes[0] * self.dtype.itemsize

    @property
    def overhang(self) -> int:
        """The elements past a row's end that a store writes, because it writes whole 16 bytes."""
        return -self.sizes[0] % (CHUNK // self.dtype.itemsize)

    def global_offsets(
        self, corner: list[int], stores: bool, piece_bytes: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each piece of the box in order: its byte offset, and whether it exists."""
        places, offsets = _pieces(self, piece_bytes)
        strides = (self.dtype.itemsize, *self.strides)
        sizes = (self.sizes[0] + stores * self.overhang, *self.sizes[1:])
        inside = np.ones(len(offsets), bool)
        for place, start, side, size in zip(places, corner, self.box, sizes, strict=True):
            if start < 0 or start + side > size:
                inside &= (place >= -start) & (place < size - start)
        return offsets + sum(map(operator.mul, corner, strides)), inside

    def shared_chunks(self, start: int) -> np.ndarray:
        """The address of each 16 bytes of the box. A swizzled row is padded to the whole width."""
        return start // _LONGEST_PATTERN * _LONGEST_PATTERN + _chunks(
            self, start % _LONGEST_PATTERN
        )


@lru_cache(maxsize=64)
def _pieces(layout: TensorLayout, piece_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each piece lies from the box's corner: by dimension in elements, and in bytes."""
    item = layout.dtype.itemsize
    places = np.indices(layout.box[::-1])[::-1, ..., :: piece_bytes // item]
    places = places.reshape(len(layout.box), -1)
    return places, (item, *layout.strides) @ places


@lru_cache(maxsize=64)
def _chunks(layout: TensorLayout, start: int) -> np.ndarray:
    rows = np.arange(math.prod(layout.box[1:]))[:, None] * (layout.swizzle or layout.row_bytes)
    return swizzled(start + rows + np.arange(0, layout.row_bytes, CHUNK), layout.swizzle).ravel()
