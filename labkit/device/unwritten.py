"""Finding host code that reads managed memory which nothing has written.

The guard protects the pages that still hold a marker. Each fault is slow, so an allocation is given
up once the host has written to it, or once it has been looked through a few times.
"""

import mmap

import numpy as np

from labkit.device.memory import Allocation
from labkit.device.work import Where
from labkit.emulator import WORD
from labkit.results import Finding

_MOST_ALLOCATIONS, _MOST_LOOKS = 64, 16
_FIX = "initialize it, or check that the kernel ran and that its grid covers it all"


class UnwrittenPages:
    def __init__(self) -> None:
        self.pages: dict[Allocation, np.ndarray] = {}  # whether each may have an unwritten word
        self.changed: set[Allocation] = set()  # by work, since they were last looked through
        self._looks_left: dict[Allocation, int] = {}

    def add(self, allocation: Allocation) -> None:
        if allocation.region.marker and len(self.pages) < _MOST_ALLOCATIONS:
            self.pages[allocation] = np.ones(-(-allocation.size // mmap.PAGESIZE), bool)
            self._looks_left[allocation] = _MOST_LOOKS

    def forget(self, allocation: Allocation) -> None:
        self.pages.pop(allocation, None)
        self._looks_left.pop(allocation, None)

    def look_through(self, allocation: Allocation) -> None:
        self.changed.discard(allocation)
        if allocation not in self.pages:
            return
        self._looks_left[allocation] -= 1
        is_marked = _marked_words(allocation, 0, allocation.size)
        if not (is_marked.any() and self._looks_left[allocation]):
            return self.forget(allocation)
        firsts = np.arange(0, len(is_marked), mmap.PAGESIZE // WORD)
        self.pages[allocation][: len(firsts)] = np.logical_or.reduceat(is_marked, firsts)

    def judge(self, allocation: Allocation, offset: int, size: int, where: Where) -> list[Finding]:
        """The host is about to read these bytes."""
        if allocation not in self.pages:
            return []
        is_marked = _marked_words(allocation, offset, offset + size)
        if not is_marked.any():
            self.look_through(allocation)
            return []
        self.forget(allocation)
        first = allocation.region.base + (offset // WORD + int(is_marked.argmax())) * WORD
        message = f"host code reads {allocation.describe(first)}, which was never written"
        sites = (*where("reads it"), *allocation.made)
        return [Finding("uninitialized", "warning", message, sites, _FIX)]

    def marked_addresses(self, allocation: Allocation, page: int) -> np.ndarray:
        if allocation not in self.pages:
            return np.empty(0, np.int64)
        offset = page - allocation.region.base
        words = np.flatnonzero(_marked_words(allocation, offset, offset + mmap.PAGESIZE))
        return page + WORD * words


def _marked_words(allocation: Allocation, start: int, end: int) -> np.ndarray:
    region = allocation.region
    words = region.data[: len(region.data) // WORD * WORD].view(np.uint32)
    is_marked: np.ndarray = words[start // WORD : -(-end // WORD)] == region.marker
    return is_marked
