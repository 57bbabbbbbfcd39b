"""A stretch of memory with one name: an array, a variable, or every block's shared memory."""

from dataclasses import dataclass, field

import numpy as np

# What fresh memory holds: a NaN in every float format, and a wild index as an integer.
POISON = 0xFFF7FFF7
NEVER_WRITTEN = 1  # among a region's `doubts`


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


def unwritten(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `data` and the `doubts` of fresh memory."""
    data = np.full(size // 4 + 1, POISON, np.uint32).view(np.uint8)[:size]
    return data, np.full(size, NEVER_WRITTEN, np.uint8)
