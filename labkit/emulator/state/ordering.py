"""Happens-before: what each thread knows to have happened.

Every access is stamped with a ticket. To touch the same memory, another thread must know of that
ticket through its waits and barriers. So a race is found whichever way the threads happened to run.
"""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.emulator.state import tickets
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.grid import Cursor, Grid
from labkit.emulator.state.report import Report
from labkit.emulator.state.threads import Threads, rows_by_value, whole_warps
from labkit.emulator.state.tickets import (
    BLOCK_TIME,
    COPY_TIME,
    OWN_TIME,
    ROW_OF_AGENT,
    TIME,
    TMEM_LOAD_TIME,
    TMEM_STORE_TIME,
    WARP_TIME,
    Agent,
    from_times,
    recast,
)
from labkit.hardware.targets import WARP
from labkit.results import Finding, Site

# How far an access is morally strong, in the PTX memory model's words.
WEAK, BLOCK_WIDE, CLUSTER_WIDE, GPU_WIDE = range(4)

_COPY_ROW, _TMEM_ROWS = slice(COPY_TIME, COPY_TIME + 1), slice(TMEM_STORE_TIME, None)
_SHORTEST_RUN = 16  # of rows with one clock, on average, for which it pays to take them in turn


class Knowledge:
    """For each resident thread. Most kernels need only the times, which NumPy keeps fast."""

    def __init__(self, size: int) -> None:
        self.times = np.zeros((TMEM_LOAD_TIME + 1, size), np.int64)  # `tickets` names the rows
        self.identity, _, self.own, self.warp, self.block = self.times[: BLOCK_TIME + 1]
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
        each_clocks = rows_by_value(self.serial.take(ids))
        return [(rows, self.clock[ids[rows].item(0)]) for rows in each_clocks]


