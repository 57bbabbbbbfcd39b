"""Loads whose value comes to nothing, because their thread skips the store that it is for.

Triton gives a tensor that is smaller than its block to several threads at once. All of them load an
element, and only one stores it. So an update in place looks like a race, which it is only if one of
the others stores something after all.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from labkit.emulator.checks.race_reports import Race, RaceReports
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import KIND, TIME, block_of, thread_of
from labkit.hardware.targets import WARP
from labkit.ptx.flow import Outlets, outlets


@dataclass
class _Held:
    """Races that wait to see whether their loading thread stores. One of each is enough."""

    outlets: Outlets
    races: np.ndarray  # by thread: a Race with one pair, or None


class SpareLoads:
    def __init__(self, machine: Machine, reports: RaceReports) -> None:
        self._program, self._grid, self._ordering = machine.program, machine.grid, machine.ordering
        self._reports = reports
        size = machine.grid.size
        self._has_stored: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(size, bool))
        self._held: dict[int, _Held] = {}  # by the load's instruction

    def blocks_started(self, slots: np.ndarray) -> None:
        for has_stored in self._has_stored.values():
            has_stored.reshape(-1, self._grid.stride)[slots] = False
        for held in self._held.values():
            held.races.reshape(-1, self._grid.stride)[slots] = None

    def stored(self, pc: int, threads: Threads) -> None:
        self._has_stored[pc][threads.index] = True
        for held in self._held.values():
            if pc in held.outlets.stores:
                due = self._storers(held.outlets) & held.races.astype(bool)
                for race in held.races[due][:1]:
                    held.races[due] = None
                    self._reports.announce(race)

    def hold_back(self, race: Race) -> np.ndarray:
        """Which of its pairs may be harmless. They are announced if that turns out wrong."""
        spare = np.zeros(len(race.ids), bool)
        if race.region.space != "global" or race.operation:
            return spare
        mine = self._ordering.known.identity[race.ids]
        is_local = (block_of(race.earlier) == block_of(mine)) & (race.earlier & KIND == 0)
        others = race.ids - thread_of(mine) + thread_of(race.earlier)
        for time in np.unique(race.earlier[is_local] & TIME).tolist():
            is_earlier = race.past == "read"
            held = self._held_for(self._ordering.pc_of(time) if is_earlier else race.pc)
            loaders = others if is_earlier else race.ids
            if held.outlets.stores:
                rows = np.flatnonzero(is_local & (race.earlier & TIME == time))
                if held.outlets.via_warp and is_earlier:
                    # A load is over once its value has been through a shuffle with the writer.
                    ids, same_warp = race.ids[rows], race.ids[rows] // WARP == others[rows] // WARP
                    spare[rows] = same_warp & (time < self._ordering.converged[ids])
                rows = rows[~spare[rows] & ~self._storers(held.outlets)[loaders[rows]]]
                spare[rows] = True
                for row in rows[~held.races[loaders[rows]].astype(bool)].tolist():
                    held.races[loaders[row]] = race.only([row])
        return spare

    def _held_for(self, load: int) -> _Held:
        if load not in self._held:
            found = outlets(self._program.instructions, load)
            self._held[load] = _Held(found, np.full(self._grid.size, None))
        return self._held[load]

    def _storers(self, found: Outlets) -> np.ndarray:
        """By thread: whether its value may have reached memory."""
        stored = np.any([self._has_stored[pc] for pc in found.stores], axis=0)
        return stored.reshape(-1, WARP).any(axis=1).repeat(WARP) if found.via_warp else stored
