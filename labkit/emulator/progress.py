"""Telling a thread that waits from one that works, and a launch that is stuck from a slow one."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.threads import Threads

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine
    from labkit.results import Finding

CLOCK_STOPS_AFTER = 168  # idle rounds: by then the clock has jumped by hours of nanoseconds
_COMPARED_ROUNDS = 4


class Progress:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.polling = np.zeros(machine.size, bool)  # looked, this round, and saw nothing new
        self.polled_at = np.zeros(machine.size, np.int64)  # the instruction of the latest look
        self.polled_address = np.zeros(machine.size, np.int64)
        self._polled_in_round = np.full(machine.size, -2)
        self._round = 0
        self.anyone_polling = False
        self.quiet_rounds = 0  # since memory last changed
        self.idle_rounds = 0  # since then, and since a thread last used up its turn
        self.stall: Finding | None = None  # who waited for what, in case a bounded wait gives up
        self.company: Collection[Progress] = [self]  # of every launch that is running beside this
        self._repeats = False
        self._now = 0
        self._states_seen: set[int] = set()

    def changed(self) -> None:
        """Something happened that another thread could be waiting for."""
        for progress in self.company:
            progress.quiet_rounds = progress.idle_rounds = 0
            progress.stall, progress._repeats = None, False

    def worked(self) -> None:
        """A thread used up its turn, so waits are not to expire yet."""
        for progress in self.company:
            progress.idle_rounds = 0

    def poll(self, threads: Threads, addresses: np.ndarray, in_vain: np.ndarray | bool) -> None:
        """The threads looked at these addresses. Those that did so in vain will give way."""
        self.polling[threads.index] |= in_vain
        self.polled_at[threads.index] = self.machine.pc
        self.polled_address[threads.index] = addresses
        self._polled_in_round[threads.index] = self._round
        self.anyone_polling = True

    def watch(self, threads: Threads, addresses: np.ndarray) -> None:
        """A volatile or atomic read. To repeat one is to spin."""
        self.poll(threads, addresses, self.polled_address[threads.index] == addresses)

    def spinning(self, threads: Threads) -> Threads:
        """Those that looked in this round or the last. A loop with a barrier in it takes two."""
        return threads.where(self._round - self._polled_in_round[threads.index] < 2)

    def give_way(self, threads: Threads) -> None:
        self.polling[threads.index] = self.anyone_polling = True

    def read_clock(self, threads: Threads) -> int:
        """Not a time. It only rises, and ever faster when all are idle, so that waits expire."""
        self.give_way(threads)
        if self.idle_rounds < CLOCK_STOPS_AFTER:
            self._now += int(2 ** (self.idle_rounds / 4))
        return self._now

    def begin_round(self) -> None:
        if self.anyone_polling:
            self.polling[:] = self.anyone_polling = False
        if not self.quiet_rounds:
            self._states_seen.clear()
        self._round += 1
        self.quiet_rounds += 1
        self.idle_rounds += 1

    def is_stuck(self) -> bool:
        """With memory unchanged, a state that comes back once will come back for ever."""
        # States are compared only just after rounds 4, 8, 16, ..., which keeps long loops cheap.
        rounds = self.quiet_rounds
        if rounds < _COMPARED_ROUNDS or rounds - 2 ** (rounds.bit_length() - 1) >= _COMPARED_ROUNDS:
            return False
        machine = self.machine
        arrays = [*machine.registers.values(), machine.calls.depth]
        positions = [(pc, threads.ids.tobytes()) for pc, threads in machine.waiting.items()]
        state = hash((*(hash(array.tobytes()) for array in arrays), *sorted(positions)))
        self._repeats |= state in self._states_seen
        self._states_seen.add(state)
        return all(progress._repeats for progress in self.company)
