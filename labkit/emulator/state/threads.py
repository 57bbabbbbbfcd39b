"""A set of threads that stand at one instruction.

Threads are numbered across the resident blocks, and each block is padded to whole warps. So
`id // 32` is a warp, `id % 32` is a thread's place in it, and `id // stride` is a block's slot.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from labkit.hardware.targets import MAX_THREADS, WARP

_FEW_RUNS = 64


class Threads:
    def __init__(self, ids: np.ndarray, stride: int) -> None:
        self.ids, self.stride = ids, stride  # the ids ascend
        self.count = count = len(ids)
        self.first: int = ids.item(0) if count else -1
        # Threads with no gaps between them index a register by a slice, which copies nothing.
        gapless = count and ids.item(-1) - self.first + 1 == count
        self.index = slice(self.first, self.first + count) if gapless else ids

    def __bool__(self) -> bool:
        return self.count > 0

    def __or__(self, other: Threads) -> Threads:
        """For two sets that have no thread in common."""
        first, count = min(self.first, other.first), self.count + other.count
        if self and other and max(self.ids.item(-1), other.ids.item(-1)) - first == count - 1:
            return _consecutive(first, count, self.stride)
        return Threads(np.sort(np.concatenate([self.ids, other.ids]), kind="stable"), self.stride)

    def __getitem__(self, rows: slice | np.ndarray) -> Threads:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            ids = self.ids.compress(rows)  # to index by an irregular mask is several times as slow
        else:
            ids = self.ids[rows]
        if len(ids) and ids.item(-1) - ids.item(0) == len(ids) - 1:
            return _consecutive(ids.item(0), len(ids), self.stride)
        return Threads(ids, self.stride)

    def where(self, mask: np.ndarray) -> Threads:
        return self if np.count_nonzero(mask) == self.count else self[mask]

    @cached_property
    def lanes(self) -> np.ndarray:
        return self.ids & (WARP - 1)

    @cached_property
    def warps(self) -> np.ndarray:
        return self.ids >> 5

    @cached_property
    def warp_count(self) -> int:
        return 1 + int(np.count_nonzero(self.warps[1:] != self.warps[:-1]))

    @cached_property
    def slots(self) -> np.ndarray:
        return self.ids // self.stride

    @cached_property
    def in_each_slot(self) -> dict[int, int]:
        """How many of them each slot has, for the slots that have any."""
        slots = range(self.slot, self.ids.item(-1) // self.stride + 1)
        ends = self.ids.searchsorted(np.arange(slots.start, slots.stop + 1) * self.stride)
        counts = (ends[1:] - ends[:-1]).tolist()
        return {slot: count for slot, count in zip(slots, counts, strict=True) if count}

    @cached_property
    def in_block(self) -> np.ndarray:
        """Each thread's linear index in its block."""
        return self.ids - self.slots * self.stride

    @cached_property
    def bits(self) -> int:
        """A bit for each thread."""
        if isinstance(self.index, slice):
            return (1 << self.count) - 1 << self.first
        return int.from_bytes(np.packbits(np.bincount(self.ids), bitorder="little"), "little")

    def among(self, bits: int) -> Threads:
        size = max(bits.bit_length(), self.bits.bit_length()) // 8 + 1
        packed = np.frombuffer(bits.to_bytes(size, "little"), np.uint8)
        return self.where(np.unpackbits(packed, bitorder="little").view(bool)[self.index])

    @property
    def slot(self) -> int:
        """The slot of the first thread's block."""
        return self.first // self.stride

    @property
    def warp_in_block(self) -> int:
        """The warp of the first thread."""
        return self.first % self.stride // WARP

    def split(self, keys: np.ndarray) -> Iterator[tuple[slice, Threads]]:
        """Each run of equal keys, such as `self.warps`: its rows, and its threads."""
        for rows in runs(keys):
            yield rows, self if rows.stop - rows.start == self.count else self[rows]

    def in_groups(self, width: int) -> Iterator[tuple[slice, Threads]]:
        """As `split`, where each `width` threads in turn are known to be neighbours."""
        for row, first in enumerate(self.ids[::width].tolist()):
            yield slice(row * width, (row + 1) * width), _consecutive(first, width, self.stride)


def _made(first: int, count: int, stride: int) -> Threads:
    return Threads(np.arange(first, first + count), stride)


# The same few sets come up again and again, and so keep what they have worked out.
_small_set, _large_set = lru_cache(1024)(_made), lru_cache(8)(_made)


def _consecutive(first: int, count: int, stride: int) -> Threads:
    return (_small_set if count <= MAX_THREADS else _large_set)(first, count, stride)


def runs(keys: np.ndarray) -> list[slice]:
    """The rows of each run of equal keys."""
    edges = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist(), len(keys)]
    return [slice(start, end) for start, end in pairwise(edges)]


def lane_masks(groups: np.ndarray, lanes: np.ndarray, size: int = 0) -> np.ndarray:
    """For each group, a bit for each lane that it has."""
    return np.bincount(groups, weights=1 << lanes, minlength=size).astype(np.int64)


def rows_by_value(values: np.ndarray) -> list[slice] | list[np.ndarray]:
    """For each distinct value, from the lowest up, the rows that have it."""
    if len(values) == 1 or values[1:].tobytes() == values[:-1].tobytes():  # the quickest test
        return [slice(None)]
    edges = (values[1:] != values[:-1]).nonzero()[0]
    if len(edges) < _FEW_RUNS:  # often each value has one run, and slices are quicker
        starts = [0, *[edge + 1 for edge in edges.tolist()], len(values)]
        by_value = {values.item(start): slice(start, end) for start, end in pairwise(starts)}
        if len(by_value) > len(edges):
            return [by_value[value] for value in sorted(by_value)]
    order = values.argsort(kind="stable")
    return [order[rows] for rows in runs(values[order])]


def whole_warps(ids: np.ndarray) -> bool:
    """For ascending threads, which fill a warp if every 32 of them begin and end in one."""
    if len(ids) % WARP:
        return False
    if len(ids) and ids.item(-1) - ids.item(0) == len(ids) - 1:
        return bool(ids.item(0) % WARP == 0)
    return not np.count_nonzero((ids[::WARP] ^ ids[WARP - 1 :: WARP]) >= WARP)
