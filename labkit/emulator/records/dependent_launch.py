"""Programmatic dependent launch: what a launch does before its wait, and after its trigger."""

from collections.abc import Callable

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads

_NOT_YET = 2**62


class DependentLaunch(Listener):
    def __init__(self, machine: Machine, on_early: Callable[[Access], None] | None) -> None:
        """`on_early` hears of each access that may come before the launch in front has ended."""
        self._ordering, self._grid, self._cursor = machine.ordering, machine.grid, machine.cursor
        self._on_early = on_early
        self._waits = np.zeros(self._grid.size, np.int64)  # by thread, the ticket of its own wait
        self._is_safe = np.zeros(self._grid.size, bool)  # it has waited, or follows one that has
        self._first_wait = np.full(self._grid.slots, _NOT_YET)  # a time, for each block
        self._has_triggered = np.zeros(self._grid.slots, bool)
        self._anyone_has_waited = False
        self.late_instructions: set[int] = set()  # that made an access after their block's trigger
        self.waits_before_trigger = False  # so the next launch cannot overlap the one in front

    def blocks_started(self, slots: np.ndarray) -> None:
        threads = self._grid.threads_in(slots).index
        self._waits[threads], self._is_safe[threads] = 0, False
        self._first_wait[slots], self._has_triggered[slots] = _NOT_YET, False

    def dependency_awaited(self, threads: Threads) -> None:
        time, slots = self._ordering.tick(), threads.slots
        fresh = threads.ids[self._waits[threads.index] == 0]
        self._waits[fresh] = self._ordering.known.identity[fresh] | time
        self._is_safe[threads.index] = self._anyone_has_waited = True
        self._first_wait[slots] = np.minimum(self._first_wait[slots], time)
        self.waits_before_trigger |= not self._has_triggered[slots].all()

    def dependents_launched(self, threads: Threads) -> None:
        self._has_triggered[threads.slots] = True

    def before_access(self, access: Access) -> None:
        if access.footprint.space != "global":
            return
        threads, form = access.threads, access.form
        if self._has_triggered[threads.slots].any():
            self.late_instructions.add(self._cursor.pc)
        if not self._on_early or self._are_safe(threads):
            return
        assert isinstance(access.footprint, Pieces)
        if form.semantics.strength and form.verb != "store" and self._anyone_has_waited:
            self._is_safe[threads.index] = True  # it may be hearing from a block that has waited
        else:
            self._on_early(access)

    def _are_safe(self, threads: Threads) -> bool:
        """One thread's wait is enough for all that a barrier or an mbarrier puts after it."""
        is_safe, known = self._is_safe, self._ordering.known
        is_safe[threads.index] |= known.block[threads.index] > self._first_wait[threads.slots]
        unsure = threads[~is_safe[threads.index]]
        for _, warp in unsure.split(unsure.warps) if unsure else ():
            first = self._grid.first_slot(warp.slot) * warp.stride
            waits = self._waits[first : first + self._grid.cluster_size * warp.stride]
            if not (waits.any() and self._ordering.follows(warp.ids, waits[waits != 0]).any()):
                return False
            is_safe[warp.index] = True
        return True
