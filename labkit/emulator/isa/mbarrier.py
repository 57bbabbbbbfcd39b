"""mbarrier: a counter of arrivals and bytes in shared memory, whose phases threads wait for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from labkit.emulator import memory
from labkit.emulator.clocks import NOTHING, TIME, Agent, Clock
from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.load_store import ORDERINGS, SCOPES
from labkit.emulator.isa.move import space_of
from labkit.emulator.machine import Block
from labkit.emulator.operands import Operand
from labkit.emulator.threads import Threads

MAX_COUNT = 2**20 - 1


@dataclass
class MBarrier:
    address: int
    expected: int
    pending: int
    made: int  # the ticket of its init
    phase: int = 0
    bytes_owed: int = 0
    # What the threads that have arrived know, and what a wait for a finished phase passes on.
    arriving: Clock = NOTHING
    published: Clock = NOTHING

    def __str__(self) -> str:
        owed = f"{self.pending} of {self.expected} arrivals"
        if self.bytes_owed > 0:
            owed += f" and {self.bytes_owed} bytes"
        elif self.bytes_owed:
            owed += f", and has had {-self.bytes_owed} bytes more than it was told to expect"
        return f"whose phase {self.phase} (parity {self.phase % 2}) is still owed {owed}"

    def arrive(self, count: int, knowledge: Clock = NOTHING) -> None:
        self.arriving |= knowledge
        self.pending -= count
        if self.pending == 0 and self.bytes_owed == 0:
            self.phase, self.pending = self.phase + 1, self.expected
            self.published = self.arriving


@dataclass(frozen=True)
class Commit:
    """The arrival of a tcgen05.commit. It is made as late as possible: when a wait needs it."""

    thread: Threads
    pc: int
    barrier: MBarrier
    knowledge: Clock


def _deliver_commits(block: Block, barrier: MBarrier) -> bool:
    """Make the next arrival that `barrier` is due, after those that its thread committed first."""
    for position, commit in enumerate(block.commits):
        if commit.barrier is barrier:
            earlier = block.commits[: position + 1]
            due = [each for each in earlier if each.thread.first == commit.thread.first]
            block.commits = [each for each in block.commits if not any(each is d for d in due)]
            for each in due:
                each.barrier.arrive(1, each.knowledge)
                each.thread.machine.recorder.mbarrier(
                    each.thread, each.barrier, "commit", 1, each.pc
                )
            return True
    return False


Group = tuple[np.ndarray, Threads, int]


def addressed(
    d: Decoder, operand: Operand, space: str = ""
) -> Callable[[Threads], Iterator[Group]]:
    """For each mbarrier that some threads name: their rows, those threads, and its address."""
    d.ignore("b64", *SCOPES, *ORDERINGS)
    space = space or space_of(d)
    read_address = d.address(operand, space)

    def groups(threads: Threads) -> Iterator[Group]:
        machine = threads.machine
        accesses = machine.memory.locate(threads, space, read_address(threads), 8, "mbarrier use")
        for access in accesses:
            if access.region.space != "shared":
                message = f"an mbarrier must be in shared memory, not in {access.region.name}"
                machine.report.fail("out-of-bounds", message, access.threads)
        (access,) = accesses
        order = np.argsort(access.offsets, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(access.offsets[order])) + 1):
            yield rows, Threads(machine, threads.ids[rows]), int(access.addresses[rows[0]])

    return groups


def barrier_at(threads: Threads, address: int) -> MBarrier:
    barrier: MBarrier | None = threads.block.mbarriers.get(address)
    if barrier is None:
        message = f"the mbarrier at shared address {address:#x} has not been initialised"
        threads.machine.report.fail("uninitialized", message, threads)
    ordering = threads.machine.ordering
    if (barrier.made & TIME) > ordering.known.block[threads.first]:
        early = ordering.unknown(threads.ids, np.full(threads.count, barrier.made))
        if early.any():
            message = f"the mbarrier at shared address {address:#x} may not be initialised yet"
            init, fix = ordering.site(barrier.made, "its init"), "put a barrier after the init"
            threads.machine.report.fail(
                "race", message, threads, int(early.argmax()), init, fix=fix
            )
    return barrier


@instruction("mbarrier.init")
def initialize(d: Decoder) -> Execute:
    groups, read_count = addressed(d, 0), d.source(1, "u32")

    def execute(threads: Threads) -> None:
        for _, group, address in groups(threads):
            count = int(read_count(group)[0])
            if not 1 <= count <= MAX_COUNT:
                message = f"an mbarrier expects 1 to {MAX_COUNT} arrivals, not {count}"
                threads.machine.report.fail("limit", message, group)
            made = threads.machine.ordering.issue(Agent.THREAD, group.first)
            barrier = group.block.mbarriers[address] = MBarrier(address, count, count, made)
            threads.machine.recorder.mbarrier(group, barrier, "init", count)
        threads.machine.progress.changed()

    return execute


@instruction("mbarrier.inval")
def invalidate(d: Decoder) -> Execute:
    groups = addressed(d, 0)

    def execute(threads: Threads) -> None:
        for _, group, address in groups(threads):
            group.block.mbarriers.pop(address, None)

    return execute


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(d: Decoder) -> Execute:
    groups, read_bytes = addressed(d, 0), d.source(1, "u32")
    sign, action = (1, "expect") if d.name.endswith("expect_tx") else (-1, "deliver")

    def execute(threads: Threads) -> None:
        for _, group, address in groups(threads):
            barrier = barrier_at(group, address)
            size = int(read_bytes(group).sum())
            barrier.bytes_owed += sign * size
            barrier.arrive(0)
            threads.machine.recorder.mbarrier(group, barrier, action, size)
        threads.machine.progress.changed()

    return execute


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(d: Decoder) -> Execute:
    """The state that it returns is opaque. Here it holds the pending count and the phase."""
    d.ignore("noComplete")
    expects_bytes, drops = d.flag("expect_tx"), d.name.endswith("drop")
    groups, write = addressed(d, 1), d.target(0, "b64")
    extra = d.text(2) if len(d.operands) > 2 else "1"
    read_count = d.source("1" if expects_bytes else extra, "u32")
    read_bytes = d.source(extra if expects_bytes else "0", "u32")

    def execute(threads: Threads) -> None:
        states, recorder = np.zeros(threads.count, np.int64), threads.machine.recorder
        for rows, group, address in groups(threads):
            barrier = barrier_at(group, address)
            counts, owed = read_count(group).astype(np.int64), read_bytes(group)
            while len(rows):  # once for each phase that these arrivals fall in
                totals = counts.cumsum()
                taken = int(np.searchsorted(totals, barrier.pending, side="right"))
                if not taken:
                    message = f"an arrival of {counts[0]} is too many for the mbarrier, {barrier}"
                    fix = "match its count to the arrivals, and wait for a phase before the next"
                    threads.machine.report.fail("limit", message, threads, int(rows[0]), fix=fix)
                pending_before = barrier.pending - totals[:taken] + counts[:taken]
                states[rows[:taken]] = pending_before << 32 | barrier.phase
                arriving, count = (
                    Threads(threads.machine, threads.ids[rows[:taken]]),
                    int(totals[taken - 1]),
                )
                if size := int(owed[:taken].sum()):
                    barrier.bytes_owed += size
                    recorder.mbarrier(arriving, barrier, "expect", size)
                barrier.expected -= drops * count
                barrier.arrive(count, threads.machine.ordering.release(arriving.ids))
                recorder.mbarrier(arriving, barrier, "arrive", count)
                rows, counts, owed = rows[taken:], counts[taken:], owed[taken:]
        write(threads, states)
        threads.machine.progress.changed()

    return execute


@instruction("mbarrier.pending_count")
def pending_count(d: Decoder) -> Execute:
    return d.elementwise(lambda state: state >> 32, "u32", d.type())


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def wait(d: Decoder) -> Execute:
    """Neither blocks: each says whether the phase is over, and the kernel's own loop spins."""
    read_phase = d.source(2, "u32" if d.flag("parity") else "u64")
    groups, write = addressed(d, 1), d.target(0, "pred")

    def execute(threads: Threads) -> None:
        progress = threads.machine.progress
        over, addresses = np.zeros(threads.count, bool), np.zeros(threads.count, np.int64)
        for rows, group, address in groups(threads):
            barrier, block, parity = barrier_at(group, address), group.block, read_phase(group) & 1
            # If some of these threads can pass, the phase must not move on under them.
            while (parity == barrier.phase % 2).all() and _deliver_commits(block, barrier):
                progress.changed()
            over[rows], addresses[rows] = parity != barrier.phase % 2, address
            threads.machine.recorder.mbarrier_poll(group, barrier, over[rows])
            if over[rows].any():
                threads.machine.ordering.acquire(group.ids[over[rows]], barrier.published)
        progress.poll(threads, addresses + memory.base(memory.SHARED), ~over)
        write(threads, over)

    return execute
