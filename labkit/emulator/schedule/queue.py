"""Threads by the position of their next instruction."""

from labkit.emulator.state.threads import Threads


class Queue(dict[int, Threads]):
    def add(self, pc: int, threads: Threads) -> None:
        """Threads that meet at one position are merged."""
        if threads.count:
            self[pc] = self[pc] | threads if pc in self else threads
