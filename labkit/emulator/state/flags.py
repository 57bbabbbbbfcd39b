"""Synchronising through memory: fences, flags and atomics, as the PTX memory model has them.

A strong write publishes what its thread released: by its own `.release`, or by an earlier fence.
A strong read that sees it learns that, but marked as unfenced until it acquires or fences too.
Blocks are taken one at a time only where a scope of `.cta` or `.cluster` makes them differ.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from labkit.emulator.state.access import Access, Semantics
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.grid import Grid
from labkit.emulator.state.ordering import BLOCK_WIDE, CLUSTER_WIDE, GPU_WIDE, Knowledge, Ordering
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import (
    BLOCK_ONLY,
    CLUSTER_ONLY,
    KIND,
    KIND_SHIFT,
    RELAXED,
    UNFENCED,
    Agent,
)
from labkit.emulator.state.tolerances import Tolerance

_MARKS = {BLOCK_WIDE: BLOCK_ONLY, CLUSTER_WIDE: CLUSTER_ONLY}
_NARROW = BLOCK_ONLY | CLUSTER_ONLY
# A relaxed wait is enough for the tensor cores, which have fences of their own.
_NEED_NO_ACQUIRE = [Agent.MMA, Agent.TMEM_STORE, Agent.TMEM_LOAD, Agent.WGMMA]
if not Tolerance.RELAXED_WAIT_FOR_A_CANCEL.warns:
    _NEED_NO_ACQUIRE.append(Agent.CANCEL)


class Flags:
    def __init__(self, grid: Grid, ordering: Ordering) -> None:
        self._grid, self._ordering = grid, ordering
        self._fenced: dict[int, Knowledge] = {}  # by reach: what each knew at its latest such fence
        self._reaches = [BLOCK_WIDE, *[CLUSTER_WIDE] * (grid.cluster_size > 1), GPU_WIDE]
        self._narrow_fences: set[int] = set()  # the reaches of those so far
        self._published: dict[int, Clock] = {}  # by the address of a word, among all blocks'
        self._last_unfenced = NOTHING, NOTHING  # a clock and its marked twin, for a spin's sake
        self._any_relaxed_waits = False
        self.release_times: list[int] = []  # of the fences and releases that other launches can use

    def start(self, threads: Threads) -> None:
        for fenced in self._fenced.values():
            fenced.own[threads.index] = 0

    def fence(self, threads: Threads, semantics: Semantics) -> None:
        ordering, reaches = self._ordering, self._within(semantics)
        is_narrow = reaches[-1] < GPU_WIDE
        may_have_marks = self._published or self._any_relaxed_waits or self._grid.cluster_size > 1
        if semantics.acquires and may_have_marks:
            for group in self._by_block(threads) if is_narrow else [threads]:
                for rows, clock in ordering.known.clocks_of(group.ids):
                    if clock.marks & ~RELAXED:
                        fenced = self._acquired(clock, group, reaches[-1])
                        ordering.replace_clock(group.ids[rows], fenced)
        ordering.known.own[threads.index] = ordering.tick()
        self._note_release(semantics)
        for reach in reaches if semantics.releases else ():
            if reach not in self._fenced:
                self._fenced[reach] = Knowledge(self._grid.size)
            self._fenced[reach].copy_from(ordering.known, threads.index)
            self._narrow_fences |= {reaches[-1]} - {GPU_WIDE}

    def _note_release(self, semantics: Semantics) -> None:
        if semantics.releases and semantics.strength >= GPU_WIDE:
            self.release_times.append(self._ordering.now)

    def _within(self, semantics: Semantics) -> list[int]:
        """In a cluster of one, `.cluster` reaches no further than `.cta`."""
        return [reach for reach in self._reaches if reach <= semantics.strength]

    def for_own_block(self, threads: Threads, semantics: Semantics) -> Clock:
        """What an arrival of these threads of one block tells the rest of that block."""
        known = self._ordering.release(threads.ids)
        if semantics.releases:
            return known
        last_barrier = self._ordering.as_of_last_barrier(threads.first)
        return known.relaxed() | last_barrier | self.released(threads, semantics, BLOCK_WIDE)

    def for_peers(self, threads: Threads, semantics: Semantics) -> Clock:
        """What it tells the rest of their cluster."""
        visible = self.released(threads, semantics, CLUSTER_WIDE)
        if semantics.releases and semantics.strength >= CLUSTER_WIDE:
            return visible
        return visible | self.for_own_block(threads, semantics).unpublished()

    def learn_from_wait(self, ids: np.ndarray, clock: Clock, semantics: Semantics) -> None:
        """A relaxed wait on an mbarrier is like a flag that is read with no acquire."""

        def mark(tickets: np.ndarray) -> np.ndarray:
            return tickets | UNFENCED * ~np.isin((tickets & KIND) >> KIND_SHIFT, _NEED_NO_ACQUIRE)

        if not semantics.acquires:
            self._any_relaxed_waits = True
            clock = Clock(clock, change=mark, marks=clock.marks | UNFENCED)
        self._ordering.acquire(ids, clock)

    def pass_on(self, access: Access) -> None:
        """For a strong access that has just been made."""
        form, footprint = access.form, access.footprint
        assert isinstance(footprint, Pieces)
        if not (form.semantics.releases or self._fenced or self._published):
            return
        self._note_release(form.semantics)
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
        own_reach = self._within(semantics)[-1] if semantics.releases else GPU_WIDE
        narrow = self._narrow_fences | {own_reach} - {GPU_WIDE}
        is_private = access.footprint.space == "shared" and self._grid.cluster_size == 1
        all_at_once = adds and not narrow and not np.count_nonzero(words != words[0])
        for rows, group in [(slice(1), threads)] if all_at_once else threads.split(threads.slots):
            clock = self.released(group, semantics, GPU_WIDE)
            for reach in narrow:
                nearby = self.released(group, semantics, reach)
                clock |= nearby if is_private else self._confined(nearby, group, reach)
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
            if clock.marks & _NARROW or (semantics.acquires and semantics.strength < GPU_WIDE):
                for group in self._by_block(readers):
                    seen = self._seen_from(clock, group, semantics)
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
            marks = clock.marks | UNFENCED
            marked = Clock(clock, change=lambda tickets: tickets | UNFENCED, marks=marks)
            self._last_unfenced = clock, marked
        return self._last_unfenced[1]

    def released(self, threads: Threads, semantics: Semantics, reach: int) -> Clock:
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

    def _scopes_from(self, threads: Threads) -> Callable[[np.ndarray], np.ndarray]:
        """For tickets, the scope that it takes to reach each from these threads' block."""
        identity = self._ordering.known.identity.item(threads.first)
        return lambda tickets: self._ordering.scope_between(tickets, identity)

    def _acquired(self, clock: Clock, threads: Threads, reach: int) -> Clock:
        marks = UNFENCED | BLOCK_ONLY * (reach > BLOCK_WIDE)
        if reach == GPU_WIDE:
            return Clock(
                clock, change=lambda tickets: tickets & ~marks, marks=clock.marks & RELAXED
            )
        scopes = self._scopes_from(threads)
        return Clock(clock, change=lambda t: t & ~(marks * (scopes(t) <= reach)))

    def _confined(self, clock: Clock, threads: Threads, reach: int) -> Clock:
        if clock is NOTHING:
            return clock
        mark, scopes = _MARKS[reach], self._scopes_from(threads)
        marks = clock.marks | mark
        return Clock(clock, change=lambda t: t | mark * (scopes(t) <= reach), marks=marks)

    def _seen_from(self, clock: Clock, threads: Threads, semantics: Semantics) -> Clock:
        """What an acquire of this reach does not cover stays unfenced."""
        scopes_of = self._scopes_from(threads)

        def change(tickets: np.ndarray) -> np.ndarray:
            scopes = scopes_of(tickets)
            reached = (scopes == BLOCK_WIDE) | (tickets & _NARROW == 0)
            reached |= (scopes == CLUSTER_WIDE) & (tickets & BLOCK_ONLY == 0)
            covered = (scopes <= semantics.strength) & semantics.acquires
            return (tickets & ~_NARROW | UNFENCED * ~covered)[reached]

        return Clock(clock, change=change, marks=UNFENCED | clock.marks & RELAXED)

    @staticmethod
    def _by_block(threads: Threads) -> Iterable[Threads]:
        return (group for _, group in threads.split(threads.slots))
