"""Happens-before: what each thread knows to have happened.

Every access is stamped with a ticket. To touch the same memory, another thread must know of that
ticket through its waits and barriers. So a race is found whichever way the threads happened to run.
"""

from array import array
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from labkit.emulator.state import tickets
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.grid import Cursor, Grid
from labkit.emulator.state.report import Report
from labkit.emulator.state.threads import Threads, rows_by_value, whole_warps
from labkit.emulator.state.tickets import TIME, Agent, recast
from labkit.hardware.targets import WARP
from labkit.results import Finding, Site

# How far an access is morally strong, in the PTX memory model's words.
WEAK, BLOCK_WIDE, CLUSTER_WIDE, GPU_WIDE = range(4)


@lru_cache(16)
def _thread_fields(slots: int, stride: int) -> np.ndarray:
    return np.tile(np.arange(stride) << tickets.THREAD_SHIFT, slots)


class Knowledge:
    """For each resident thread. Most kernels need only the times, which NumPy keeps fast."""

    def __init__(self, size: int) -> None:
        self.times = np.zeros((5, size), np.int64)  # `tickets` names the rows
        self.identity, self.own, self.warp, self.block, self.copied = self.times
        self.clock = np.full(size, NOTHING)  # all else
        self.serial = np.zeros(size, np.int64)  # of that clock

    def set_clock(self, index: Any, clock: Clock) -> None:
        self.clock[index], self.serial[index] = clock, clock.serial

    def copy_from(self, other: "Knowledge", index: Any) -> None:
        self.times[:, index] = other.times[:, index]
        self.clock[index], self.serial[index] = other.clock[index], other.serial[index]

    def clocks_of(self, ids: np.ndarray) -> list[tuple[Any, Clock]]:
        """Each clock among these threads, with the rows that have it."""
        if len(ids) == 1:
            return [(slice(None), self.clock[ids.item(0)])]
        return [(rows, self.clock[ids[rows].item(0)]) for rows in rows_by_value(self.serial[ids])]


