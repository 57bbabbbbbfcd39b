"""Blackwell's MMA, which one thread issues and whose result lands in TMEM, and its commit."""

import numpy as np

from labkit.emulator.clocks import Agent, Clock
from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.mbarrier import Commit, addressed, barrier_at
from labkit.emulator.isa.operand_fetch import fetch
from labkit.emulator.isa.tcgen05_tmem import single_block, tmem_of
from labkit.emulator.tensor_memory import Cells
from labkit.emulator.threads import Threads
from labkit.hardware import tmem
from labkit.hardware.descriptors import OPERAND_TYPES, InstructionDescriptor
from labkit.hardware.tensor_core import ELEMENTS, depth_of, multiply_accumulate, values_of

_RESULTS = {"f16": ("f32", "f16"), "tf32": ("f32",), "f8f6f4": ("f32", "f16"), "i8": ("s32",)}
_A_COLUMNS = 8  # of TMEM, for one instruction's 32 bytes of each row


def _decode(thread: Threads, word: int, kind: str) -> InstructionDescriptor:
    report = thread.machine.report
    try:
        mma = InstructionDescriptor.decode(word, kind)
        if mma.m not in (64, 128) or not 8 <= mma.n <= 256:
            raise ValueError(f"M must be 64 or 128 and N 8 to 256, not {mma.m} and {mma.n}")
        if mma.d not in _RESULTS[kind] or (mma.d, mma.a) == ("f16", "bf16"):
            raise ValueError(f"kind::{kind} does not take {mma.a} x {mma.b} to {mma.d}")
        is_8_bit = kind in ("f8f6f4", "i8")
        if mma.n % 16 and ((kind == "i8" and mma.n > 32) or (is_8_bit and mma.b_major == "MN")):
            raise ValueError(f"N must be a multiple of 16 for these operands, not {mma.n}")
    except ValueError as error:
        report.fail("descriptor", f"the instruction descriptor {word:#010x}: {error}", thread)
    if mma.sparse:
        report.fail("unsupported", "the emulator does not support a sparse MMA", thread)
    if not {mma.a, mma.b} <= ELEMENTS.keys() or (kind == "f16" and mma.a != mma.b):
        report.fail("unsupported", f"the emulator does not support {mma.a} x {mma.b}", thread)
    return mma


