"""Blackwell's MMA, which one thread issues and whose result lands in TMEM, and its commit."""

import numpy as np

from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.mbarrier import Commit, addressed, barrier_at
from labkit.emulator.isa.operand_fetch import DEPTH, fetch
from labkit.emulator.isa.tcgen05_tmem import single_block, tmem_of
from labkit.emulator.ordering import Stream
from labkit.emulator.tensor_memory import Cells
from labkit.emulator.threads import Threads
from labkit.hardware import tmem
from labkit.hardware.descriptors import InstructionDescriptor
from labkit.hardware.numbers import FORMATS
from labkit.hardware.tensor_core import multiply_accumulate


def _decode(thread: Threads, word: int) -> InstructionDescriptor:
    report = thread.machine.report
    try:
        mma = InstructionDescriptor.decode(word)
        if mma.m not in (64, 128) or not 8 <= mma.n <= 256:
            raise ValueError(f"M must be 64 or 128 and N 8 to 256, not {mma.m} and {mma.n}")
        if mma.d not in ("f32", mma.a):
            raise ValueError(f"kind::f16 does not take {mma.a} x {mma.b} to {mma.d}")
    except ValueError as error:
        report.fail("descriptor", f"the instruction descriptor {word:#010x}: {error}", thread)
    if mma.sparse:
        report.fail("unsupported", "the emulator does not support a sparse MMA", thread)
    if mma.a != mma.b:
        report.fail("unsupported", f"the emulator does not support {mma.a} x {mma.b}", thread)
    return mma


def _matrix_cells(thread: Threads, name: str, address: int, rows: int, columns: int) -> Cells:
    lane, column = tmem.split_address(address & 0xFFFF_FFFF)
    if lane not in ((0, 16) if rows == 64 else (0,)):
        message = f"{name}'s TMEM address names lane {lane}, where {rows} rows cannot begin"
        thread.machine.report.fail("out-of-bounds", message, thread)
    return lane + tmem.matrix_lanes(rows)[:, None], column + np.arange(columns)


def _record(thread: Threads, name: str, verb: str, cells: Cells, values: np.ndarray) -> None:
    if thread.machine.recorder.tracing:
        thread.machine.recorder.rows(
            thread,
            values[None],
            space="tmem",
            access=verb,
            register=name,
            element=np.arange(values.size).reshape(values.shape),
            lane=cells[0],
            column=cells[1],
        )


@instruction("tcgen05.mma")
def multiply(d: Decoder) -> Execute:
    """`[d], a or [a], b, idesc, {lanes to skip} (optional), accumulate, scale (optional)`"""
    single_block(d)
    d.refuse("sp", "ws")
    d.one_of("kind::f16")
    d.ignore(*(f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard")))
    a_in_tmem = d.text(1).startswith("[")
    read_d, read_a = d.address(0), d.address(1) if a_in_tmem else d.source(1, "u64")
    read_b, read_idesc = d.source(2, "u64"), d.source(3, "u32")
    rest = d.operands[4:]
    skip_words = [d.source(name, "u32") for name in d.items(rest.pop(0))] if "{" in rest[0] else []
    read_accumulate = d.source(rest[0], "pred")
    scale = 2.0 ** -d.immediate(rest[1]) if len(rest) > 1 else 1.0

    def operand_a(thread: Threads, mma: InstructionDescriptor, ticket: int) -> np.ndarray:
        word = int(read_a(thread)[0])
        if not a_in_tmem:
            return fetch(thread, ticket, "A", word, mma.m, mma.a_major, mma.a)
        if mma.a_major != "K":
            thread.machine.report.fail("descriptor", "an A operand in TMEM must be K-major", thread)
        lanes, columns = _matrix_cells(thread, "A", word, mma.m, DEPTH // 2)
        values = tmem_of(thread).read(thread, (lanes, columns), ticket).view(FORMATS[mma.a].dtype)
        _record(thread, "A", "load", (lanes, columns.repeat(2)), values)
        return values

    def issue(thread: Threads) -> None:
        memory, mma = tmem_of(thread), _decode(thread, int(read_idesc(thread)[0]))
        ticket = memory.clocks.issue(Stream.MMA, int(thread.in_block[0]))
        memory.clocks.latest_mma[thread.first] = ticket
        a = operand_a(thread, mma, ticket).astype(np.float64)
        b = fetch(thread, ticket, "B", int(read_b(thread)[0]), mma.n, mma.b_major, mma.b)
        lanes, columns = _matrix_cells(thread, "D", int(read_d(thread)[0]), mma.m, mma.n)
        if skip_words:
            words = np.concatenate([read(thread) for read in skip_words])
            kept = (words[lanes // 32] >> lanes % 32 & 1 == 0).ravel()
            a, lanes = a[kept], lanes[kept]

        result = FORMATS[mma.d]  # an f16 result takes the low half of a cell
        c = np.zeros((len(a), mma.n))
        if read_accumulate(thread)[0]:
            bits = memory.read(thread, (lanes, columns), ticket).astype(result.bits_dtype)
            c = bits.view(result.dtype).astype(np.float64) * scale
        a = -a if mma.negate_a != mma.negate_b else a
        bits = multiply_accumulate(a, b, c, FORMATS[mma.a], result).view(result.bits_dtype)
        memory.write(thread, (lanes, columns), bits, ticket)
        _record(thread, "D", "store", (lanes, columns), bits)

    def execute(threads: Threads) -> None:
        for _, thread in threads.split(threads.ids):  # 32 threads would issue 32 MMAs
            issue(thread)

    return execute


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Execute:
    """One arrival, once all earlier MMAs of the committing thread have finished."""
    single_block(d)
    d.one_of("mbarrier::arrive::one")
    groups = addressed(d, 0)

    def execute(threads: Threads) -> None:
        for _, group, address in groups(threads):
            barrier, clocks = barrier_at(group, address), tmem_of(group).clocks
            for _, thread in group.split(group.ids):
                warp = thread.warp_in_block
                knowledge = clocks.release([warp])
                latest = clocks.latest_mma.get(thread.first, 0)
                knowledge[Stream.MMA, warp] = max(knowledge[Stream.MMA, warp], latest)
                group.block.commits.append(Commit(thread.first, barrier, knowledge))
        threads.machine.progress.changed()

    return execute
