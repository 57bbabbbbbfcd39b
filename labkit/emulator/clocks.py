"""Tickets, which say who did something and when, and clocks, which say what someone knows of.

A ticket is one integer, so that NumPy can hold many. From the high bits to the low, it has two
marks, an agent (its kind, block and thread), and a time. 0 stands for nothing. A clock is a sorted
array with the latest ticket of each agent, and it covers that agent's earlier tickets too.
"""

import itertools
from enum import IntEnum
from typing import Any

import numpy as np

from labkit.hardware.targets import MAX_THREADS, WARP

THREAD_SHIFT, BLOCK_SHIFT, KIND_SHIFT = 25, 35, 57
TIME = 2**THREAD_SHIFT - 1
BLOCKS = 2 ** (KIND_SHIFT - BLOCK_SHIFT)
KIND = 15 << KIND_SHIFT
UNFENCED = 1 << 61  # learnt from a flag, with no fence since
BLOCK_ONLY = 1 << 62  # published by a fence or release that reaches only its own block
_LONGEST = 2**16


class Agent(IntEnum):
    """What one agent does finishes in order."""

    THREAD = 0
    WARP = 1  # in a clock, these two stand for each of their threads
    BLOCK = 2
    MMA = 3  # tcgen05.mma and tcgen05.cp
    TMEM_STORE = 4
    TMEM_LOAD = 5
    WGMMA = 6
    COPY = 7  # cp.async
    BULK_LOAD = 8  # its thread field numbers the mbarrier that it completes on
    BULK_READ = 9  # a bulk store's two halves, which can be waited for separately
    BULK_WRITE = 10


# Each asynchronous agent's instruction, and how to wait for it.
WAITS = {
    Agent.MMA: ("tcgen05.mma", "tcgen05.commit, and a wait on its mbarrier"),
    Agent.TMEM_STORE: (
        "tcgen05.st",
        "tcgen05.wait::st in the storing warp, and a barrier if that is another warp",
    ),
    Agent.TMEM_LOAD: (
        "tcgen05.ld",
        "tcgen05.wait::ld in the loading warp, and a barrier if that is another warp",
    ),
    Agent.WGMMA: ("wgmma", "wgmma.commit_group and wgmma.wait_group"),
    Agent.COPY: (
        "cp.async",
        "a cp.async wait that covers its group, and then a barrier if another thread copied it",
    ),
    Agent.BULK_LOAD: (
        "bulk copy",
        "a wait on its mbarrier, with the right parity, after expecting all of its bytes",
    ),
    Agent.BULK_READ: ("bulk store", "cp.async.bulk.commit_group and wait_group.read"),
    Agent.BULK_WRITE: ("bulk store", "cp.async.bulk.commit_group, and wait_group without .read"),
}


def agent_of(ticket: int) -> Agent:
    return Agent(ticket >> KIND_SHIFT & 15)


def thread_of(tickets: Any) -> Any:
    return tickets >> THREAD_SHIFT & (MAX_THREADS - 1)


def block_of(tickets: Any) -> Any:
    return tickets >> BLOCK_SHIFT & (BLOCKS - 1)


def recast(tickets: Any, agent: Agent) -> Any:
    """The same thread and time for another kind of agent, or that thread's warp or block."""
    spare = {Agent.WARP: WARP - 1, Agent.BLOCK: MAX_THREADS - 1}.get(agent, 0) << THREAD_SHIFT
    return tickets & ~(KIND | spare) | int(agent) << KIND_SHIFT


class Clock:
    """It never changes, so threads that know the same share one."""

    _serials = itertools.count()

    def __init__(self, *tickets: Any) -> None:
        merged = _latest(np.concatenate(tickets, axis=None) if tickets else np.zeros(0, np.int64))
        if len(merged) > _LONGEST:  # forget which thread of a block: that can only hide a race
            is_plain = merged & KIND <= Agent.WARP << KIND_SHIFT
            merged = _latest(np.where(is_plain, recast(merged, Agent.BLOCK), merged))
        self.tickets, self.serial = merged, next(self._serials)

    def __or__(self, other: "Clock") -> "Clock":
        if other is self or not len(other.tickets):
            return self
        if not len(self.tickets):
            return other
        joined = Clock(self.tickets, other.tickets)
        return self if joined.tickets.tobytes() == self.tickets.tobytes() else joined

    def covers(self, wanted: np.ndarray) -> np.ndarray:
        """For each column of `proofs`, whether the clock has any of them."""
        if not len(self.tickets):
            return np.zeros(wanted.shape[1], bool)
        found = self.tickets.take(self.tickets.searchsorted(wanted), mode="clip")
        return np.logical_or.reduce((found >= wanted) & ((found ^ wanted) <= TIME))


def proofs(tickets: np.ndarray) -> np.ndarray:
    """In three rows, the ways to know of each ticket: as itself, its warp's, or its block's."""
    is_plain = tickets & KIND == 0
    wider = (
        np.where(is_plain, recast(tickets, each), tickets) for each in (Agent.WARP, Agent.BLOCK)
    )
    return np.stack([tickets, *wider])


def _latest(tickets: np.ndarray) -> np.ndarray:
    tickets.sort()
    is_last = tickets & TIME > 0
    is_last[:-1] &= (tickets[1:] ^ tickets[:-1]) > TIME
    return tickets[is_last]


NOTHING = Clock()  # its serial is 0
