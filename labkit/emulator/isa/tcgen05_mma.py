"""Blackwell's MMA, which one thread issues and whose result lands in TMEM, and its commit.

ISA: "TensorCore 5th Generation Family Instructions" (tcgen05.mma, tcgen05.cp, tcgen05.commit).
"""

from functools import cache, lru_cache

import numpy as np

from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.mbarrier import addressed, barrier_at
from labkit.emulator.isa.operand_fetch import MatrixOperand, fetch
from labkit.emulator.isa.operands import read_all
from labkit.emulator.isa.tcgen05_tmem import single_block, tmem_of
from labkit.emulator.state.access import Access, Elements, Form
from labkit.emulator.state.footprints import TmemShape, TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation, Signal
from labkit.emulator.state.tensor_memory import matrix_shape
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.hardware import tmem
from labkit.hardware.descriptors import OPERAND_TYPES, InstructionDescriptor
from labkit.hardware.tensor_core import ELEMENTS, depth_of, multiply_accumulate, values_of

_RESULTS = {"f16": ("f32", "f16"), "tf32": ("f32",), "f8f6f4": ("f32", "f16"), "i8": ("s32",)}
_A_COLUMNS = 8  # of TMEM, for one instruction's 32 bytes of each row
_CELL = np.dtype(np.uint32)
_READ_A, _READ_D = Form("load", _CELL), Form("load", _CELL, is_traced=False)
_WRITE_D = Form("store", _CELL, ["D"])


@lru_cache(maxsize=256)
def _legal(word: int, kind: str) -> InstructionDescriptor:
    mma = InstructionDescriptor.decode(word, kind)
    if mma.m not in (64, 128) or not 8 <= mma.n <= 256:
        raise ValueError(f"M must be 64 or 128 and N 8 to 256, not {mma.m} and {mma.n}")
    if mma.d not in _RESULTS[kind] or (mma.d, mma.a) == ("f16", "bf16"):
        raise ValueError(f"kind::{kind} does not take {mma.a} x {mma.b} to {mma.d}")
    is_8_bit = kind in ("f8f6f4", "i8")
    if mma.n % 16 and ((kind == "i8" and mma.n > 32) or (is_8_bit and mma.b_major == "MN")):
        raise ValueError(f"N must be a multiple of 16 for these operands, not {mma.n}")
    return mma


def _decode(machine: Machine, thread: Threads, word: int, kind: str) -> InstructionDescriptor:
    report = machine.report
    try:
        mma = _legal(word, kind)
    except ValueError as error:
        report.fail("descriptor", f"the instruction descriptor {word:#010x}: {error}", thread)
    if mma.sparse:
        report.fail("unsupported", "the emulator does not support a sparse MMA", thread)
    if not {mma.a, mma.b} <= ELEMENTS.keys() or (kind == "f16" and mma.a != mma.b):
        report.fail("unsupported", f"the emulator does not support {mma.a} x {mma.b}", thread)
    return mma


def _corner(
    machine: Machine, thread: Threads, name: str, address: int, rows: int
) -> tuple[int, int]:
    lane, column = tmem.split_address(address & 0xFFFF_FFFF)
    if lane not in ((0, 16) if rows == 64 else (0,)):
        message = f"{name}'s TMEM address names lane {lane}, where {rows} rows cannot begin"
        machine.report.fail("out-of-bounds", message, thread)
    if column % 4:
        message = f"{name} starts at TMEM column {column}, which is not a multiple of 4"
        fix = "align it to 4 columns, as Triton does; the ISA does not say what hardware needs"
        machine.report.warn("misaligned", message, thread, fix=fix)
    return lane, column


@cache
def _operand(name: str, rows: int, element: str, major: str) -> MatrixOperand:
    return MatrixOperand(name, rows, depth_of(element), major, ELEMENTS[element])