class Ordering:
    def __init__(self, grid: Grid, cursor: Cursor, report: Report) -> None:
        self._grid, self._cursor, self._report = grid, cursor, report
        self.known = Knowledge(grid.size)
        self.now = 0
        self.no_floors = np.zeros(grid.size, np.int64)
        self.all_met_at = 0  # every resident block has started, or had a barrier, since this time
        self.started_at = np.zeros(grid.size, np.int64)  # by thread
        self.converged = np.zeros(grid.size, np.int64)  # when each last was in a shuffle or vote
        self.issuers: dict[int, int] = {}  # by time, for a ticket that names no thread
        self._pcs, self._strengths = array("i", [0]), bytearray(1)  # by time
        self._waited_for_copies = np.zeros(grid.size, np.int64)  # when each last did
        self._any_copies = self._any_clocks = False

    def start(self, threads: Threads) -> None:
        self.known.times[tickets.OWN_TIME :, threads.index] = self.tick()
        self.started_at[threads.index] = self.now
        self.known.identity[threads.index] = self._identities(self._grid.serials)[threads.index]
        if self._any_clocks:
            self.known.set_clock(threads.index, NOTHING)

    def tickets_later(self, threads: Threads, time: int) -> Callable[[], np.ndarray]:
        """It gives their tickets for that time, even once other blocks have taken their slots."""
        serials, index = self._grid.serials.copy(), threads.index
        return lambda: self._identities(serials)[index] | time

    def _identities(self, serials: np.ndarray) -> np.ndarray:
        """Each thread's ticket with no time, while the slots hold the blocks with these serials."""
        identities = (serials % tickets.BLOCKS << tickets.BLOCK_SHIFT).repeat(self._grid.stride)
        identities |= _thread_fields(len(serials), self._grid.stride)
        return identities

    def tick(self, strength: int = WEAK) -> int:
        """A new time, for the instruction that is being executed."""
        if self.now == TIME:
            message = (
                f"the launch is past the emulator's limit of {TIME:,} instructions that access "
                "memory"
            )
            self._report.stop(Finding("limit", "error", message))
        self._pcs.append(self._cursor.pc)
        self._strengths.append(strength)
        self.now += 1
        return self.now

    def stamp(self, thread: int) -> int:
        """A ticket that is later than all of that thread's so far."""
        return self.known.identity.item(thread) | self.tick()

    def pcs_by_time(self) -> np.ndarray:
        return np.array(self._pcs)

    def strengths(self, stamped: np.ndarray) -> np.ndarray:
        return np.frombuffer(self._strengths, np.uint8)[stamped & TIME]

    def pc_of(self, ticket: int) -> int:
        return self._pcs[ticket & TIME]

    def pcs_of(self, stamped: np.ndarray) -> np.ndarray:
        return np.frombuffer(self._pcs, np.int32)[stamped & TIME]

    def site(self, ticket: int, note: str) -> Site:
        thread = self.issuers.get(ticket & TIME, tickets.thread_of(ticket))
        block = self._grid.block_number(tickets.block_of(ticket))
        return self._report.site_in(block, thread, self.pc_of(ticket), note)

    def scope_between(self, these: Any, those: Any) -> Any:
        """The narrowest that holds the blocks of both tickets."""
        one, other, size = tickets.block_of(these), tickets.block_of(those), self._grid.cluster_size
        return GPU_WIDE - (one // size == other // size) * 1 - (one == other) * 1

    def knows(self, thread: int, ticket: int) -> bool:
        if tickets.can_be_known_by_time(ticket):
            identity, _, warp, block, copied = self.known.times[:, thread].tolist()
            if tickets.known_by_time(ticket, identity, warp, block, copied):
                return True
        return self.known.clock[thread].covers_one(ticket)

    def unknown(self, ids: np.ndarray, stamped: np.ndarray) -> np.ndarray:
        """Which of the tickets their threads do not know of. The two arrays pair up."""
        found, each = np.empty((len(ids), 4), np.int64), np.arange(len(ids))
        table, times = stamped[None], self.known.times
        count = tickets.find_unknown(each, 1, ids, table, 0, self.no_floors, False, times, found)
        pending, rows = np.zeros(len(ids), bool), found[:count, 0]
        if count:
            pending[rows] = ~self.in_clocks(ids[rows], stamped[rows])
        return pending

    def in_clocks(self, ids: np.ndarray, stamped: np.ndarray, visibly: bool = False) -> np.ndarray:
        clocks = self.known.clocks_of(ids)
        if len(clocks) == 1:
            return clocks[0][1].covers(stamped, visibly)
        covered = np.empty(len(ids), bool)
        for rows, clock in clocks:
            covered[rows] = clock.covers(stamped[rows], visibly)
        return covered

    def follows(self, ids: np.ndarray, stamped: np.ndarray) -> np.ndarray:
        """Which tickets any of these threads knows to be over, if only by a relaxed operation."""
        return self.release(ids).unmarked().covers(stamped)

    def not_following(self, threads: Threads, ticket: int) -> Threads:
        """Those that do not know it to be over, even by a relaxed operation."""
        unsure = threads[self.unknown(threads.ids, np.full(threads.count, ticket))]
        early = np.zeros(unsure.count, bool)
        for rows, clock in self.known.clocks_of(unsure.ids) if unsure else ():
            early[rows] = not clock.unmarked().covers(np.array([ticket]))[0]
        return unsure[early]

    def release(self, ids: np.ndarray, as_of: Knowledge | None = None) -> Clock:
        """All that these threads know, now or at an earlier point."""
        known = as_of or self.known
        identity, own, warp, block, copied = known.times.take(ids, axis=1)
        parts: list[Clock | np.ndarray] = [clock for _, clock in known.clocks_of(ids)]
        if self._any_copies:
            parts.append(recast(identity, Agent.COPY) | copied)
        if as_of is None and whole_warps(ids):
            identity, block = identity[::WARP], block[::WARP]
            parts.append(recast(identity, Agent.WARP) | self.tick())
        else:
            parts.append(recast(identity, Agent.WARP) | warp)
            parts.append(identity | (own if as_of else self.tick()))
        return Clock(*parts, recast(identity, Agent.BLOCK) | block)

    def as_of_last_barrier(self, thread: int) -> Clock:
        """The ordinary accesses that its block made before all of its threads last met."""
        block = recast(self.known.identity.item(thread), Agent.BLOCK)
        return Clock.of(block | self.known.block.item(thread))

    def acquire(self, ids: np.ndarray, clock: Clock) -> None:
        for rows, own in self.known.clocks_of(ids):
            if (joined := own | clock) is not own:
                self.replace_clock(ids[rows], joined)

    def replace_clock(self, ids: np.ndarray, clock: Clock) -> None:
        self.known.set_clock(ids, clock)
        self._any_clocks = True

    def learn_of_copies(self, threads: Threads, until: np.ndarray) -> None:
        """Each thread has waited for the cp.async that it issued up to its time in `until`."""
        self.known.copied[threads.index] = np.maximum(self.known.copied[threads.index], until)
        self._waited_for_copies[threads.index] = self.tick()
        self._any_copies = True

    def synchronize(self, ids: np.ndarray) -> None:
        """Any threads learn all that any of them knows."""
        self.replace_clock(ids, self.release(ids))

    def synchronize_warps(self, threads: Threads) -> None:
        """For warps that have come with all of their live threads."""
        self._share(threads, threads.warps, self.known.warp)
        self.known.warp[threads.index] = self.tick()

    def synchronize_blocks(self, threads: Threads) -> None:
        """For blocks that have come with all of their threads."""
        self._share(threads, threads.slots, self.known.block)
        self.known.warp[threads.index] = self.known.block[threads.index] = self.tick()
        self.all_met_at = int(self.known.block[:: threads.stride].min())

    def _share(self, threads: Threads, groups: np.ndarray, last_met: np.ndarray) -> None:
        """Within each group, pool what the times do not carry."""
        if not (self._any_clocks or self._any_copies):
            return
        for ids in self._at_odds(threads, groups, last_met):
            parts: list[Clock | np.ndarray] = [clock for _, clock in self.known.clocks_of(ids)]
            if self._any_copies:
                parts.append(recast(self.known.identity[ids], Agent.COPY) | self.known.copied[ids])
            self.replace_clock(ids, Clock(*parts))

    def _at_odds(
        self, threads: Threads, groups: np.ndarray, last_met: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Each group in which one thread knows something that another may not."""
        serials = self.known.serial[threads.index]
        odd = self._waited_for_copies[threads.index] > last_met[threads.index]
        odd[1:] |= (serials[1:] != serials[:-1]) & (groups[1:] == groups[:-1])
        if np.count_nonzero(odd):
            which = np.bincount(groups[odd]).nonzero()[0]
            starts, ends = groups.searchsorted(which), groups.searchsorted(which, "right")
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                yield threads.ids[start:end]
