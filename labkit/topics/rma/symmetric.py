"""An array that lies at the same offset in every PE's heap, and strided views of it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from labkit.core.options import whole_number
from labkit.results import Run


class Owner(Protocol):
    """What an array and a transfer need of the `Heap` that holds it."""

    @property
    def world(self) -> Any: ...

    @property
    def launch(self) -> Callable[..., Run]: ...

    def check(self, array: Symmetric | None = None, *pes: int) -> None: ...

    def using(self, array: Symmetric | None = None, *pes: int) -> AbstractContextManager[Any]: ...


@dataclass(eq=False)
class Allocation:
    offset: int  # in bytes, like the size
    size: int


def checked_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(whole_number("a shape's size", size) for size in sizes)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False, repr=False)
class Symmetric:
    """It slices and transposes as a NumPy array does. As a kernel's argument, it is a pointer."""

    heap: Owner
    allocation: Allocation
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, like `first`
    first: int = 0  # from the allocation's start

    def __repr__(self) -> str:
        return f"<symmetric {self.dtype} {self.shape}, strides {self.strides}, in {self.heap}>"

    @property
    def offset(self) -> int:
        """Of the first element, in bytes from the start of a heap."""
        return self.allocation.offset + self.first * self.dtype.itemsize

    @property
    def reach(self) -> tuple[int, int]:
        """The half-open range of elements that it spans, counted from the first."""
        if 0 in self.shape:
            return 0, 0
        ends = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + 1

    @property
    def T(self) -> Symmetric:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def strided(self, shape: Any, strides: Any, first: int = 0) -> Symmetric:
        """A view with any strides, from `first` elements past this one's first."""
        shape, strides = checked_shape(shape), tuple(np.ravel(strides).tolist())
        if len(shape) != len(strides) or not all(isinstance(each, int) for each in strides):
            raise ValueError(f"a shape of {shape} needs {len(shape)} whole strides, not {strides}")
        view = replace(
            self, shape=shape, strides=strides, first=self.first + whole_number("first", first)
        )
        low, high = (view.first + end for end in view.reach)
        held = self.allocation.size // self.dtype.itemsize
        if low < 0 or high > held:
            raise ValueError(
                f"that view spans elements {low} to {high - 1}, outside the {held} that were "
                "allocated on the heap"
            )
        return view

    def __getitem__(self, key: Any) -> Symmetric:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(self.shape):
            raise IndexError(f"{len(keys)} indices are too many for the shape {self.shape}")
        keys += (slice(None),) * (len(self.shape) - len(keys))
        first, shape, strides = self.first, [], []
        for index, size, stride in zip(keys, self.shape, self.strides, strict=True):
            if isinstance(index, slice):
                chosen = range(size)[index]
                first += stride * chosen.start if chosen else 0
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
            elif isinstance(index, numbers.Integral):
                if not -size <= int(index) < size:
                    raise IndexError(f"index {index} is outside a size of {size}")
                first += stride * (int(index) % size)
            else:
                raise TypeError(f"a symmetric array takes integers and slices, not {index!r}")
        return replace(self, shape=tuple(shape), strides=tuple(strides), first=first)

    def read(self, pe: int) -> np.ndarray:
        """A copy of what that PE holds."""
        return self._fetch(pe)[1].copy()

    def write(self, pe: int, values: Any) -> None:
        """Set that PE's copy, broadcasting as NumPy does. The gaps keep what they had."""
        span, view = self._fetch(pe)
        np.copyto(view, values)
        with self.heap.using(self, pe) as pes:
            pes.write(pe, self.offset + self.reach[0] * self.dtype.itemsize, span)

    def _fetch(self, pe: int) -> tuple[np.ndarray, np.ndarray]:
        """All the bytes that it spans, and its own elements among them."""
        size, (low, high) = self.dtype.itemsize, self.reach
        with self.heap.using(self, pe) as pes:
            span = pes.read(pe, self.offset + low * size, (high - low) * size)
        strides = [stride * size for stride in self.strides]
        return span, np.ndarray(self.shape, self.dtype, span, -low * size, strides)
