"""mbarrier: a counter of arrivals and bytes in shared memory, whose phases threads wait for.

ISA: "Parallel Synchronization and Communication Instructions: mbarrier".
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.load_store import ORDERINGS, REACHES, SCOPES
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import Operand
from labkit.emulator.state.access import Semantics
from labkit.emulator.state.address_space import from_short
from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.device import SHARED, SHARED_BASE
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.ordering import BLOCK_WIDE, CLUSTER_WIDE
from labkit.emulator.state.threads import Threads, rows_by_value

MAX_COUNT = 2**20 - 1


class Place(NamedTuple):
    slot: int
    address: int  # with no rank


Group = tuple[np.ndarray | slice, Threads, Place]


def addressed(
    d: Decoder,
    operand: Operand,
    space: str = "",
    own_only: bool = False,
    may_be_short: bool = False,
) -> Callable[[Machine, Threads], Iterator[Group]]:
    """For each mbarrier that some threads of a block name: their rows, they, and its place."""
    d.ignore("b64", *SCOPES, *ORDERINGS)
    space = space or space_of(d)
    read_address = d.address(operand, space)

    def groups(machine: Machine, threads: Threads) -> Iterator[Group]:
        addresses = read_address(machine, threads)
        if may_be_short and not space:
            addresses = from_short(addresses, SHARED)
        pieces = machine.memory.locate_all(threads, space, addresses, 8, "mbarrier use")
        if pieces.space != "shared":
            message = f"an mbarrier must be in shared memory, not in {pieces.region.name}"
            machine.report.fail("out-of-bounds", message, threads)
        keys = pieces.offsets
        if machine.grid.cluster_size > 1:
            keys = keys * machine.grid.slots + threads.slots
        for rows in rows_by_value(keys):
            group = threads[rows]
            place = Place(*divmod(pieces.offsets[rows].item(0), pieces.region.pitch))
            if own_only and place.slot != group.slot:
                message = f"{d.name} cannot use another block's mbarrier"
                fix = "wait on an mbarrier of this block, and have the other block arrive there"
                machine.report.fail("out-of-bounds", message, group, fix=fix)
            yield rows, group, place

    return groups


def barrier_at(machine: Machine, threads: Threads, place: Place) -> MBarrier:
    barrier = machine.block_in(place.slot, threads).mbarriers.get(place.address)
    if barrier is None:
        machine.listeners.mbarrier_missing(threads, *place)
        whose, fix = "", ""
        if place.slot != threads.slot:
            whose = f" of rank {place.slot % machine.grid.cluster_size}"
            fix = "put a cluster barrier after the init"
        where = machine.memory.describe_byte(SHARED_BASE + place.address)
        message = f"the mbarrier at {where}{whose} has not been initialised"
        machine.report.fail("uninitialized", message, threads, fix=fix)
    machine.listeners.mbarrier_used(threads, barrier)
    return barrier


def _semantics(d: Decoder) -> Semantics:
    """The scope is the block unless it is named, even for another block's mbarrier."""
    is_ordered = not d.flag("relaxed")
    return Semantics(REACHES.get(d.choice("cluster"), BLOCK_WIDE), is_ordered, is_ordered)


def _changed(
    machine: Machine, threads: Threads, barrier: MBarrier, action: str, amount: int
) -> None:
    machine.activity.changed()
    machine.listeners.mbarrier_changed(threads, barrier, action, amount, machine.cursor.pc)


def _owe(machine: Machine, threads: Threads, barrier: MBarrier, size: int) -> None:
    barrier.bytes_owed += size
    if max(abs(barrier.bytes_owed), abs(size)) > MAX_COUNT:
        message = f"{abs(size)} more bytes take an mbarrier past its limit of {MAX_COUNT}"
        machine.report.error("limit", message, threads, fix="spread the bytes over several phases")


@instruction("mbarrier.init")
def initialize(d: Decoder) -> Execute:
    groups, read_count = addressed(d, 0, own_only=True), d.source(1, "u32")

    def execute(machine: Machine, threads: Threads) -> None:
        for _, group, place in groups(machine, threads):
            count = read_count(machine, group).item(0)
            if not 1 <= count <= MAX_COUNT:
                message = f"an mbarrier expects 1 to {MAX_COUNT} arrivals, not {count}"
                machine.report.fail("limit", message, group)
            barrier = MBarrier(*place, count, count, machine.ordering.stamp(group.first))
            machine.block_of(group).mbarriers[place.address] = barrier
            _changed(machine, group, barrier, "init", count)

    return execute


