"""cp.async: a thread copies a few bytes from global to shared memory, and waits for them later.

ISA: "Data Movement and Conversion Instructions: Non-bulk copy", and cp.async.mbarrier.arrive in
"Parallel Synchronization and Communication Instructions: mbarrier".
"""

import numpy as np

from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.load_store import CACHE_HINTS, store_rows
from labkit.emulator.isa.mbarrier import addressed, barrier_at
from labkit.emulator.isa.move import space_of
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.clocks import NOTHING
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation, Signal
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.ptx.syntax import Register

_WORD = np.dtype(np.uint32)
_LOAD_WORDS, _LOAD_BYTE = Form("load", _WORD), Form("load", np.dtype(np.uint8))
_STORE = Form("store", _WORD)


def _load(
    machine: Machine, threads: Threads, operation: Operation, addresses: np.ndarray, size: int
) -> np.ndarray:
    form = _LOAD_BYTE if size == 1 else _LOAD_WORDS
    values = np.zeros((threads.count, size // form.dtype.itemsize), form.dtype)
    for some, pieces in machine.memory.locate(threads, "global", addresses, size, "load"):
        values[pieces.rows] = machine.perform(Access(form, some, pieces, None, operation))
    return values


@instruction("cp.async")
def copy(d: Decoder) -> Execute:
    """`[shared], [global], size, bytes to read or a predicate to read none`. The rest are zeros."""
    d.one_of("ca", "cg")
    extras = d.operands[3 : len(d.operands) - d.flag("L2::cache_hint")]
    d.ignore(*CACHE_HINTS)
    read_to, read_from, size = d.address(0, space_of(d)), d.address(1, space_of(d)), d.immediate(2)
    given = d.symbol(extras[0].lstrip("!")) if extras else None
    skips = isinstance(given, Register) and given.type == "pred"
    read_extra = d.source(extras[0] if extras else str(size), "pred" if skips else "u32")

    def gather(machine: Machine, threads: Threads, operation: Operation) -> np.ndarray:
        sources, extra = read_from(machine, threads), read_extra(machine, threads)
        is_partial = extra if skips else extra != size
        if not (np.count_nonzero(is_partial) or np.count_nonzero(sources & size - 1)):
            return _load(machine, threads, operation, sources, size)
        counts = size * ~extra if skips else extra.astype(np.int64)
        if np.count_nonzero(counts > size):
            message = f"cp.async reads {counts.max()} bytes for a copy of {size}"
            machine.report.fail("out-of-bounds", message, threads, int(counts.argmax()))
        if np.count_nonzero(skewed := (sources & (size - 1) != 0) & (counts > 0)):
            row = int(skewed.argmax())
            place = machine.memory.describe(int(sources[row]))
            message = f"cp.async from {place}, which is not aligned to {size} bytes"
            machine.report.fault("misaligned", message, threads, row)
            counts = counts * ~skewed

        is_whole = counts == size
        data, ragged = np.zeros((threads.count, size), np.uint8), counts * ~is_whole
        parts = [(is_whole, 0, size), *((ragged > byte, byte, 1) for byte in range(ragged.max()))]
        if d.instruction.lacks_other:
            machine.listeners.load_masked_off(threads.where(~is_whole), data)
        for mask, first, length in (part for part in parts if part[0].any()):
            values = _load(machine, threads.where(mask), operation, sources[mask] + first, length)
            data[mask, first : first + length] = values.view(np.uint8)
        return data.view(_WORD)

    def execute(machine: Machine, threads: Threads) -> None:
        operation = machine.issue(Agent.COPY, threads)
        words, addresses = gather(machine, threads, operation), read_to(machine, threads)
        store_rows(machine, threads, _STORE, "shared", addresses, words, operation)

    return execute


@instruction("cp.async.commit_group")
def commit(d: Decoder) -> Execute:
    return lambda machine, threads: machine.operations.commit(Agent.COPY, threads)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def wait(d: Decoder) -> Execute:
    spare_groups = d.immediate(0) if d.operands else None
    return lambda machine, threads: machine.wait_for(Agent.COPY, threads, spare_groups)


@instruction("cp.async.mbarrier.arrive")
def arrive(d: Decoder) -> Execute:
    """Each thread arrives once its copies are done. Without .noinc, it first owes one more."""
    adds_to_pending, groups = not d.flag("noinc"), addressed(d, 0, own_only=True)

    def execute(machine: Machine, threads: Threads) -> None:
        for _, group, place in groups(machine, threads):
            barrier = barrier_at(machine, group, place)
            barrier.pending += adds_to_pending * group.count
            signal = Signal(barrier, "arrive", arrivals=group.count)
            machine.signal_when_done(machine.issue(Agent.COPY, group), signal, NOTHING)

    return execute
