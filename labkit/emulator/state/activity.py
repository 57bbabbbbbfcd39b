"""Signs of life: which threads spin, and when something last happened that could end a spin."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labkit.emulator.state.grid import Cursor
from labkit.emulator.state.threads import Threads
from labkit.results import Finding

CLOCK_STOPS_AFTER = 168  # idle rounds: by then the clock has jumped by hours of nanoseconds
_SWAPS_KEPT = 64


@dataclass(slots=True)
class Lull:
    """How long a launch has gone without anything happening."""

    quiet_rounds: int = 0  # since memory last changed
    idle_rounds: int = 0  # since then, and since a thread last used up its turn
    repeats: bool = False  # whether it has come back to a state that it was in
    # Makes the finding of who waited for what, in case a bounded wait gives up.
    stall: Callable[[], Finding] | None = None


@dataclass(frozen=True, slots=True)
class Swap:
    """An atomic exchange or compare-and-swap, which is how a lock is taken."""

    pc: int
    threads: Threads
    blocks: np.ndarray  # these three have a row for each thread
    addresses: np.ndarray
    succeeded: np.ndarray  # whether it changed the value


class Activity:
    def __init__(self, size: int, cursor: Cursor) -> None:
        self._cursor = cursor
        self.lull = Lull()
        self.polling = np.zeros(size, bool)  # looked, this round, and saw nothing new
        self.anyone_polling = False
        self.polled_at = np.zeros(size, np.int64)  # the instruction of the latest look
        self.polled_address = np.zeros(size, np.int64)
        self.got_through = np.zeros(size, bool)  # whether that look is known to have succeeded
        self._polled_in_round = np.full(size, -2)
        self.swaps = deque[Swap](maxlen=_SWAPS_KEPT)  # the latest, to say who holds a lock
        self.round = 0
        self._clock = 0

    def begin_round(self) -> None:
        if self.anyone_polling:
            self.polling[:] = self.anyone_polling = False
        self.round += 1
        self.lull.quiet_rounds += 1
        self.lull.idle_rounds += 1

    def changed(self) -> None:
        """Something happened that another thread could be waiting for."""
        lull = self.lull
        lull.quiet_rounds = lull.idle_rounds = 0
        lull.stall, lull.repeats = None, False

    def worked(self) -> None:
        """A thread used up its turn, so waits are not to expire yet."""
        self.lull.idle_rounds = 0

    def poll(self, threads: Threads, addresses: np.ndarray, in_vain: np.ndarray) -> None:
        """The threads tried an mbarrier or an atomic. Those that did so in vain will give way."""
        self._look(threads, addresses, in_vain)
        self.got_through[threads.index] = ~in_vain

    def watch(self, threads: Threads, addresses: np.ndarray) -> None:
        """A volatile or atomic read. Threads that repeat one will give way."""
        self._look(threads, addresses, self.polled_address[threads.index] == addresses)
        self.got_through[threads.index] = False

    def _look(self, threads: Threads, addresses: np.ndarray, in_vain: np.ndarray) -> None:
        self.polling[threads.index] |= in_vain
        self.polled_at[threads.index] = self._cursor.pc
        self.polled_address[threads.index] = addresses
        self._polled_in_round[threads.index] = self.round
        self.anyone_polling = True

    def polled_lately(self) -> np.ndarray:
        """By thread: in this round or the last, since a loop with a barrier in it takes two."""
        return self.round - self._polled_in_round < 2

    def give_way(self, threads: Threads) -> None:
        self.polling[threads.index] = self.anyone_polling = True

    def read_clock(self, threads: Threads) -> int:
        """Not a time. It only rises, and ever faster when all are idle, so that waits expire."""
        self.give_way(threads)
        if self.lull.idle_rounds < CLOCK_STOPS_AFTER:
            self._clock += int(2 ** (self.lull.idle_rounds / 4))
        return self._clock