def _a_from_tmem(
    machine: Machine, operation: Operation, mma: InstructionDescriptor, address: int
) -> np.ndarray:
    thread, dtype = operation.threads, ELEMENTS[mma.a]
    if mma.a_major != "K":
        machine.report.fail("descriptor", "an A operand in TMEM must be K-major", thread)
    corner = _corner(machine, thread, "A", address, mma.m)
    tile = tmem_of(machine, thread).locate(thread, matrix_shape(mma.m, _A_COLUMNS), *corner)

    def arrange(cells: np.ndarray) -> Elements:
        values, (lane, column) = cells.view(dtype), tile.coordinates()
        element = np.arange(values.size).reshape(values.shape)
        place = {"lane": lane, "column": column.repeat(4 // dtype.itemsize)}
        return Elements(thread, values[None], {"register": "A", "element": element, **place})

    return machine.perform(Access(_READ_A, thread, tile, None, operation, arrange)).view(dtype)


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

    def result_tile(
        machine: Machine, thread: Threads, mma: InstructionDescriptor
    ) -> tuple[TmemTile, np.ndarray | slice]:
        """And which of the rows it has."""
        lane, column = _corner(machine, thread, "D", read_d(machine, thread).item(0), mma.m)
        shape, kept = matrix_shape(mma.m, mma.n), slice(None)
        if skip_words and (words := read_all(machine, thread, skip_words)[0]).any():
            lanes = lane + shape.lanes[:, 0]
            kept = words[lanes // 32] >> lanes % 32 & 1 == 0
            shape = TmemShape.of(shape.lanes[kept], shape.columns)
        return tmem_of(machine, thread).locate(thread, shape, lane, column), kept

    def issue(machine: Machine, thread: Threads) -> None:
        mma = _decode(machine, thread, read_idesc(machine, thread).item(0), kind)
        operation = machine.issue(Agent.MMA, thread)
        a_word, b_word = read_a(machine, thread).item(0), read_b(machine, thread).item(0)
        if a_in_tmem:
            a = _a_from_tmem(machine, operation, mma, a_word)
        else:
            a = fetch(machine, operation, _operand("A", mma.m, mma.a, mma.a_major), a_word)
        b = fetch(machine, operation, _operand("B", mma.n, mma.b, mma.b_major), b_word)
        tile, kept = result_tile(machine, thread, mma)
        a, b, result = values_of(a[kept], mma.a), values_of(b, mma.b), ELEMENTS[mma.d]
        bits = np.dtype(f"u{result.itemsize}")  # an f16 result takes the low half of a cell
        if read_accumulate(machine, thread)[0]:
            held = machine.perform(Access(_READ_D, thread, tile, None, operation))
            c = np.multiply(held.astype(bits, copy=False).view(result), scale, dtype=np.float64)
        else:
            c = np.zeros((len(a), mma.n))
        a = -a if mma.negate_a != mma.negate_b else a
        sums = multiply_accumulate(a, b, c, (mma.d, mma.a, mma.b), saturate=mma.saturate)
        machine.perform(Access(_WRITE_D, thread, tile, sums.view(bits), operation))

    return each_thread(issue)  # 32 threads would issue 32 MMAs


@instruction("tcgen05.cp")
def copy(d: Decoder) -> Execute:
    """`[TMEM address], descriptor`: a K-major matrix from shared memory, in order with the MMAs."""
    single_block(d)
    d.refuse("b8x16")
    size = d.one_of("128x256b", "128x128b", "64x128b", "32x128b", "4x256b")
    rows, bits = map(int, size.removesuffix("b").split("x"))
    lanes, sources = tmem.copy_lanes(rows, d.choice("warpx2::02_13", "warpx2::01_23", "warpx4"))
    shape = TmemShape.of(lanes[:, None], np.arange(bits // 32))
    source = MatrixOperand("source", rows, bits // 32, "K", _CELL)
    read_address, read_descriptor = d.address(0), d.source(1, "u64")

    def issue(machine: Machine, thread: Threads) -> None:
        operation = machine.issue(Agent.MMA, thread)
        words = fetch(machine, operation, source, read_descriptor(machine, thread).item(0))
        corner = _corner(machine, thread, "the copy", read_address(machine, thread).item(0), 128)
        tile = tmem_of(machine, thread).locate(thread, shape, *corner)
        machine.perform(Access(_WRITE_D, thread, tile, words[sources], operation))

    return each_thread(issue)


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Execute:
    """One arrival, once all earlier MMAs of the committing thread have finished."""
    single_block(d)
    d.refuse("multicast::cluster")
    d.one_of("mbarrier::arrive::one")
    groups = addressed(d, 0)

    def execute(machine: Machine, threads: Threads) -> None:
        for _, group, address in groups(machine, threads):
            signal = Signal(barrier_at(machine, group, address), "commit", arrivals=1)
            for _, thread in group.in_groups(1):
                operation = machine.issue(Agent.MMA, thread)
                machine.signal_when_done(operation, signal, machine.ordering.release(thread.ids))

    return execute