@instruction("mbarrier.inval")
def invalidate(d: Decoder) -> Execute:
    groups = addressed(d, 0, own_only=True)

    def execute(machine: Machine, threads: Threads) -> None:
        for _, group, place in groups(machine, threads):
            barriers = machine.block_of(group).mbarriers
            if barrier := barriers.get(place.address):
                machine.listeners.mbarrier_invalidated(group, barrier)
                del barriers[place.address]

    return execute


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(d: Decoder) -> Execute:
    groups, read_bytes = addressed(d, 0), d.source(1, "u32")
    sign, action = (1, "expect") if d.name.endswith("expect_tx") else (-1, "deliver")

    def execute(machine: Machine, threads: Threads) -> None:
        for _, group, place in groups(machine, threads):
            barrier = barrier_at(machine, group, place)
            size = int(read_bytes(machine, group).sum())
            _owe(machine, group, barrier, sign * size)
            barrier.arrive(0)
            _changed(machine, group, barrier, action, size)

    return execute


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(d: Decoder) -> Execute:
    """The state that it returns is opaque. Here it holds the pending count and the phase."""
    must_not_complete = d.flag("noComplete")
    expects_bytes, drops = d.flag("expect_tx"), d.name.endswith("drop")
    semantics, groups, write = _semantics(d), addressed(d, 1), d.target(0, "b64")
    extra = d.text(2) if len(d.operands) > 2 else "1"
    read_count = d.source("1" if expects_bytes else extra, "u32")
    read_bytes = d.source(extra if expects_bytes else "0", "u32")

    def arrive_in_one_phase(machine: Machine, threads: Threads, barrier: MBarrier) -> np.ndarray:
        """As many of the threads as it takes. Returns their states."""
        counts = read_count(machine, threads).astype(np.int64)
        totals = counts.cumsum()
        if not (taken := int(totals.searchsorted(barrier.pending, side="right"))):
            message = f"an arrival of {counts[0]} is too many for the mbarrier, {barrier}"
            fix = (
                "initialise it with a count that equals the arrivals of one phase, and wait for "
                "each phase to end before arriving for the next"
            )
            machine.report.fail("limit", message, threads, fix=fix)
        states = (barrier.pending - totals + counts)[:taken] << 32 | barrier.phase
        arriving, count = threads[:taken], totals.item(taken - 1)
        if expects_bytes and (size := int(read_bytes(machine, arriving).sum())):
            _owe(machine, arriving, barrier, size)
            _changed(machine, arriving, barrier, "expect", size)
        if must_not_complete and count == barrier.pending and not barrier.bytes_owed:
            message = "an arrival with .noComplete is the last that its phase was owed"
            machine.report.error("limit", message, arriving, fix="leave .noComplete out")
        barrier.expected -= drops * count
        if barrier.slot == threads.slot:
            barrier.arrive(count, machine.flags.for_own_block(arriving, semantics))
        else:
            knowledge = machine.flags.for_peers(arriving, semantics)
            barrier.peers_arriving |= knowledge
            barrier.arrive(count, knowledge.unpublished())
        _changed(machine, arriving, barrier, "arrive", count)
        return states

    def execute(machine: Machine, threads: Threads) -> None:
        states = np.zeros(threads.count, np.int64)
        for rows, group, place in groups(machine, threads):
            barrier = barrier_at(machine, group, place)
            got = arrive_in_one_phase(machine, group, barrier)
            while len(got) < group.count:
                got = np.append(got, arrive_in_one_phase(machine, group[len(got) :], barrier))
            states[rows] = got
        write(machine, threads, states)

    return execute


@instruction("mbarrier.pending_count")
def pending_count(d: Decoder) -> Execute:
    return d.elementwise(lambda state: state >> 32, "u32", d.type())


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def wait(d: Decoder) -> Execute:
    """Neither blocks: each says whether the phase is over, and the kernel's own loop spins."""
    read_phase = d.source(2, "u32" if d.flag("parity") else "u64")
    semantics = _semantics(d)
    groups, write = addressed(d, 1, own_only=True), d.target(0, "pred")

    def execute(machine: Machine, threads: Threads) -> None:
        parities = read_phase(machine, threads) & 1
        over, addresses = np.zeros(threads.count, bool), np.zeros(threads.count, np.int64)
        for rows, group, place in groups(machine, threads):
            barrier = barrier_at(machine, group, place)
            passes = parities[rows] != barrier.phase % 2
            # If some of these threads can pass, the phase must not move on under them.
            if not np.count_nonzero(passes):
                machine.listeners.mbarrier_awaited(group, barrier)
                passes = parities[rows] != barrier.phase % 2
            over[rows], addresses[rows] = passes, place.address
            machine.listeners.mbarrier_polled(group, barrier, passes)
            if len(passing := group.ids[passes]):
                machine.flags.learn_from_wait(passing, barrier.published, semantics)
                if semantics.strength == CLUSTER_WIDE:
                    machine.flags.learn_from_wait(passing, barrier.peers_published, semantics)
        machine.activity.poll(threads, addresses + SHARED_BASE, ~over)
        write(machine, threads, over)

    return execute
