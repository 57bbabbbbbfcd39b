"""An array that a library's operator uses: elements at even strides, in an allocation or not."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from labkit.device import transfers
from labkit.device.memory import Allocation, Memory
from labkit.emulator import WRITES, Touches, still_marked
from labkit.support import pages

_NO_BYTES = np.empty(0, np.uint8)
_FROM_THE_START = np.zeros(1, np.int64)


@dataclass(eq=False, slots=True)
class Operand:
    address: int  # of its first element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    reads: bool = True
    writes: bool = False
    is_on_host: bool = False
    owner: object = None  # which keeps pageable memory alive
    # `locate` sets the rest. The data are the bytes from its lowest address to its highest.
    allocation: Allocation | None = None
    data: np.ndarray = field(default_factory=lambda: _NO_BYTES)
    _first: int = 0  # where its first element is in the data
    # The runs of bytes that are used: where each starts in the data, and their one length.
    _runs: tuple[np.ndarray, int] | None = None

    def locate(self, memory: Memory) -> Self:
        """Raises Misuse if it is not within a live allocation, or within pageable memory."""
        if 0 in self.shape:
            return self
        self._first, self._runs, size = 0, None, self.dtype.itemsize
        for count, stride in zip(self.shape, self.strides, strict=True):
            size += (count - 1) * abs(stride)
            if stride < 0:
                self._first -= (count - 1) * stride
        place = transfers.Place(self.address - self._first, must_be_allocated=not self.is_on_host)
        verb = "writes" if self.writes else "reads"
        self.allocation = transfers.checked(memory, place, (size, 1, 1), verb)
        if self.allocation and self.allocation.placement != "registered":
            self.data = self.allocation.region.data[self._offset : self._offset + size]
        else:
            memory.host.will_use(place.address)
            self.data = pages.array_at(place.address, size, self.owner)
        return self

    @property
    def array(self) -> np.ndarray:
        if not len(self.data):
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, self.data, self._first, self.strides)

    def select(self, indices: Mapping[int, np.ndarray]) -> None:
        """Only these places are used along these axes. The indices broadcast together."""
        if not len(self.data):
            return
        starts = np.zeros((), np.int64)
        for axis, index in indices.items():
            starts = starts + index.astype(np.int64) % self.shape[axis] * self.strides[axis]
        whole = (axis for axis in range(len(self.shape)) if axis not in indices)
        self._runs = self._runs_along(whole, np.unique(starts))

    def touches(self) -> list[Touches]:
        starts, length = self._used_runs()
        if not (self.allocation and len(starts)):
            return []
        region, mode = self.allocation.region, WRITES if self.writes else 0
        return [Touches.of_rows(region.name, region.base, starts + self._offset, length, mode)]

    def doubts(self) -> np.ndarray | None:
        """For each element, the greatest of its bytes' doubts. None if all that are used have 0."""
        if (doubts := self._doubts_of_data()) is None or not self._rows(doubts).any():
            return None
        bytes_of_elements = self._bytes_of_elements(doubts)
        return np.maximum.reduce([bytes_of_elements[..., n] for n in range(self.dtype.itemsize)])

    def set_doubts(self, doubts: np.ndarray | None) -> None:
        """Of the elements that are used, in device memory."""
        if not self.allocation or self.is_on_host:
            return
        region, (starts, length) = self.allocation.region, self._used_runs()
        if doubts is None and (region.doubts is None or length == self.allocation.size):
            region.doubts = None if len(starts) else region.doubts
            return
        if region.doubts is None:
            region.doubts = np.zeros(self.allocation.size, np.uint8)
        own = region.doubts[self._offset : self._offset + len(self.data)]
        if doubts is None:
            sliding_window_view(own, length, writeable=True)[starts] = 0
        else:
            given = np.zeros_like(own)
            self._bytes_of_elements(given)[...] = np.asarray(doubts)[..., None]
            sliding_window_view(own, length, writeable=True)[starts] = self._rows(given)
        if not (region.doubts[-1] or region.doubts.view(bool).any()):
            region.doubts = None  # which spares later work the search

    def describe(self, is_chosen: np.ndarray) -> str:
        """The place of the first element that this mask chooses."""
        assert self.allocation
        index = np.unravel_index(is_chosen.argmax(), self.shape)
        return self.allocation.describe(self.address + int(np.dot(index, self.strides)))

    @property
    def _offset(self) -> int:
        assert self.allocation
        return self.address - self._first - self.allocation.region.base

    def _doubts_of_data(self) -> np.ndarray | None:
        if not self.allocation:
            return None
        if self.allocation.placement != "device":
            marker, start = self.allocation.region.marker, self.address - self._first
            return still_marked(self.data, start, marker) if marker else None
        doubts = self.allocation.region.doubts
        return None if doubts is None else doubts[self._offset : self._offset + len(self.data)]

    def _bytes_of_elements(self, like_data: np.ndarray) -> np.ndarray:
        shape, strides = (*self.shape, self.dtype.itemsize), (*self.strides, 1)
        return np.ndarray(shape, np.uint8, like_data, self._first, strides)

    def _rows(self, like_data: np.ndarray) -> np.ndarray:
        starts, length = self._used_runs()
        if len(starts) and length == len(like_data):
            return like_data
        return sliding_window_view(like_data, length)[starts]

    def _used_runs(self) -> tuple[np.ndarray, int]:
        if self._runs is None:
            self._runs = self._runs_along(range(len(self.shape)), _FROM_THE_START)
        return self._runs

    def _runs_along(self, axes: Iterable[int], starts: np.ndarray) -> tuple[np.ndarray, int]:
        """All the places along these axes, from each start, which counts from the first element."""
        length, lowest, has_gaps = self.dtype.itemsize, self._first, False
        for step, axis in sorted([(abs(self.strides[axis]), axis) for axis in axes]):
            count = self.shape[axis]
            if self.strides[axis] < 0:
                lowest -= (count - 1) * step
            if step <= length or count == 1:
                length += (count - 1) * step
            else:
                starts, has_gaps = np.add.outer(np.arange(count) * step, starts).ravel(), True
        if has_gaps:
            starts = np.sort(starts, kind="stable")  # which is quick if they are in order
        return (starts + lowest if lowest else starts), length
