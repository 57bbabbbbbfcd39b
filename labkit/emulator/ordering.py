"""Happens-before: what each thread knows to have happened.

Every access is stamped with a ticket. An asynchronous operation's values are worked out when it is
issued, and what it touches is stamped too. To touch the same memory, a thread must know of that
ticket through its waits and barriers. So a race is found whichever way the threads happened to run.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit.emulator import clocks
from labkit.emulator.clocks import NOTHING, TIME, Agent, Clock, recast
from labkit.emulator.threads import Threads
from labkit.hardware.targets import MAX_THREADS, WARP
from labkit.results import Finding, Site

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

# How far an access is morally strong, in the PTX memory model's words.
WEAK, BLOCK_WIDE, GPU_WIDE = range(3)


class Knowledge:
    """For each thread of the window. Most kernels need only the times, which NumPy keeps fast."""

    def __init__(self, size: int) -> None:
        # It knows what was done up to these times by itself, its warp, its block and its cp.async.
        self.times = np.zeros((4, size), np.int64)
        self.own, self.warp, self.block, self.copied = self.times
        self.clock = np.full(size, NOTHING)  # all else
        self.serial = np.zeros(size, np.int64)  # of that clock

    def set_clock(self, index: Any, clock: Clock) -> None:
        self.clock[index], self.serial[index] = clock, clock.serial

    def clocks_of(self, ids: np.ndarray) -> Iterator[tuple[Any, Clock]]:
        """Each clock among these threads, with the rows that have it."""
        serials = self.serial[ids]
        if (serials == serials[0]).all():
            yield slice(None), self.clock[ids[0]]
            return
        order = np.argsort(serials, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(serials[order])) + 1):
            yield rows, self.clock[ids[rows[0]]]


class Ordering:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.agents = np.zeros(machine.size, np.int64)  # each thread's ticket, with no time
        self.known = Knowledge(machine.size)
        self.converged = np.zeros(machine.size, np.int64)  # when it last was in a shuffle or vote
        self.has_news = np.zeros(machine.size, bool)  # knows what its warp may not
        self.now = 0
        self._pcs, self._strengths = array("i", [0]), bytearray(1)  # by time
        self.issuers: dict[int, int] = {}  # by time, for a ticket that names no thread

    def admit(self, threads: Threads) -> None:
        blocks = self.machine.block_numbers[threads.slots] % clocks.BLOCKS
        in_block = threads.in_block << clocks.THREAD_SHIFT
        self.agents[threads.index] = blocks << clocks.BLOCK_SHIFT | in_block
        self.known.times[:, threads.index] = self.tick()
        self.known.set_clock(threads.index, NOTHING)
        self.has_news[threads.index] = False

    def tick(self, strength: int = WEAK) -> int:
        """A new time, for the instruction that is being executed."""
        if self.now == TIME:
            message = f"the launch is past the emulator's limit of {TIME:,} memory steps"
            self.machine.report.stop(Finding("limit", "error", message))
        self._pcs.append(self.machine.pc)
        self._strengths.append(strength)
        self.now += 1
        return self.now

    def issue(self, agent: Agent, thread: int) -> int:
        """A ticket that is later than all of that agent's so far."""
        return int(recast(self.agents[thread], agent)) | self.tick()

    def strengths(self, tickets: np.ndarray) -> np.ndarray:
        return np.frombuffer(self._strengths, np.uint8)[tickets & TIME]

    def pc_of(self, ticket: int) -> int:
        return self._pcs[ticket & TIME]

    def site(self, ticket: int, note: str) -> Site:
        block = clocks.block_of(ticket)
        thread = self.issuers.get(ticket & TIME, clocks.thread_of(ticket))
        return self.machine.report.site_in(block, thread, self.pc_of(ticket), note)

    def unknown(self, ids: np.ndarray, tickets: np.ndarray) -> np.ndarray:
        """Which of the tickets their threads do not know of. The two arrays pair up."""
        known, apart = self.known, (tickets ^ self.agents[ids]) >> clocks.THREAD_SHIFT
        until = np.where(apart < WARP, known.warp[ids], known.block[ids] * (apart < MAX_THREADS))
        is_own_copy = apart << clocks.THREAD_SHIFT == Agent.COPY << clocks.KIND_SHIFT
        until = np.where(is_own_copy, known.copied[ids], until)
        pending = (apart != 0) & (tickets & TIME > until)
        if pending.any():
            pending[pending] = ~self.in_clocks(ids[pending], tickets[pending])
        return pending

    def in_clocks(self, ids: np.ndarray, tickets: np.ndarray) -> np.ndarray:
        covered, wanted = np.zeros(len(ids), bool), clocks.proofs(tickets)
        for rows, clock in self.known.clocks_of(ids):
            covered[rows] = clock.covers(wanted[:, rows])
        return covered

    def unknown_to(self, thread: int, tickets: np.ndarray) -> np.ndarray:
        """As `unknown`, for one thread and tickets of any shape, which come in long runs."""
        flat = tickets.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-1))
        pending = self.unknown(np.full(len(starts), thread), flat[starts])
        return pending.repeat(np.diff(starts, append=flat.size)).reshape(tickets.shape)

    def release(self, ids: np.ndarray, as_of: Knowledge | None = None) -> Clock:
        """All that these threads of one block know, now or at an earlier point."""
        known, agents = as_of or self.known, self.agents[ids]
        parts = [clock.tickets for _, clock in known.clocks_of(ids)]
        parts += [recast(agents[0], Agent.BLOCK) | known.block[ids].max()]
        if as_of is None and _whole_warps(ids):
            parts += [recast(agents[::WARP], Agent.WARP) | self.tick()]
        else:
            parts += [recast(agents, Agent.WARP) | known.warp[ids]]
            parts += [agents | (known.own[ids] if as_of else self.tick())]
        if self.machine.program.copies:
            parts += [recast(agents, Agent.COPY) | known.copied[ids]]
        return Clock(*parts)

    def acquire(self, ids: np.ndarray, clock: Clock) -> None:
        for rows, own in list(self.known.clocks_of(ids)):
            if (joined := own | clock) is not own:
                self.known.set_clock(ids[rows], joined)
                self.has_news[ids[rows]] = True

    def synchronize(self, ids: np.ndarray) -> None:
        """Any threads of one block learn all that any of them knows."""
        self.known.set_clock(ids, self.release(ids))

    def synchronize_warps(self, threads: Threads) -> None:
        """For warps that have come with all of their live threads."""
        if self.has_news[threads.index].any():
            for _, warp in threads.split(threads.warps):
                if self.has_news[warp.index].any():
                    self._share(warp.ids)
            self.has_news[threads.index] = False
        self.known.warp[threads.index] = self.tick()

    def synchronize_blocks(self, threads: Threads) -> None:
        """For blocks that have come with all of their threads."""
        if self.machine.program.copies or self.known.serial[threads.index].any():
            for _, block in threads.split(threads.slots):
                self._share(block.ids)
            self.has_news[threads.index] = False
        self.known.warp[threads.index] = self.known.block[threads.index] = self.tick()

    def _share(self, ids: np.ndarray) -> None:
        joined = NOTHING
        for _, clock in self.known.clocks_of(ids):
            joined |= clock
        if self.machine.program.copies:
            joined |= Clock(recast(self.agents[ids], Agent.COPY) | self.known.copied[ids])
        self.known.set_clock(ids, joined)


def _whole_warps(ids: np.ndarray) -> bool:
    """For ascending threads, which fill a warp if every 32 of them begin and end in one."""
    return len(ids) % WARP == 0 and bool(
        (ids[::WARP] // WARP == ids[WARP - 1 :: WARP] // WARP).all()
    )
