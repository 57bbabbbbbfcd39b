"""Synchronising through memory: fences, flags and atomics, as the PTX memory model has them.

A strong write publishes what its thread released: by its own `.release`, or by an earlier fence.
A strong read that sees it learns that, but marked as unfenced until it acquires or fences too.
Blocks are taken one at a time only where a scope of `.cta` makes them differ.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from labkit.emulator.state.access import Access, Semantics
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.grid import Grid
from labkit.emulator.state.ordering import BLOCK_WIDE, GPU_WIDE, Knowledge, Ordering
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import BLOCK_ONLY, UNFENCED, block_of


class Flags:
    def __init__(self, grid: Grid, ordering: Ordering) -> None:
        self._grid, self._ordering = grid, ordering
        self._fenced: dict[int, Knowledge] = {}  # by reach: what each knew at its latest such fence
        self._any_block_fence = False
        self._published: dict[int, Clock] = {}  # by the address of a word, among all blocks'
        self._last_unfenced = NOTHING, NOTHING  # a clock and its marked twin, for a spin's sake

    def start(self, threads: Threads) -> None:
        for fenced in self._fenced.values():
            fenced.own[threads.index] = 0

    def fence(self, threads: Threads, semantics: Semantics) -> None:
        ordering, is_narrow = self._ordering, semantics.strength < GPU_WIDE
        if semantics.acquires and self._published:
            for group in self._by_block(threads) if is_narrow else [threads]:
                for rows, clock in ordering.known.clocks_of(group.ids):
                    if clock.marks & UNFENCED:
                        fenced = _fenced(clock, self._block(group) if is_narrow else None)
                        ordering.replace_clock(group.ids[rows], fenced)
        ordering.known.own[threads.index] = ordering.tick()
        for reach in range(BLOCK_WIDE, semantics.strength + 1) if semantics.releases else ():
            if reach not in self._fenced:
                self._fenced[reach] = Knowledge(self._grid.size)
            self._fenced[reach].copy_from(ordering.known, threads.index)
            self._any_block_fence |= is_narrow

    def pass_on(self, access: Access) -> None:
        """For a strong access that has just been made."""
        form, footprint = access.form, access.footprint
        assert isinstance(footprint, Pieces)
        if not (form.semantics.releases or self._fenced or self._published):
            return
        words = (footprint.region.base + footprint.offsets) >> 2
        if form.verb != "load":
            self._publish(access, words)
        if form.verb != "store" and form.returns_value and self._published:
            self._learn(access.threads, words, form.semantics)

    def _publish(self, access: Access, words: np.ndarray) -> None:
        """An atomic adds to what its word carries, and a store replaces that."""
        threads, semantics = access.threads, access.form.semantics
        adds = access.form.verb == "atomic"
        if adds and not (semantics.releases or len(self._fencers(threads, BLOCK_WIDE))):
            return
        is_narrow = self._any_block_fence or (semantics.releases and semantics.strength < GPU_WIDE)
        all_at_once = adds and not is_narrow and not np.count_nonzero(words != words[0])
        for rows, group in [(slice(1), threads)] if all_at_once else threads.split(threads.slots):
            clock = self._released(group, semantics, GPU_WIDE)
            if is_narrow:
                nearby = self._released(group, semantics, BLOCK_WIDE)
                in_shared = access.footprint.space == "shared"
                clock |= nearby if in_shared else _block_only(nearby, self._block(group))
            joined: dict[int, Clock] = {}
            for word in set(words[rows].tolist()):
                earlier = self._published.get(word, NOTHING) if adds else NOTHING
                if earlier.serial not in joined:
                    joined[earlier.serial] = earlier | clock
                if joined[earlier.serial] is not NOTHING or word in self._published:
                    self._published[word] = joined[earlier.serial]

    def _learn(self, threads: Threads, words: np.ndarray, semantics: Semantics) -> None:
        for rows, clock in self._carried(words):
            readers = threads[rows]
            if clock.marks & BLOCK_ONLY or (semantics.acquires and semantics.strength < GPU_WIDE):
                for group in self._by_block(readers):
                    seen = _seen_from(clock, self._block(group), semantics)
                    self._ordering.acquire(group.ids, seen)
            else:
                seen = clock if semantics.acquires else self._unfenced(clock)
                self._ordering.acquire(readers.ids, seen)

    def _carried(self, words: np.ndarray) -> list[tuple[slice | np.ndarray, Clock]]:
        """Each clock that these words carry, with the rows that read it."""
        if not np.count_nonzero(words != words[0]):
            clock = self._published.get(words.item(0), NOTHING)
            return [] if clock is NOTHING else [(slice(None), clock)]
        rows_of: dict[Clock, list[int]] = defaultdict(list)
        for row, word in enumerate(words.tolist()):
            if (clock := self._published.get(word, NOTHING)) is not NOTHING:
                rows_of[clock].append(row)
        return [(np.array(rows), clock) for clock, rows in rows_of.items()]

    def _unfenced(self, clock: Clock) -> Clock:
        if self._last_unfenced[0] is not clock:
            marked = Clock(clock, change=lambda tickets: tickets | UNFENCED, marks=UNFENCED)
            self._last_unfenced = clock, marked
        return self._last_unfenced[1]

    def _released(self, threads: Threads, semantics: Semantics, reach: int) -> Clock:
        """What these threads' own fences cover, and the fences in their block that they know of.

        So it is enough that every writer fences, a barrier follows, and one thread raises a flag.
        """
        ordering = self._ordering
        if semantics.releases and semantics.strength >= reach:
            return ordering.release(threads.ids)
        fencers = self._fencers(threads, reach)
        if not len(fencers):
            return NOTHING
        fenced = self._fenced[reach]
        leaders = threads.ids[threads.slots.searchsorted(fencers // threads.stride)]
        known = threads.ids.take(threads.ids.searchsorted(fencers), mode="clip") == fencers
        if known.all():
            return ordering.release(fencers, fenced)
        others, leaders = fencers[~known], leaders[~known]
        known[~known] = heard = ~ordering.unknown(
            leaders, fenced.identity[others] | fenced.own[others]
        )
        # A thread that has fenced again since the barrier may well have fenced before it too.
        earlier = Clock((fenced.identity[others] | ordering.known.block[leaders])[~heard])
        return earlier | ordering.release(fencers[known], fenced) if known.any() else earlier

    def _fencers(self, threads: Threads, reach: int) -> np.ndarray:
        """The threads of the same blocks that have made a fence of that reach."""
        if reach not in self._fenced:
            return threads.ids[:0]
        slots = np.unique(threads.slots) if threads.count > 1 else threads.slots
        which, in_block = self._fenced[reach].own.reshape(-1, threads.stride)[slots].nonzero()
        return slots[which] * threads.stride + in_block

    def _block(self, threads: Threads) -> int:
        return block_of(self._ordering.known.identity.item(threads.first))

    @staticmethod
    def _by_block(threads: Threads) -> Iterable[Threads]:
        return (group for _, group in threads.split(threads.slots))


def _fenced(clock: Clock, only_block: int | None) -> Clock:
    if only_block is None:
        return Clock(clock, change=lambda tickets: tickets & ~UNFENCED, marks=0)
    return Clock(clock, change=lambda t: t & ~(UNFENCED * (block_of(t) == only_block)))


def _block_only(clock: Clock, block: int) -> Clock:
    if clock is NOTHING:
        return clock
    marks = clock.marks | BLOCK_ONLY
    return Clock(clock, change=lambda t: t | BLOCK_ONLY * (block_of(t) == block), marks=marks)


def _seen_from(clock: Clock, block: int, semantics: Semantics) -> Clock:
    """What an acquire of this reach does not cover stays unfenced."""

    def change(tickets: np.ndarray) -> np.ndarray:
        is_own = block_of(tickets) == block
        covered = (is_own | (semantics.strength == GPU_WIDE)) & semantics.acquires
        return (tickets & ~BLOCK_ONLY | UNFENCED * ~covered)[is_own | (tickets & BLOCK_ONLY == 0)]

    return Clock(clock, change=change, marks=UNFENCED)
