"""Asynchronous operations: cp.async, the TMA, wgmma and tcgen05 all go through here.

An operation's values are worked out when it is issued, and what it touches gets its ticket. To
complete is to make that ticket known: to the issuer when it waits for the operation's group, or to
whoever waits on the operation's mbarrier. Until then, to touch the same memory is a race.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.clocks import Clock
from labkit.emulator.state.footprints import Footprint
from labkit.emulator.state.grid import Cursor
from labkit.emulator.state.ordering import Ordering
from labkit.emulator.state.threads import Threads, runs
from labkit.emulator.state.tickets import (
    KIND_SHIFT,
    ROW_OF_AGENT,
    THREAD,
    THREAD_SHIFT,
    TIME,
    Agent,
    agent_of,
)
from labkit.hardware.targets import MAX_THREADS, WARP, WARPGROUP

_GROUPS_KEPT = 64


@dataclass(frozen=True)
class Unit:
    name: str  # of its operations, as a finding calls them
    wait: str  # how to wait for one
    width: int = 1  # how many threads issue one together
    issuer: str = ""  # what they are called, if only they can wait for it
    counts_bytes: bool = False  # on an mbarrier, which has to expect them


_WAIT_FOR_BYTES = "a wait on its mbarrier, with the right parity, after expecting all of its bytes"
UNITS = {
    Agent.MMA: Unit("tcgen05.mma", "tcgen05.commit, and a wait on its mbarrier"),
    Agent.TMEM_STORE: Unit(
        "tcgen05.st",
        "tcgen05.wait::st in the storing warp, and a barrier if that is another warp",
        WARP,
    ),
    Agent.TMEM_LOAD: Unit(
        "tcgen05.ld",
        "tcgen05.wait::ld in the loading warp, and a barrier if that is another warp",
        WARP,
    ),
    Agent.WGMMA: Unit("wgmma", "wgmma.commit_group and wgmma.wait_group", WARPGROUP, "warpgroup"),
    Agent.COPY: Unit("cp.async", "a cp.async wait that covers its group", 1, "thread"),
    Agent.BULK_LOAD: Unit("bulk copy", _WAIT_FOR_BYTES, counts_bytes=True),
    Agent.BULK_READ: Unit(
        "bulk store", "cp.async.bulk.commit_group and wait_group.read", 1, "thread"
    ),
    Agent.BULK_WRITE: Unit(
        "bulk store", "cp.async.bulk.commit_group, and wait_group without .read", 1, "thread"
    ),
    Agent.REMOTE_STORE: Unit("st.async or red.async", _WAIT_FOR_BYTES, counts_bytes=True),
    Agent.CANCEL: Unit("try_cancel", _WAIT_FOR_BYTES, counts_bytes=True),
    Agent.MAP_READ: Unit("TMA copy", "cp.async.bulk.commit_group and wait_group.read", 1, "thread"),
}
_OWN_BITS = {agent: ~((unit.width - 1) << THREAD_SHIFT) for agent, unit in UNITS.items()}


@dataclass(frozen=True)
class Signal:
    """What an operation does to an mbarrier when it completes."""

    barrier: MBarrier
    action: str  # as the trace calls it
    arrivals: int = 0
    size: int = 0  # the bytes that it delivers


@dataclass(slots=True, eq=False)
class Operation:
    """One instruction's work for a unit. Each of its threads, or warps, has a ticket for it."""

    unit: Agent
    threads: Threads
    pc: int
    step: int
    stamp: int  # a thread's ticket is `its identity & own_bits | stamp`
    own_bits: int
    ticket: int  # the first thread's
    signal: Signal | None = None  # with none, it completes with its group
    knowledge: Clock | None = None  # what its signal passes on
    footprints: list[Footprint] = field(default_factory=list)


@dataclass(frozen=True)
class GroupWait:
    """A wait for all but `count` groups, as it concerns one operation that was issued before it."""

    pc: int
    count: int
    newer_groups: int | None  # those committed after the operation's own, if it had one by then


class _Queues:
    """One unit's queue for each thread, as times."""

    def __init__(self, size: int) -> None:
        self.issued = np.zeros(size, np.int64)  # the latest
        self.finished = np.zeros(size, np.int64)  # all up to this have been waited for
        self.commits = np.zeros(size, np.int64)  # a count
        self.committed = np.zeros((_GROUPS_KEPT, size), np.int32)  # a ring of the latest
        # The latest wait for groups: its instruction and count, and `issued` and `commits` then.
        self.wait = np.zeros((4, size), np.int64)


