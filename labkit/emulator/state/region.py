"""A stretch of memory with one name: an array, a variable, or every block's shared memory."""

import math
import mmap
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

# What fresh memory holds: a NaN in every float format, and a wild index as an integer.
POISON = 0xFFF7FFF7
NEVER_WRITTEN = 1  # among a region's `doubts`
WORD = 4  # the bytes of a marker
# To clear this much costs less than to map it, or than to run one more thread.
_CHEAP_BYTES, _CHEAP_BYTES_OF_A_THREAD = 2**17, 2**10
_MOST_CLEARED_BYTES = 2**30
_UNRESERVED = mmap.MAP_PRIVATE | 0x4000  # MAP_NORESERVE, since it may be larger than all of memory


@dataclass(eq=False)
class Region:
    name: str
    space: str
    base: int
    data: np.ndarray  # bytes
    writable: bool = True
    pitch: int = 0  # where each block or thread has a copy, the bytes from one to the next
    # For each byte: 0 if its value is defined, NEVER_WRITTEN, or a key of `DeviceMemory.doubts`.
    doubts: np.ndarray | None = None
    # The host's stores cannot be seen. In memory that it shares, unwritten words hold this value.
    marker: int | None = None
    # Whether NEVER_WRITTEN was inferred from a word's value, which one byte can match by chance.
    doubts_need_whole_words: bool = False
    is_heap: bool = False  # it holds many allocations, with gaps between them
    is_mapped: bool = False  # host code can use `data` while a launch runs
    _views: dict[tuple[int, np.dtype], np.ndarray] = field(default_factory=dict)

    def move_to(self, data: np.ndarray) -> None:
        self.data, self._views = data, {}

    def pieces(self, size: int, dtype: np.dtype) -> np.ndarray:
        """A row of elements for each aligned `size` bytes: byte n is in row n // size."""
        if (view := self._views.get((size, dtype))) is None:
            aligned = self.data[-self.base % size :]
            whole = aligned[: len(aligned) // size * size]
            view = self._views[size, dtype] = whole.reshape(-1, size).view(dtype)
        return view

    def ensure_doubts(self) -> np.ndarray:
        if self.doubts is None:
            self.doubts = zeros(self.data.shape, np.uint8, threads=0)
        return self.doubts

    def drop_empty_doubts(self) -> None:
        """Once every byte is defined, launches are spared the work of following them."""
        if self.doubts is not None and not self.doubts.max(initial=0):
            self.doubts = None
        if self.marker is not None and self.marker not in self.pieces(WORD, np.dtype(np.uint32)):
            self.marker = None


def unwritten(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `data` and the `doubts` of fresh memory."""
    data = np.full(size // 4 + 1, POISON, np.uint32).view(np.uint8)[:size]
    return data, np.full(size, NEVER_WRITTEN, np.uint8)


def still_marked(data: np.ndarray, address: int, marker: int) -> np.ndarray | None:
    """The `doubts` of the bytes at this address, if they have any."""
    start = -address % WORD
    end = start + max(len(data) - start, 0) // WORD * WORD
    is_marked = data[start:end].view(np.uint32) == marker
    if not is_marked.any():
        return None
    doubts = np.zeros(len(data), np.uint8)
    doubts[start:end] = np.repeat(is_marked, WORD) * np.uint8(NEVER_WRITTEN)
    return doubts


def zeros(shape: tuple[int, ...], dtype: DTypeLike, threads: int) -> np.ndarray:
    """For a table as large as a region, of which a launch of that many threads uses a part.

    `np.zeros` clears the whole of it, or 2 MiB at a time. That pays only if much of it is used.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= min(_CHEAP_BYTES + _CHEAP_BYTES_OF_A_THREAD * threads, _MOST_CLEARED_BYTES):
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, _UNRESERVED))
