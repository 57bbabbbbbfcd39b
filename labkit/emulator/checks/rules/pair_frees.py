"""A pair that frees its TMEM before one block knows that the other is done with it.

ISA: tcgen05.dealloc, and "Issue Granularity". The two blocks free their columns together, but the
first to come need not wait for the second. So it is no barrier, and one must come before it.
"""

from collections import defaultdict

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent, agent_of, recast
from labkit.emulator.state.tolerances import Tolerance

_FIX = (
    "put a cluster barrier before the tcgen05.dealloc, or have each block arrive on an mbarrier "
    "in the other once it is done with TMEM"
)


class PairFrees(Listener):
    """An MMA uses the TMEM of both blocks, so each block's own check of races covers those."""

    spaces = ("tmem",)

    def __init__(self, machine: Machine) -> None:
        self._grid, self._ordering, self._report = machine.grid, machine.ordering, machine.report
        # By slot, and then by warp and columns: the ticket of the latest tcgen05.ld or st.
        self._transfers: dict[int, dict[tuple[int, int], int]] = defaultdict(dict)

    def blocks_started(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._transfers.pop(slot, None)

    def before_access(self, access: Access) -> None:
        tile, operation = access.footprint, access.operation
        if isinstance(tile, TmemTile) and operation and operation.unit is not Agent.MMA:
            self._transfers[tile.slot][access.threads.first, tile.column_bits] = operation.ticket

    def tmem_freed(self, warp: Threads, tile: TmemTile) -> None:
        peer = warp.slot ^ 1
        rank, first = peer % self._grid.cluster_size, peer * warp.stride
        start = self._ordering.known.identity.item(first) | self._ordering.started_at.item(first)
        if self._ordering.not_following(warp, start):
            message = (
                f"the pair's TMEM is freed, but the block of rank {rank} may still be allocating "
                "or using it: nothing has synchronised the two blocks"
            )
            self._report.error("lifetime", message, warp, fix=_FIX)
        elif ticket := self._unordered_transfer(warp, peer, tile):
            message = (
                f"the pair's TMEM is freed while the block of rank {rank} may still be using its "
                "own half"
            )
            site = self._ordering.site(ticket, f"the {UNITS[agent_of(ticket)].name}")
            self._report.tolerate(
                Tolerance.PAIR_FREES_EARLY, "race", message, warp, 0, site, fix=_FIX
            )

    def _unordered_transfer(self, warp: Threads, peer: int, tile: TmemTile) -> int | None:
        """Whether a transfer has also been waited for is judged where its own block frees it."""
        transfers = self._transfers[peer].items()
        tickets = [ticket for (_, columns), ticket in transfers if columns & tile.column_bits]
        issues = recast(np.array(tickets, np.int64), Agent.THREAD)
        is_ordered = self._ordering.follows(warp.ids, issues)
        return None if is_ordered.all() else tickets[np.flatnonzero(~is_ordered)[-1]]
