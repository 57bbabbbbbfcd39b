"""cp.async: a thread copies a few bytes from global to shared memory, and waits for them later."""

import numpy as np

from labkit.emulator.clocks import NOTHING, Agent, Clock, recast
from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.load_store import CACHE_HINTS, load_rows, write_rows
from labkit.emulator.isa.mbarrier import addressed, barrier_at
from labkit.emulator.isa.move import space_of
from labkit.emulator.machine import Machine
from labkit.emulator.threads import Threads
from labkit.ptx.syntax import Register

_GROUPS_KEPT = 64
_WORD, _BYTE = np.dtype(np.uint32), np.dtype(np.uint8)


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

    def gather(threads: Threads) -> np.ndarray:
        machine, sources, extra = threads.machine, read_from(threads), read_extra(threads)
        counts = size * ~extra if skips else extra.astype(np.int64)
        if (counts > size).any():
            message = f"cp.async reads {counts.max()} bytes for a copy of {size}"
            machine.report.fail("out-of-bounds", message, threads, int(counts.argmax()))
        if (skewed := (sources % size != 0) & (counts > 0)).any():
            row = int(skewed.argmax())
            place = machine.memory.describe(int(sources[row]))
            message = f"cp.async from {place}, which is not aligned to {size} bytes"
            machine.report.fail("misaligned", message, threads, row)

        data = np.zeros((threads.count, size), np.uint8)
        pieces: list[tuple[np.ndarray, int, np.dtype, int]] = [(counts == size, 0, _WORD, size)]
        ragged = counts * (counts < size)
        pieces += [(ragged > byte, byte, _BYTE, 1) for byte in range(ragged.max())]
        for mask, first, dtype, length in (piece for piece in pieces if piece[0].any()):
            rows = np.flatnonzero(mask)
            addresses = sources[rows] + first
            for part in machine.memory.locate(
                threads.where(mask), "global", addresses, length, "load"
            ):
                values = load_rows(part, dtype, length // dtype.itemsize)
                machine.recorder.memory(part, "load", [""], values)
                data[rows[part.rows], first : first + length] = values.view(np.uint8)
        return data.view(_WORD)

    def execute(threads: Threads) -> None:
        machine, words = threads.machine, gather(threads)
        (access,) = machine.memory.locate(threads, "shared", read_to(threads), size, "store")
        machine.recorder.count(access, size)
        write_rows(access, words, ticket=Agent.COPY)
        machine.recorder.memory(access, "store", [""], words)

    return execute


def _commit_times(machine: Machine) -> np.ndarray:
    """For each thread, when its latest groups were committed, the newest first."""
    if machine.copy_groups is None:
        machine.copy_groups = np.zeros((_GROUPS_KEPT, machine.size), np.int32)
    return machine.copy_groups


@instruction("cp.async.commit_group")
def commit(d: Decoder) -> Execute:
    def execute(threads: Threads) -> None:
        times = _commit_times(threads.machine)
        times[1:, threads.index] = times[:-1, threads.index]
        times[0, threads.index] = threads.machine.ordering.tick()

    return execute


@instruction("cp.async.wait_group", "cp.async.wait_all")
def wait(d: Decoder) -> Execute:
    may_be_pending = min(d.immediate(0), _GROUPS_KEPT - 1) if d.operands else None

    def execute(threads: Threads) -> None:
        ordering, index = threads.machine.ordering, threads.index
        times = _commit_times(threads.machine)
        until = ordering.tick() if may_be_pending is None else times[may_be_pending, index]
        ordering.known.copied[index] = np.maximum(ordering.known.copied[index], until)
        ordering.has_news[index] = True

    return execute


@instruction("cp.async.mbarrier.arrive")
def arrive(d: Decoder) -> Execute:
    """The phase cannot end before these threads' copies do. With .noinc, that is an arrival."""
    counts, groups = d.flag("noinc"), addressed(d, 0)

    def execute(threads: Threads) -> None:
        ordering = threads.machine.ordering
        for _, group, address in groups(threads):
            barrier = barrier_at(group, address)
            copies = Clock(recast(ordering.agents[group.ids], Agent.COPY) | ordering.tick())
            for _ in range(group.count if counts else 1):
                barrier.arrive(int(counts), copies)
                copies = NOTHING
            threads.machine.recorder.mbarrier(group, barrier, "arrive", counts * group.count)
        threads.machine.progress.changed()

    return execute
