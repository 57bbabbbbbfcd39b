"""What one instruction's requests cost, for all the warps that run it together."""

from dataclasses import dataclass

import numpy as np

from labkit.hardware import banks
from labkit.hardware.banks import SECTOR_BYTES
from labkit.hardware.targets import WARP
from labkit.profiling.caches import LINE_BYTES, WORD_BYTES, bytes_in, merged, sectors_of

_LINE_BITS = 32  # of a line's number within one array


@dataclass(frozen=True)
class Lines:
    """The lines of the cache that some warps or blocks touch, each with a mask of its words."""

    owners: np.ndarray
    numbers: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, owners: np.ndarray, addresses: np.ndarray, size: int) -> "Lines":
        words = (1 << max(size // WORD_BYTES, 1)) - 1 << addresses % LINE_BYTES // WORD_BYTES
        keys, words = merged(
            owners << _LINE_BITS | addresses // LINE_BYTES, words.astype(np.uint32)
        )
        return cls(keys >> _LINE_BITS, keys % 2**_LINE_BITS, words)


@dataclass(frozen=True)
class GlobalRequests:
    count: int
    lines: int
    sectors: int
    ideal_sectors: int
    passes: int
    by_slot: Lines  # a slot is the place of one resident block

    @classmethod
    def of(
        cls, ids: np.ndarray, slots: np.ndarray, addresses: np.ndarray, size: int
    ) -> "GlobalRequests":
        warps = ids // WARP
        lines = Lines.of(warps, addresses, size)
        distinct = np.bincount(_distinct(warps, addresses)[0])
        ideal = -(-distinct * size // SECTOR_BYTES)
        # A pass looks up one line, and moves at most 128 bytes of the threads' registers.
        by_data = -(-np.bincount(warps) * max(size, WORD_BYTES) // LINE_BYTES)
        passes = np.maximum(np.bincount(lines.owners), np.minimum(by_data, distinct))
        return cls(
            count=int(np.count_nonzero(distinct)),
            lines=len(lines.words),
            sectors=bytes_in(sectors_of(lines.words)) // SECTOR_BYTES,
            ideal_sectors=int(ideal.sum()),
            passes=int(passes.sum()),
            by_slot=Lines.of(slots, addresses, size),
        )


def shared_requests(
    ids: np.ndarray, addresses: np.ndarray, size: int, pairs_up: bool
) -> tuple[int, int, int]:
    """The requests, their bank conflicts, and their passes with those included."""
    conflicts = banks.bank_conflicts(ids, addresses, size, pairs_up)
    return warps_in(ids), conflicts, conflicts + banks.fewest_passes(ids, addresses, size, pairs_up)


def local(ids: np.ndarray, addresses: np.ndarray, size: int) -> tuple[int, int]:
    """The lines and the sectors. A line holds the same word of each thread of a warp."""
    words, count = addresses // WORD_BYTES, max(size // WORD_BYTES, 1)
    lines, sectors = (_distinct(ids // threads, words)[0] for threads in (WARP, WARP // 4))
    return count * len(lines), count * len(sectors)


def warps_in(ids: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(ids // WARP)))


def collisions(ids: np.ndarray, addresses: np.ndarray) -> int:
    """The threads that have the address of an earlier thread of their warp."""
    return len(ids) - len(_distinct(ids // WARP, addresses)[0])


def longest_queues(ids: np.ndarray, places: np.ndarray) -> int:
    """The most threads that want one place, summed over the warps."""
    warps, _, threads = _distinct(ids // WARP, places)
    longest = np.zeros(warps[-1] + 1, np.int64)
    np.maximum.at(longest, warps, threads)
    return int(longest.sum())


def turns_by_sector(ids: np.ndarray, addresses: np.ndarray) -> tuple[np.ndarray, ...]:
    """For atomics: each warp, each sector that it uses, and its most threads at one word there."""
    warps, places, threads = _distinct(ids // WARP, addresses)
    sectors = places // SECTOR_BYTES
    starts = np.flatnonzero(np.diff(warps, prepend=-1) | np.diff(sectors, prepend=-1))
    return warps[starts], sectors[starts], np.maximum.reduceat(threads, starts)


def _distinct(warps: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct pair, in order, and how many threads have it."""
    keys, threads = np.unique(warps << 40 | places, return_counts=True)
    return keys >> 40, keys % 2**40, threads
