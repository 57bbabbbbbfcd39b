"""Loads that race, but whose value comes to nothing because their thread never stores it.

That is known only when the block ends. So such a race is held back, and is announced after all if
the thread does run a store that depends on the load.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from labkit.emulator.checks.race import Conflict, Race
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import KIND, TIME, block_of, thread_of
from labkit.hardware.targets import WARP
from labkit.ptx.flow import COMPUTING, opcode

_WITHIN_A_WARP = {"shfl", "redux"}


@dataclass
class _Load:
    stores: list[int]  # the instructions that store what depends on it. Empty if others use it too
    passes_through_warp: bool  # the value can go to another lane first
    thread_bits: int  # threads that agree in these bits of their index load the same address
    held: np.ndarray  # by thread: a race of one pair that waits to see whether it stores, or None


class UnusedLoads:
    def __init__(self, machine: Machine) -> None:
        self._program, self._grid, self._ordering = machine.program, machine.grid, machine.ordering
        self._cursor, size = machine.cursor, machine.grid.size
        # By a store's instruction, and then by thread.
        self._has_stored: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(size, bool))
        self.racing_loads: dict[int, _Load] = {}  # by instruction

    def blocks_started(self, slots: np.ndarray) -> None:
        for has_stored in self._has_stored.values():
            has_stored.reshape(-1, self._grid.stride)[slots] = False
        for load in self.racing_loads.values():
            load.held.reshape(-1, self._grid.stride)[slots] = None

    def released_by_store(self, threads: Threads) -> list[Race]:
        """These threads store in global memory. Returns the held races that this makes real."""
        self._has_stored[self._cursor.pc][threads.index] = True
        races: list[Race] = []
        for load in self.racing_loads.values():
            if self._cursor.pc in load.stores:
                due = self._may_have_stored(load) & load.held.astype(bool)
                races += list(load.held[due][:1])
                load.held[due] = None
        return races

    def hold_back(self, race: Race) -> np.ndarray | bool:
        """Which of its pairs are harmless so far."""
        pc = race.load_pc
        if pc is None or race.region.space != "global" or race.access.operation:
            return False
        if not (load := self._load_at(pc)).stores:
            return False
        mine = self._ordering.known.identity[race.ids]
        is_local = (block_of(race.earlier) == block_of(mine)) & (race.earlier & KIND == 0)
        rows = np.flatnonzero(is_local)
        loaders = self._loaders(race.only(rows), load)
        is_used = (loaders & self._by_pair(self._may_have_stored(load), race.ids[rows])).any(axis=1)
        is_local[rows[is_used]] = False

        pair, in_block = (loaders & ~is_used[:, None]).nonzero()
        threads = (race.ids - thread_of(mine))[rows[pair]] + in_block
        threads, first = np.unique(threads, return_index=True)
        is_new = ~load.held[threads].astype(bool)
        for thread, row in zip(threads[is_new], rows[pair[first[is_new]]], strict=True):
            load.held[thread] = race.only([row])
        return is_local

    def _loaders(self, race: Race, load: _Load) -> np.ndarray:
        """For each pair and each thread of its block, whether that thread's load is at stake."""
        block, own = np.arange(self._grid.stride), race.ids[:, None] % self._grid.stride
        if race.conflict is not Conflict.EARLIER_READ:
            return block == own
        # A cell remembers only two of its readers, so add those that load the same address.
        apart = block ^ thread_of(race.earlier)[:, None]
        loaders = (apart & load.thread_bits == 0) & (block != own)
        if load.passes_through_warp:
            # A load is over once its value has been through a shuffle with the thread that writes.
            has_shuffled = race.earlier & TIME < self._ordering.converged[race.ids]
            loaders &= ~(has_shuffled[:, None] & (block // WARP == own // WARP))
        return loaders

    def _by_pair(self, by_thread: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """For each of these threads, the values of its whole block."""
        return by_thread.reshape(-1, self._grid.stride)[ids // self._grid.stride]

    def _may_have_stored(self, load: _Load) -> np.ndarray:
        """By thread: whether the value that it loaded may have reached memory."""
        stored = np.any([self._has_stored[pc] for pc in load.stores], axis=0)
        if load.passes_through_warp:
            return stored.reshape(-1, WARP).any(axis=1).repeat(WARP)
        return stored

    def _load_at(self, pc: int) -> _Load:
        if pc not in self.racing_loads:
            code, (users, conditional) = self._program.instructions, self._program.dependents(pc)
            stores = {each for each in users if code[each].name.startswith("st.global")}
            others = {opcode(code[each]) for each in users - stores}
            # To skip a store because of the value is to use it, and no event tells of that.
            is_followed = (
                others <= {*COMPUTING, *_WITHIN_A_WARP, "bra"} and not stores & conditional
            )
            is_linear = self._grid.block_shape[0] == self._grid.block_threads
            self.racing_loads[pc] = _Load(
                sorted(stores) if is_followed else [],
                passes_through_warp=bool(others & _WITHIN_A_WARP),
                thread_bits=self._program.thread_bits_of_access(pc) if is_linear else -1,
                held=np.full(self._grid.size, None),
            )
        return self.racing_loads[pc]