class Ordering:
    def __init__(self, grid: Grid, cursor: Cursor, report: Report) -> None:
        self._grid, self._cursor, self._report = grid, cursor, report
        self.known = Knowledge(grid.size)
        self.now, self._thread_fields = 0, np.arange(grid.stride) << tickets.THREAD_SHIFT
        self.no_floors = np.zeros(grid.size, np.int64)
        self.all_met_at = 0  # every resident block has started, or had a barrier, since this time
        self.started_at = np.zeros(grid.size, np.int64)  # by thread
        self.converged = np.zeros(grid.size, np.int64)  # when each last was in a shuffle or vote
        self.issuers: dict[int, int] = {}  # by time, for a ticket that names no thread
        self._pcs, self._strengths = array("i", [0]), bytearray(1)  # by time
        self._any_copies = self._any_transfers = self._any_clocks = False
        # When each last waited for a cp.async, and for that or a transfer to or from TMEM.
        self._waited_for_copies, self._waited = np.zeros((2, grid.size), np.int64)
        self._in_step: Threads | None = None  # whose warps have learnt nothing since they met

    def start(self, threads: Threads) -> None:
        """Their other times can stay, since those lie before all that the new threads do."""
        self.known.times[WARP_TIME : BLOCK_TIME + 1, threads.index] = self.tick()
        self.started_at[threads.index] = self.now
        by_slot = self.known.identity.reshape(self._grid.slots, -1)
        self._identities(self._grid.serials, by_slot)
        if self._any_clocks:
            self.known.set_clock(threads.index, NOTHING)

    def tickets_later(self, threads: Threads, time: int) -> Callable[[], np.ndarray]:
        """It gives their tickets for that time, even once other blocks have taken their slots."""
        serials, index = self._grid.serials.copy(), threads.index
        return lambda: self._identities(serials).ravel()[index] | time

    def _identities(self, serials: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Each thread's ticket with no time, by slot, while the slots hold these blocks."""
        blocks = serials[:, None] % tickets.BLOCKS << tickets.BLOCK_SHIFT
        identities: np.ndarray = np.bitwise_or(blocks, self._thread_fields, out)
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
        if tickets.is_in_times(ticket, self.known.times, thread):
            return True
        return self.known.clock[thread].covers_one(ticket)

    def anyone_knows(self, ids: np.ndarray, ticket: int) -> bool:
        issuer = ids[self.known.identity[ids] == recast(ticket, Agent.THREAD) & ~TIME]
        if len(issuer) and self.knows(issuer.item(0), ticket):
            return True
        return not self.unknown(ids, np.full(len(ids), ticket)).all()

    def clocks_have_all(self, ids: np.ndarray, found: np.ndarray) -> bool:
        """For the rows from `find_unknown`. It is quick, and may also say no because it gave up."""
        for _ in range(len(found) // _SHORTEST_RUN + 1):
            clock = self.known.clock[ids.item(found.item(0))]
            count = tickets.count_covered(found, ids, self.known.serial, clock.tickets)
            if count in (0, len(found)):
                return count > 0
            found = found[count:]
        return False

    def unknown(self, ids: np.ndarray, stamped: np.ndarray) -> np.ndarray:
        """Which of the tickets their threads do not know of. The two arrays pair up.

        It is not for the tickets of tcgen05.ld and tcgen05.st, about which `knows` can be asked.
        """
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
        times = known.times.take(ids, axis=1)
        parts: list[Clock | np.ndarray] = [clock for _, clock in known.clocks_of(ids)]
        first = COPY_TIME if self._any_copies else OWN_TIME
        end = len(times) if self._any_transfers else BLOCK_TIME + 1
        if as_of is None and whole_warps(ids):
            if self._any_copies:
                parts.append(from_times(times, _COPY_ROW)[0])
            times, first = times[:, ::WARP], WARP_TIME
            times[WARP_TIME] = self.tick()
        elif as_of is None:
            times[OWN_TIME] = self.tick()
        return Clock(*parts, from_times(times, slice(first, end)).ravel())

    def as_of_last_barrier(self, thread: int) -> Clock:
        """The ordinary accesses that its block made before all of its threads last met."""
        block = recast(self.known.identity.item(thread), Agent.BLOCK)
        return Clock.of(block | self.known.block.item(thread))

    def acquire(self, ids: np.ndarray, clock: Clock) -> None:
        for rows, own in self.known.clocks_of(ids):
            if (joined := own | clock) is not own:
                self.replace_clock(ids[rows], joined)

    def replace_clock(self, index: np.ndarray | slice, clock: Clock) -> None:
        self.known.set_clock(index, clock)
        self._any_clocks, self._in_step = True, None

    def learn_of_own(self, unit: Agent, threads: Threads, until: np.ndarray) -> None:
        """Each thread has waited for what it issued to that unit, up to its time in `until`."""
        times = self.known.times[ROW_OF_AGENT[unit]]
        times[threads.index] = np.maximum(times[threads.index], until)
        self._waited[threads.index] = self.tick()
        if unit is Agent.COPY:
            self._waited_for_copies[threads.index] = self.now
            self._any_copies, self._in_step = True, None
        else:
            self._any_transfers = True

    def synchronize(self, ids: np.ndarray) -> None:
        """Any threads learn all that any of them knows."""
        self.replace_clock(ids, self.release(ids))

    def synchronize_warps(self, threads: Threads) -> None:
        """For warps that have come with all of their live threads."""
        if (self._any_clocks or self._any_copies) and threads is not self._in_step:
            has_waited = self._waited_for_copies[threads.index] > self.known.warp[threads.index]
            self._share(threads, threads.warps, has_waited)
        self.known.warp[threads.index], self._in_step = self.tick(), threads

    def synchronize_blocks(self, threads: Threads) -> None:
        """For blocks that have come with all of their threads."""
        if self._any_clocks or self._any_copies or self._any_transfers:
            has_waited = self._waited[threads.index] > self.known.block[threads.index]
            self._share(threads, threads.slots, has_waited)
        self.known.warp[threads.index] = self.known.block[threads.index] = self.tick()
        self.all_met_at, self._in_step = int(self.known.block[:: threads.stride].min()), threads

    def _share(self, threads: Threads, groups: np.ndarray, has_waited: np.ndarray) -> None:
        """Within each group, pool what the times of its warps and its block do not carry."""
        if not (at_odds := self._at_odds(threads, groups, has_waited)):
            return
        known, times = self.known, self.known.times[:, threads.index]
        own = []  # tables of tickets, with a column for each so many threads
        if np.count_nonzero(has_waited):
            if self._any_copies:
                own.append((from_times(times, _COPY_ROW), 1))
            if self._any_transfers:
                width = WARP if whole_warps(threads.ids) else 1
                own.append((from_times(times[:, ::width], _TMEM_ROWS), width))
        for start, end in at_odds:
            group = threads[start:end]
            clocks = [clock for _, clock in known.clocks_of(group.ids)]
            news = [each[:, start // width : end // width].ravel() for each, width in own]
            self.replace_clock(group.index, Clock(*clocks, *news))

    def _at_odds(
        self, threads: Threads, groups: np.ndarray, has_waited: np.ndarray
    ) -> list[tuple[int, int]]:
        """The rows of each group in which one thread knows something that another may not."""
        serials = self.known.serial[threads.index]
        odd = has_waited.copy()
        odd[1:] |= (serials[1:] != serials[:-1]) & (groups[1:] == groups[:-1])
        if not np.count_nonzero(odd):
            return []
        which = np.bincount(groups[odd]).nonzero()[0]
        starts, ends = groups.searchsorted(which), groups.searchsorted(which, "right")
        return list(zip(starts.tolist(), ends.tolist(), strict=True))