class Operations:
    def __init__(self, size: int, cursor: Cursor, ordering: Ordering) -> None:
        self._size, self._cursor, self._ordering = size, cursor, ordering
        self.queues: dict[Agent, _Queues] = {}

    def issue(self, unit: Agent, threads: Threads, queue: int | None, strength: int) -> Operation:
        """Operations that finish in any order, although one thread issues them, name a `queue`."""
        if not (queues := self.queues.get(unit)):
            queues = self.queues[unit] = _Queues(self._size)
        queues.issued[threads.index] = time = self._ordering.tick(strength)
        stamp, own_bits = unit << KIND_SHIFT | time, _OWN_BITS[unit]
        if queue is not None:
            stamp, own_bits = stamp | queue % MAX_THREADS << THREAD_SHIFT, ~THREAD
            self._ordering.issuers[time] = threads.first % threads.stride
        ticket = self._ordering.known.identity.item(threads.first) & own_bits | stamp
        return Operation(unit, threads, self._cursor.pc, self._cursor.step, stamp, own_bits, ticket)

    def tickets(self, operation: Operation) -> np.ndarray:
        """One for each of its threads."""
        identity = self._ordering.known.identity[operation.threads.index]
        return identity & operation.own_bits | operation.stamp

    def commit(self, unit: Agent, threads: Threads) -> None:
        """All that each thread has issued since it last did this becomes a group."""
        if queues := self.queues.get(unit):
            ring_place = queues.commits[threads.index] % _GROUPS_KEPT
            queues.committed[ring_place, threads.ids] = queues.issued[threads.index]
            queues.commits[threads.index] += 1

    def finish(self, unit: Agent, threads: Threads, pending_groups: int | None = None) -> None:
        """The threads wait for all but their latest groups, or else for all that they issued."""
        if not (queues := self.queues.get(unit)):
            return
        until = queues.issued[threads.index]
        if pending_groups is not None:
            commits = queues.commits[threads.index]
            queues.wait[:2, threads.index] = [[self._cursor.pc], [pending_groups]]
            queues.wait[2:, threads.index] = until, commits
            place = commits - 1 - min(pending_groups, _GROUPS_KEPT - 1)
            until = queues.committed[place % _GROUPS_KEPT, threads.ids].astype(np.int64)
        self.finish_until(unit, threads, until)

    def finish_until(self, unit: Agent, threads: Threads, until: np.ndarray) -> None:
        """Each thread knows that all which it issued up to its time is done."""
        queues = self.queues[unit]
        news = until > queues.finished[threads.index]
        if not (count := np.count_nonzero(news)):
            return
        if count < threads.count:
            threads, until = threads[news], until[news]
        queues.finished[threads.index] = until
        if unit in ROW_OF_AGENT:  # every thread or warp has its own, which is too many for clocks
            self._ordering.learn_of_own(unit, threads, until)
            return
        done = self._tickets_at(unit, threads.index, until)
        for rows in runs(done):
            self._ordering.acquire(threads.ids[rows], Clock(done[rows][:1]))

    def wait_after(self, issuer: int, ticket: int) -> GroupWait | None:
        """The issuer's latest wait for groups, if that came after it issued this operation."""
        queues, time = self.queues[agent_of(ticket)], ticket & TIME
        pc, count, issued, commits = queues.wait[:, issuer].tolist()
        if issued < time:
            return None
        commits_since_issue = np.count_nonzero(queues.committed[:, issuer] >= time)
        before_the_wait = int(commits_since_issue - (queues.commits[issuer] - commits))
        return GroupWait(pc, count, before_the_wait - 1 if before_the_wait > 0 else None)

    def are_finished(self, unit: Agent, threads: Threads, tickets: np.ndarray) -> np.ndarray:
        """Whether each thread has itself waited for its ticket."""
        queues = self.queues.get(unit)
        return tickets & TIME <= (queues.finished[threads.index] if queues else 0)

    def unfinished(self, unit: Agent, threads: Threads) -> np.ndarray:
        """The ticket of each thread's latest operation, if it has not waited for that."""
        queues, ids = self.queues[unit], threads.ids
        ids = ids[queues.issued[ids] > queues.finished[ids]]
        return self._tickets_at(unit, ids, queues.issued[ids])

    def _tickets_at(self, unit: Agent, index: Any, times: np.ndarray) -> np.ndarray:
        return self._ordering.known.identity[index] & _OWN_BITS[unit] | times | unit << KIND_SHIFT

    def start(self, threads: Threads) -> None:
        for queues in self.queues.values():
            queues.issued[threads.index] = 0
            queues.finished[threads.index] = self._ordering.now
