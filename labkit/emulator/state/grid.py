"""A launch's blocks. A few are resident at a time, each in a slot, as on a GPU's SMs."""

import math
from dataclasses import dataclass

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


@dataclass(slots=True)
class Cursor:
    """Where a launch is."""

    step: int = 0  # how many instructions it has begun, each for any number of threads
    pc: int = 0  # the position of the latest in the program


class Grid:
    def __init__(self, job: Job, program: Program) -> None:
        self.shape, self.block_shape = job.grid, job.block
        self.blocks, self.block_threads = math.prod(job.grid), math.prod(job.block)
        self.stride = align_up(self.block_threads, WARP)  # the threads of a slot
        frame_bytes = program.routines[program.kernel].frame_bytes
        threads = min(RESIDENT_THREADS, RESIDENT_LOCAL_BYTES // (frame_bytes + 1))
        most = RESIDENT_BLOCKS_WITH_TMEM if program.uses_tmem else RESIDENT_BLOCKS
        self.slots = min(self.blocks, most, max(1, threads // self.stride))
        self.size = self.slots * self.stride
        self.started = 0  # blocks so far
        self.block_numbers = np.zeros(self.slots, np.int64)  # by slot: the linear index
        self.live_threads = np.zeros(self.slots, np.int64)  # by slot: a count
        self.live_lanes = np.zeros(self.size // WARP, np.int64)  # by warp: a mask

    def threads_in(self, slots: np.ndarray) -> Threads:
        ids = slots[:, None] * self.stride + np.arange(self.block_threads)
        return Threads(ids.ravel(), self.stride)

    def is_live(self, thread: int) -> bool:
        return bool(self.live_lanes[thread // WARP] >> thread % WARP & 1)

    def fill_free_slots(self) -> np.ndarray:
        """Give them the grid's next blocks, and return those that got one."""
        slots = np.flatnonzero(self.live_threads == 0)[: self.blocks - self.started]
        self.block_numbers[slots] = self.started + np.arange(len(slots))
        self.started += len(slots)
        self.live_threads[slots] = self.block_threads
        lanes = np.minimum(self.block_threads - np.arange(0, self.stride, WARP), WARP)
        self.live_lanes.reshape(self.slots, -1)[slots] = (1 << lanes) - 1
        return slots

    def remove(self, threads: Threads) -> np.ndarray:
        """These threads exit. Returns the slots that this leaves empty."""
        self.live_lanes &= ~lane_masks(threads.warps, threads.lanes, len(self.live_lanes))
        leaving = np.bincount(threads.slots, minlength=self.slots)
        self.live_threads -= leaving
        return np.flatnonzero((leaving > 0) & (self.live_threads == 0))
