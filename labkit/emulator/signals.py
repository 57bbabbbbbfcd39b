"""Synchronising through memory: fences, flags and atomics, as the PTX memory model has them.

A strong write publishes what its thread released: by its own `.release`, or by an earlier fence.
A strong read that sees it learns that, but marked as unfenced until it acquires or fences too.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.clocks import BLOCK_ONLY, NOTHING, UNFENCED, Clock, block_of
from labkit.emulator.ordering import BLOCK_WIDE, GPU_WIDE, WEAK, Knowledge
from labkit.emulator.threads import Threads

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine
    from labkit.emulator.memory import Access


@dataclass(frozen=True)
class Semantics:
    strength: int = WEAK
    acquires: bool = False
    releases: bool = False


class Signals:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.ordering = machine, machine.ordering
        # What each thread knew at its latest fence of at least this reach.
        self._fenced: dict[int, Knowledge] = defaultdict(lambda: Knowledge(machine.size))
        self._published: dict[int, Clock] = {}  # by the address of a word, in the whole window
        self._any_unfenced = False

    def admit(self, threads: Threads) -> None:
        for fenced in self._fenced.values():
            fenced.own[threads.index] = 0

    def fence(self, threads: Threads, semantics: Semantics) -> None:
        known, index = self.ordering.known, threads.index
        if semantics.acquires and self._any_unfenced:
            for _, block in threads.split(threads.slots):
                for rows, clock in list(known.clocks_of(block.ids)):
                    fenced_clock = self._marked(block, clock.tickets & ~UNFENCED, semantics)
                    self.ordering.acquire(block.ids[rows], fenced_clock)
        known.own[index] = self.ordering.tick()
        for reach in range(BLOCK_WIDE, semantics.strength + 1) if semantics.releases else ():
            fenced = self._fenced[reach]
            fenced.times[:, index] = known.times[:, index]
            fenced.clock[index], fenced.serial[index] = known.clock[index], known.serial[index]

    def wrote(self, access: Access, semantics: Semantics, is_atomic: bool) -> None:
        """An atomic adds to what its word carries, and a store replaces that."""
        if not (semantics.releases or self._fenced or self._published):
            return
        words = _words(access)
        for rows, threads in access.threads.split(access.threads.slots):
            clock = self._released(threads, semantics, access.region.space == "shared")
            joined: dict[int, Clock] = {}
            for word in set(words[rows].tolist()):
                earlier = self._published.pop(word, NOTHING) if self._published else NOTHING
                earlier = earlier if is_atomic else NOTHING
                if earlier.serial not in joined:
                    joined[earlier.serial] = earlier | clock
                if joined[earlier.serial] is not NOTHING:
                    self._published[word] = joined[earlier.serial]

    def read(self, access: Access, semantics: Semantics) -> None:
        if not self._published:
            return
        words = _words(access)
        for rows, threads in access.threads.split(access.threads.slots):
            seen: dict[Clock, list[int]] = defaultdict(list)
            for word in self._published.keys() & set(words[rows].tolist()):
                seen[self._published[word]].append(word)
            for clock, carriers in seen.items():
                tickets = clock.tickets
                tickets = tickets[(tickets & BLOCK_ONLY == 0) | self._is_own(threads, tickets)]
                learnt = self._marked(threads, tickets & ~BLOCK_ONLY, semantics)
                self.ordering.acquire(threads.ids[np.isin(words[rows], carriers)], learnt)

    def _is_own(self, threads: Threads, tickets: np.ndarray) -> np.ndarray:
        return block_of(tickets) == block_of(self.ordering.agents[threads.first])

    def _marked(self, threads: Threads, tickets: np.ndarray, semantics: Semantics) -> Clock:
        """What an acquire of this reach does not cover stays unfenced."""
        reaches = self._is_own(threads, tickets) | (semantics.strength == GPU_WIDE)
        covered = reaches & semantics.acquires
        self._any_unfenced |= not covered.all()
        return Clock(np.where(covered, tickets, tickets | UNFENCED))

    def _released(self, threads: Threads, semantics: Semantics, in_shared: bool) -> Clock:
        released = NOTHING
        for reach in (BLOCK_WIDE, GPU_WIDE):
            if semantics.releases and semantics.strength >= reach:
                clock = self.ordering.release(threads.ids)
            else:
                clock = self._fenced_before(threads, reach)
            if reach == BLOCK_WIDE and not in_shared and len(clock.tickets):
                clock = Clock(clock.tickets | BLOCK_ONLY * self._is_own(threads, clock.tickets))
            released |= clock
        return released

    def _fenced_before(self, threads: Threads, reach: int) -> Clock:
        """What these threads' own fences cover, and the fences in their block that they know of.

        So it is enough that every writer fences, a barrier follows, and one thread raises a flag.
        """
        if reach not in self._fenced:
            return NOTHING
        ordering, fenced = self.ordering, self._fenced[reach]
        block = threads.block.slot * self.machine.stride + np.arange(self.machine.block_threads)
        block = block[fenced.own[block] > 0]
        if not len(block):
            return NOTHING
        fences = ordering.agents[block] | fenced.own[block]
        known = ~ordering.unknown_to(threads.first, fences) | np.isin(block, threads.ids)
        # A thread that has fenced again since the barrier may well have fenced before it too.
        earlier = Clock(ordering.agents[block[~known]] | ordering.known.block[threads.first])
        return earlier | ordering.release(block[known], fenced) if known.any() else earlier


def _words(access: Access) -> np.ndarray:
    return (access.region.base + access.offsets) >> 2