def _matrix_cells(thread: Threads, name: str, address: int, rows: int, columns: int) -> Cells:
    lane, column = tmem.split_address(address & 0xFFFF_FFFF)
    if lane not in ((0, 16) if rows == 64 else (0,)):
        message = f"{name}'s TMEM address names lane {lane}, where {rows} rows cannot begin"
        thread.machine.report.fail("out-of-bounds", message, thread)
    if column % 4:
        message = f"{name} starts at TMEM column {column}, which is not a multiple of 4"
        fix = "align it to 4 columns, as Triton does; the ISA does not say what hardware needs"
        thread.machine.report.warn("misaligned", message, thread, fix=fix)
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
    d.refuse("sp", "ws", "block_scale", "ashift")
    kind = d.one_of(*(f"kind::{name}" for name in OPERAND_TYPES)).removeprefix("kind::")
    d.ignore(*(f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard")))
    a_in_tmem = d.text(1).startswith("[")
    read_d, read_a = d.address(0), d.address(1) if a_in_tmem else d.source(1, "u64")
    read_b, read_idesc = d.source(2, "u64"), d.source(3, "u32")
    rest = d.operands[4:]
    skip_words = [d.source(name, "u32") for name in d.items(rest.pop(0))] if "{" in rest[0] else []
    read_accumulate = d.source(rest[0], "pred")
    scale = 2.0 ** -d.immediate(rest[1]) if len(rest) > 1 else 1.0

    def operand_a(thread: Threads, mma: InstructionDescriptor, ticket: int) -> np.ndarray:
        word, dtype = int(read_a(thread)[0]), ELEMENTS[mma.a]
        if not a_in_tmem:
            return fetch(thread, ticket, "A", word, (mma.m, depth_of(mma.a)), mma.a_major, dtype)
        if mma.a_major != "K":
            thread.machine.report.fail("descriptor", "an A operand in TMEM must be K-major", thread)
        lanes, columns = _matrix_cells(thread, "A", word, mma.m, _A_COLUMNS)
        values = tmem_of(thread).read(thread, (lanes, columns), ticket).view(dtype)
        _record(thread, "A", "load", (lanes, columns.repeat(4 // dtype.itemsize)), values)
        return values

    def issue(thread: Threads) -> None:
        memory, mma = tmem_of(thread), _decode(thread, int(read_idesc(thread)[0]), kind)
        ticket = memory.ordering.issue(Agent.MMA, thread.first)
        a, shape = values_of(operand_a(thread, mma, ticket), mma.a), (mma.n, depth_of(mma.b))
        b = fetch(thread, ticket, "B", int(read_b(thread)[0]), shape, mma.b_major, ELEMENTS[mma.b])
        lanes, columns = _matrix_cells(thread, "D", int(read_d(thread)[0]), mma.m, mma.n)
        if skip_words:
            words = np.concatenate([read(thread) for read in skip_words])
            kept = (words[lanes // 32] >> lanes % 32 & 1 == 0).ravel()
            a, lanes = a[kept], lanes[kept]

        result = ELEMENTS[mma.d]
        bits = np.dtype(f"u{result.itemsize}")  # an f16 result takes the low half of a cell
        c = np.zeros((len(a), mma.n))
        if read_accumulate(thread)[0]:
            held = memory.read(thread, (lanes, columns), ticket).astype(bits)
            c = held.view(result).astype(np.float64) * scale
        a, b = -a if mma.negate_a != mma.negate_b else a, values_of(b, mma.b)
        sums = multiply_accumulate(a, b, c, (mma.d, mma.a, mma.b), saturate=mma.saturate).view(bits)
        memory.write(thread, (lanes, columns), sums, ticket)
        _record(thread, "D", "store", (lanes, columns), sums)

    return each_thread(issue)  # 32 threads would issue 32 MMAs


@instruction("tcgen05.cp")
def copy(d: Decoder) -> Execute:
    """`[TMEM address], descriptor`: a K-major matrix from shared memory, in order with the MMAs."""
    single_block(d)
    d.refuse("b8x16")
    shape = d.one_of("128x256b", "128x128b", "64x128b", "32x128b", "4x256b")
    rows, bits = map(int, shape.removesuffix("b").split("x"))
    lanes, sources = tmem.copy_lanes(rows, d.choice("warpx2::02_13", "warpx2::01_23", "warpx4"))
    read_address, read_descriptor = d.address(0), d.source(1, "u64")

    def issue(thread: Threads) -> None:
        memory, word = tmem_of(thread), int(read_descriptor(thread)[0])
        ticket = memory.ordering.issue(Agent.MMA, thread.first)
        words = fetch(thread, ticket, "source", word, (rows, bits // 32), "K", np.dtype(np.uint32))
        _, columns = _matrix_cells(
            thread, "the copy", int(read_address(thread)[0]), 128, bits // 32
        )
        memory.write(thread, (lanes[:, None], columns), words[sources], ticket)
        _record(thread, "D", "store", (lanes[:, None], columns), words[sources])

    return each_thread(issue)


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Execute:
    """One arrival, once all earlier MMAs of the committing thread have finished."""
    single_block(d)
    d.refuse("multicast::cluster")
    d.one_of("mbarrier::arrive::one")
    groups = addressed(d, 0)

    def execute(threads: Threads) -> None:
        for _, group, address in groups(threads):
            barrier, ordering = barrier_at(group, address), threads.machine.ordering
            for _, thread in group.split(group.ids):
                finished = Clock(ordering.issue(Agent.MMA, thread.first))
                knowledge = ordering.release(thread.ids) | finished
                group.block.commits.append(Commit(thread, threads.machine.pc, barrier, knowledge))
        threads.machine.progress.changed()

    return execute
