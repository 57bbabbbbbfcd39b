"""clusterlaunchcontrol: a running cluster takes over the work of one that has not started.

ISA: "Parallel Synchronization and Communication Instructions" (clusterlaunchcontrol.try_cancel and
query_cancel). The answer is opaque there. Its four words here are those that hardware writes.
"""

import numpy as np

from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.mbarrier import Place, addressed, barrier_at
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import write_all
from labkit.emulator.isa.remote_store import COUNTS_BYTES
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.device import SHARED_BASE
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Signal
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent

_ANSWER_BYTES = 16
_STORE = Form("store", np.dtype(np.uint32))


def _answer(machine: Machine) -> np.ndarray:
    """Hardware keeps to no order, so with a seed it takes from either end of the grid."""
    from_the_end = bool(machine.shuffle and machine.shuffle.integers(2))
    if (number := machine.grid.cancel_cluster(from_the_end)) is None:
        return np.zeros((1, 4), np.uint32)
    x, y, z = np.unravel_index(number, machine.grid.shape, order="F")
    return np.array([[x, y | z << 16, 1, 0]], np.uint32)


@instruction("clusterlaunchcontrol.try_cancel")
def try_cancel(d: Decoder) -> Execute:
    """`[answer], [mbarrier]`"""
    d.ignore("async", COUNTS_BYTES, "b128")
    to_all, space = d.flag("multicast::cluster::all"), space_of(d)
    read_address, barriers = d.address(0, space), addressed(d, 1, space, own_only=True)

    def issue(machine: Machine, thread: Threads) -> None:
        memory = machine.memory
        if refusal := machine.block_of(thread).found_no_work:
            message = "a block that has seen a try_cancel fail must not ask again"
            machine.report.error("lifetime", message, thread, 0, refusal, fix="leave the loop")
        ((_, _, place),) = barriers(machine, thread)
        given = read_address(machine, thread)
        own = memory.locate_all(thread, space, given, _ANSWER_BYTES, "store")
        answer, everyone = _answer(machine), 2**machine.grid.cluster_size - 1
        for slot in memory.ranks.slots_in_mask(thread, everyone) if to_all else [thread.slot]:
            barrier = barrier_at(machine, thread, Place(slot, place.address))
            operation = machine.issue(Agent.CANCEL, thread, barrier)
            addresses = SHARED_BASE + own.addresses
            tile = memory.locate_tile(thread, addresses, _ANSWER_BYTES, "store", slot)
            machine.perform(Access(_STORE, thread, tile, answer, operation))
            signal = Signal(barrier, "deliver", size=_ANSWER_BYTES)
            machine.signal_when_done(operation, signal, machine.ordering.release(thread.ids))

    return each_thread(issue)


@instruction("clusterlaunchcontrol.query_cancel")
def query(d: Decoder) -> Execute:
    axes = {"get_first_ctaid": slice(4)}
    axes |= {f"get_first_ctaid::{axis}": slice(n, n + 1) for n, axis in enumerate("xyz")}
    question = d.one_of("is_canceled", *axes)
    d.ignore("pred", "v4", "b32", "b128")
    read = d.source(1, "b128")
    writers = [d.target(name, "b32" if question in axes else "pred") for name in d.items(0)]

    def execute(machine: Machine, threads: Threads) -> None:
        x, y_and_z, flags, _ = read(machine, threads).view(np.uint32).reshape(-1, 4).T
        if question in axes:
            block = np.column_stack([x, y_and_z & 0xFFFF, y_and_z >> 16, 0 * x])
            write_all(machine, threads, writers, block[:, axes[question]])
            return
        writers[0](machine, threads, flags & 1 == 1)
        if refused := threads.where(flags & 1 == 0):
            for _, group in refused.split(refused.slots):
                site = machine.report.site(group.first, note="sees the failure")
                machine.block_of(group).found_no_work = site

    return execute


@instruction("griddepcontrol")
def dependent_launch(d: Decoder) -> Execute:
    """The launch in front has always ended by now, so this matters only to the checks."""
    if d.one_of("wait", "launch_dependents") == "wait":
        return lambda machine, threads: machine.listeners.dependency_awaited(threads)
    return lambda machine, threads: machine.listeners.dependents_launched(threads)
