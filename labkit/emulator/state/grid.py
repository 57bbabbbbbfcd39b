"""A launch's blocks. A few are resident at a time, each in a slot, as on a GPU's SMs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.emulator.state.program import Program
from labkit.emulator.state.threads import Threads, lane_masks
from labkit.hardware.targets import WARP, align_up
from labkit.job import Job

# Enough threads for NumPy to outweigh Python, and few enough that memory stays bounded.
RESIDENT_THREADS = 8192
RESIDENT_BLOCKS = 256
RESIDENT_BLOCKS_WITH_TMEM = 32
RESIDENT_LOCAL_BYTES = 2**27
# A huge grid gets this many times the threads, if its result cannot depend on which run together.
_WIDENING, _HUGE_GRID = 4, 2**20


@dataclass(slots=True)
class Cursor:
    """Where a launch is."""

    step: int = 0  # how many instructions it has begun, each for any number of threads
    pc: int = 0  # the position of the latest in the program


class Grid:
    """A cluster's blocks take neighbouring slots, in the order of their ranks.

    With no cluster in the launch, each block is a cluster of one.
    """

    def __init__(self, job: Job, program: Program) -> None:
        self.shape, self.block_shape = job.blocks, job.block
        self.cluster_shape = job.cluster or (1, 1, 1)
        self.blocks, self.block_threads = math.prod(self.shape), math.prod(job.block)
        self.cluster_size = math.prod(self.cluster_shape)
        self.stride = align_up(self.block_threads, WARP)  # the threads of a slot
        self.unstarted = range(self.blocks // self.cluster_size)  # clusters
        is_huge = self.blocks * self.block_threads >= _HUGE_GRID and not job.is_sampled
        is_plain = not (job.cluster or job.cooperative)
        self.widening = _WIDENING if is_huge and is_plain and program.is_simple else 1
        self._chosen: np.ndarray | None = None  # the clusters that run, if not all do
        self.slots = self.cluster_size * self._resident_clusters(job, program)
        self.size = self.slots * self.stride
        self.serials = np.zeros(self.slots, np.int64)  # by slot: counted a cluster at a time
        self.block_numbers = np.zeros(self.slots, np.int64)  # by slot: the linear index
        self.live_threads = np.zeros(self.slots, np.int64)  # by slot: a count
        self.live_lanes = np.zeros(self.size // WARP, np.int64)  # by warp: a mask
        lanes = np.minimum(self.block_threads - np.arange(0, self.stride, WARP), WARP)
        self._lanes_of_block = (1 << lanes) - 1
        self._everyone = self._threads_in(np.arange(self.slots))

    def _resident_clusters(self, job: Job, program: Program) -> int:
        clusters = len(self.unstarted)
        if job.cooperative:
            return clusters
        frame_bytes = program.routines[program.kernel].frame_bytes
        threads = min(RESIDENT_THREADS, RESIDENT_LOCAL_BYTES // (frame_bytes + 1))
        threads *= self.widening
        most = RESIDENT_BLOCKS_WITH_TMEM if program.uses_tmem else RESIDENT_BLOCKS
        if program.steals_work:  # hold some back, or there would be none to steal
            clusters = -(-clusters // 3)
        return max(1, min(clusters, min(most, threads // self.stride) // self.cluster_size))

    def run_only(self, clusters: np.ndarray) -> None:
        self._chosen, self.unstarted = clusters, range(len(clusters))
        self.blocks = len(clusters) * self.cluster_size

    @property
    def started(self) -> int:
        """How many blocks have started, or have been cancelled."""
        return self.blocks - len(self.unstarted) * self.cluster_size

    def first_slot(self, slots: Any) -> Any:
        """Of the clusters that these slots are in."""
        return slots - slots % self.cluster_size

    def block_number(self, serials: Any) -> Any:
        """The linear index in the grid of each block."""
        if self.cluster_size == 1 and self._chosen is None:
            return serials
        clusters, ranks = divmod(serials, self.cluster_size)
        if self._chosen is not None:
            clusters = self._chosen[clusters]
        number, step = 0, 1
        for size, side in zip(self.shape, self.cluster_shape, strict=True):
            clusters, cluster = divmod(clusters, size // side)
            ranks, within = divmod(ranks, side)
            number, step = number + (cluster * side + within) * step, step * size
        return number

    def cancel_cluster(self, last: bool) -> int | None:
        """One that has not started never will. Returns the number of its first block."""
        if not (left := self.unstarted):
            return None
        cluster, self.unstarted = (left[-1], left[:-1]) if last else (left[0], left[1:])
        return int(self.block_number(cluster * self.cluster_size))

    def threads_in(self, slots: np.ndarray) -> Threads:
        """Most waves of blocks fill every slot, and can share what `Threads` has worked out."""
        return self._everyone if len(slots) == self.slots else self._threads_in(slots)

    def _threads_in(self, slots: np.ndarray) -> Threads:
        ids = slots[:, None] * self.stride + np.arange(self.block_threads)
        return Threads(ids.ravel(), self.stride)

    def cluster_of(self, slot: int) -> Threads:
        """All the threads of that slot's cluster, even those that have exited."""
        return self.threads_in(self.first_slot(slot) + np.arange(self.cluster_size))

    def is_live(self, threads: Any) -> Any:
        return self.live_lanes[threads // WARP] >> threads % WARP & 1 == 1

    def live_counts(self, slot: int) -> np.ndarray:
        """How many threads of each of that block's warps have not exited."""
        return np.bitwise_count(self.live_lanes.reshape(self.slots, -1)[slot])

    def fill_free_slots(self) -> np.ndarray:
        """Give them the grid's next clusters, and return those that got a block."""
        size = self.cluster_size
        is_free = self.live_threads == 0
        if size > 1:
            is_free = is_free.reshape(-1, size).all(axis=1).repeat(size)
        slots, first = (
            is_free.nonzero()[0][: len(self.unstarted) * size],
            self.unstarted.start * size,
        )
        self.serials[slots] = serials = np.arange(first, first + len(slots))
        self.block_numbers[slots] = self.block_number(serials)
        self.unstarted = self.unstarted[len(slots) // size :]
        self.live_threads[slots] = self.block_threads
        self.live_lanes.reshape(self.slots, -1)[slots] = self._lanes_of_block
        return slots

    def remove(self, threads: Threads) -> np.ndarray:
        """These threads exit. Returns the slots that this leaves empty."""
        if threads is self._everyone or threads.count == self.live_threads.sum():
            slots = self.live_threads.nonzero()[0]
            self.live_lanes[:] = self.live_threads[:] = 0
            return slots
        self.live_lanes &= ~lane_masks(threads.warps, threads.lanes, len(self.live_lanes))
        leaving = np.bincount(threads.slots, minlength=self.slots)
        self.live_threads -= leaving
        return np.flatnonzero((leaving > 0) & (self.live_threads == 0))


def blocks_in_clusters_of(blocks: Sequence[int], job: Job) -> set[int]:
    """By their linear indices in the grid."""
    sizes, sides = job.blocks[::-1], np.array(job.cluster or (1, 1, 1))[::-1]
    inside = [each for each in blocks if 0 <= each < math.prod(sizes)]
    corners = [np.unravel_index(each, sizes) // sides * sides for each in inside]
    places = (corner + offset for corner in corners for offset in np.ndindex(*sides))
    return {int(np.ravel_multi_index(tuple(each), sizes)) for each in places}
