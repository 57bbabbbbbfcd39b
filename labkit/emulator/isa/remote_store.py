"""st.async and red.async: a write to another block, whose bytes an mbarrier there counts.

ISA: "Data Movement and Conversion Instructions: st.async" and "Parallel Synchronization and
Communication Instructions: red.async".
"""

from collections.abc import Callable

import numpy as np

from labkit.emulator.isa.atomic import Atomic
from labkit.emulator.isa.decode import Decoder, Execute, Step, instruction
from labkit.emulator.isa.load_store import store, store_rows
from labkit.emulator.isa.mbarrier import addressed, barrier_at
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import read_all
from labkit.emulator.state.access import Form
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation, Signal
from labkit.emulator.state.ordering import CLUSTER_WIDE, WEAK
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent

COUNTS_BYTES = "mbarrier::complete_tx::bytes"


@instruction("st.async")
def send(d: Decoder) -> Execute | Step:
    """`[address], value, [mbarrier]`. With no mbarrier it is a release store to global memory."""
    d.ignore("mmio")
    if not d.flag(COUNTS_BYTES):
        return store(d)
    d.ignore("weak", "v2", "v4")
    space, t, names = space_of(d), d.type(), d.items(1)
    form, readers = Form("store", DTYPES[t], names), [d.source(name, t) for name in names]
    read_address = d.address(0, space)

    def write(machine: Machine, threads: Threads, operation: Operation) -> None:
        addresses, values = read_address(machine, threads), read_all(machine, threads, readers)
        store_rows(machine, threads, form, space, addresses, values, operation)

    return _counted(d, space, write, len(names) * form.dtype.itemsize, WEAK)


@instruction("red.async")
def send_update(d: Decoder) -> Execute:
    d.ignore("mmio")
    is_counted, update = d.flag(COUNTS_BYTES), Atomic(d)
    return _counted(d, update.space, update, update.size, CLUSTER_WIDE) if is_counted else update


def _counted(
    d: Decoder,
    space: str,
    write: Callable[[Machine, Threads, Operation], None],
    size: int,
    strength: int,
) -> Execute:
    read_address, groups = d.address(0, space), addressed(d, 2, space)

    def execute(machine: Machine, threads: Threads) -> None:
        if machine.grid.cluster_size == 1:
            message = f"{d.name} needs a cluster of two or more blocks"
            machine.report.fail("limit", message, threads, fix="launch with cluster=2 or more")
        for _, group, place in groups(machine, threads):
            slots, _ = machine.memory.ranks.split(group, space, read_address(machine, group))
            if np.count_nonzero(apart := slots != place.slot):
                message = f"the address and the mbarrier of a {d.name} are in different blocks"
                fix = "map both to the same rank"
                machine.report.fail("out-of-bounds", message, group, int(apart.argmax()), fix=fix)
            barrier = barrier_at(machine, group, place)
            operation = machine.issue(Agent.REMOTE_STORE, group, barrier, strength)
            write(machine, group, operation)
            signal = Signal(barrier, "deliver", size=size * group.count)
            machine.signal_when_done(operation, signal, machine.ordering.release(group.ids))

    return execute
