"""A shared address also says which block of the cluster it is in: `rank << 24 | offset`.

The ISA calls these bits opaque, but kernels rely on them, so they are the hardware's own.
"""

from typing import Any

import numpy as np

from labkit.emulator.state.device import SHARED_BASE
from labkit.emulator.state.grid import Grid
from labkit.emulator.state.report import Report
from labkit.emulator.state.threads import Threads
from labkit.support.words import counted

RANK_SHIFT = 24
RANK_BITS = 0xFF << RANK_SHIFT
_UNDERRUN = 1 << RANK_SHIFT - 1  # only a negative index gives an offset with this bit


class Ranks:
    def __init__(self, grid: Grid, report: Report) -> None:
        self._grid, self._report = grid, report

    def own_bits(self, threads: Threads) -> np.ndarray:
        """What the addresses of the threads' own variables carry."""
        return threads.slots % self._grid.cluster_size << RANK_SHIFT

    def split(
        self, threads: Threads, space: str, addresses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slot that each address leads to, and the address without its rank."""
        has_rank = addresses & _UNDERRUN == 0
        if not space:
            has_rank &= addresses - SHARED_BASE >> 32 == 0
        own = threads.slots % self._grid.cluster_size
        ranks = np.where(has_rank, addresses >> RANK_SHIFT & 0xFF, own)
        if np.count_nonzero(foreign := ranks != own):
            self._check(threads, ranks, row=int(ranks.argmax()))
            if space == "shared":
                self._refuse_foreign(threads, ranks, int(foreign.argmax()))
        return threads.slots + ranks - own, addresses & ~(RANK_BITS * has_rank)

    def split_one(self, thread: Threads, space: str, address: int) -> tuple[int, int]:
        """For a 32-bit shared address."""
        address &= 0xFFFF_FFFF
        if address >> RANK_SHIFT == thread.slot % self._grid.cluster_size:
            return thread.slot, address & ~RANK_BITS
        slots, offsets = self.split(thread[:1], space, np.array([address]))
        return slots.item(0), offsets.item(0)

    def slots_in_mask(self, thread: Threads, mask: int) -> list[int]:
        """A multicast's mask has a bit for each rank."""
        ranks = [rank for rank in range(16) if mask >> rank & 1]
        if ranks:
            self._check(thread, ranks[-1:], what=f"the mask {mask:#x}")
        return [self._grid.first_slot(thread.slot) + rank for rank in ranks]

    def _check(self, threads: Threads, ranks: Any, row: int = 0, what: str = "the address") -> None:
        if (rank := ranks[row]) >= (size := self._grid.cluster_size):
            message = f"{what} names rank {rank}, but the cluster has {counted(size, 'block')}"
            fix = "keep ranks below %cluster_nctarank, and check the launch's cluster="
            self._report.fail("out-of-bounds", message, threads, row, fix=fix)

    def _refuse_foreign(self, threads: Threads, ranks: np.ndarray, row: int) -> None:
        message = (
            f"the address is in the block of rank {ranks[row]}, but this instruction reaches only "
            "the thread's own block"
        )
        fix = "use its .shared::cluster form, if it has one. An address has its rank in bits 24-31"
        self._report.fail("out-of-bounds", message, threads, row, fix=fix)
