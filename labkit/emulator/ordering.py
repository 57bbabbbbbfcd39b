"""Which asynchronous operations each warp knows to have finished.

An operation's values are worked out when it is issued, and all that it touches is stamped with its
ticket. To touch them again, a warp must have waited for that ticket, or have synchronised with a
warp that did. So a missing wait is found whichever way the warps happened to run.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.threads import Threads
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.targets import WARP
from labkit.ptx.syntax import Register
from labkit.results import Site

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine


class Stream(IntEnum):
    """A warp's operations of one stream finish in order."""

    MMA = 0
    STORE = 1
    LOAD = 2
    LOAD_ISSUED = 3  # a tcgen05.ld has at least begun
    WGMMA = 4


REMEDY = {
    Stream.MMA: "tcgen05.commit, and a wait on its mbarrier",
    Stream.STORE: "tcgen05.wait::st in the storing warp, and a barrier if that is another warp",
    Stream.LOAD: "tcgen05.wait::ld in the loading warp, and a barrier if that is another warp",
    Stream.WGMMA: "wgmma.commit_group and wgmma.wait_group",
}

# A ticket is one integer, so that NumPy can hold many: serial number, pc, thread and stream, from
# the high bits to the low. A later ticket is larger, and 0 stands for no operation.
_THREAD_SHIFT, _PC_SHIFT, _SERIAL_SHIFT = 3, 13, 33


def stream_of(ticket: int) -> Stream:
    return Stream(ticket & 7)


def thread_of(ticket: int) -> int:
    return ticket >> _THREAD_SHIFT & 1023


class Clocks:
    """One block's vector clocks: `known[warp, stream, issuing warp]` is a ticket."""

    def __init__(self, machine: Machine, slot: int) -> None:
        self.machine, self.slot = machine, slot
        warps = machine.stride // WARP
        self.known = np.zeros((warps, len(Stream), warps), np.int64)
        self.issued = np.zeros((len(Stream), warps), np.int64)
        self.through_memory = np.zeros_like(self.issued)  # passed on by flags and atomics
        self.latest_mma: dict[int, int] = {}  # by thread, because a commit covers only its own
        self.wgmma_groups: dict[int, list[int]] = defaultdict(list)  # by warp
        # For each issuing warp: its latest operation to read each 16 bytes of shared memory.
        self.fetched: dict[int, np.ndarray] = defaultdict(
            lambda: np.zeros(machine.memory.shared.shape[1] // CHUNK, np.int64)
        )
        self._serial = itertools.count(1)

    def issue(self, stream: Stream, thread: int) -> int:
        ticket = next(self._serial) << _SERIAL_SHIFT | self.machine.pc << _PC_SHIFT
        ticket |= thread << _THREAD_SHIFT | stream
        self.issued[stream, thread // WARP] = ticket
        return ticket

    def finish(self, stream: Stream, warp: int) -> None:
        """The warp has waited for all of its own operations in this stream."""
        self.known[warp, stream, warp] = self.issued[stream, warp]

    def release(self, warps: np.ndarray | list[int]) -> np.ndarray:
        """All that these warps know."""
        return self.known[warps].max(axis=0)

    def acquire(self, warps: np.ndarray | list[int], knowledge: np.ndarray) -> None:
        self.known[warps] = np.maximum(self.known[warps], knowledge)

    def unfinished(
        self, warps: np.ndarray | int, tickets: np.ndarray, stream: Stream | None = None
    ) -> np.ndarray:
        """Which of the tickets the warps do not know to have finished."""
        streams = tickets & 7 if stream is None else stream
        return tickets > self.known[warps, streams, (tickets >> _THREAD_SHIFT & 1023) // WARP]

    def site(self, ticket: int, note: str) -> Site:
        pc = ticket >> _PC_SHIFT & (2 ** (_SERIAL_SHIFT - _PC_SHIFT) - 1)
        thread = self.slot * self.machine.stride + thread_of(ticket)
        return self.machine.report.site(thread, pc, note)

    def check_overwrite(self, threads: Threads, addresses: np.ndarray) -> None:
        """Shared memory must stay as it is while a tensor core may be reading it."""
        for fetched in self.fetched.values():
            tickets = fetched[addresses // CHUNK]
            if (early := self.unfinished(threads.in_block // WARP, tickets)).any():
                row = int(early.argmax())
                ticket = int(tickets[row])
                message = (
                    f"shared address {addresses[row]:#x} is overwritten while an MMA may still be "
                    f"reading it. It needs {REMEDY[stream_of(ticket)]}"
                )
                self.machine.report.fail(
                    "race", message, threads, row, self.site(ticket, "the MMA")
                )


def order_through_memory(threads: Threads, releases: bool, acquires: bool) -> None:
    """Flags and atomics synchronise too. Any such write is taken to reach any later such read."""
    if threads.machine.program.asynchronous:
        for _, group in threads.split(threads.slots):
            clocks, warps = group.block.clocks, np.unique(group.in_block // WARP)
            assert clocks
            if releases:
                clocks.through_memory = np.maximum(clocks.through_memory, clocks.release(warps))
            if acquires:
                clocks.acquire(warps, clocks.through_memory)


class Accumulators:
    """The ticket of the wgmma, if any, whose result each register holds."""

    def __init__(self, machine: Machine) -> None:
        self.tickets: dict[Register, np.ndarray] = defaultdict(
            lambda: np.zeros(machine.size, np.int64)
        )
        self.waited_for = np.zeros(machine.size, np.int64)  # by each thread

    def reset(self, threads: Threads) -> None:
        for tickets in (*self.tickets.values(), self.waited_for):
            tickets[threads.index] = 0

    def check(self, register: Register, threads: Threads) -> None:
        tickets = self.tickets[register][threads.index]
        if (early := tickets > self.waited_for[threads.index]).any():
            row = int(early.argmax())
            clocks = threads.machine.blocks[threads.slots[row]].clocks
            assert clocks
            message = (
                f"the accumulator {register.name} is read before its wgmma is known to have "
                f"finished. It needs {REMEDY[Stream.WGMMA]}"
            )
            wgmma = clocks.site(int(tickets[row]), "the wgmma")
            threads.machine.report.fail("race", message, threads, row, wgmma)
