"""mma.sync: a warp multiplies matrices that are in its registers, dense, sparse or block-scaled.

ISA: "Warp Level Matrix Multiply-Accumulate Instructions" (mma, mma.sp and Block Scaling).
"""

import re

import numpy as np

from labkit.emulator.isa import exact, metadata
from labkit.emulator.isa.aligned import Together, agreed
from labkit.emulator.isa.decode import Decoder, Wait, instruction
from labkit.emulator.isa.floating import ROUNDINGS
from labkit.emulator.isa.matrix import Fragment, kind_of, mma_types, scales_in_row
from labkit.emulator.isa.operands import Reader
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.hardware import narrow, scales
from labkit.hardware.fragments import fragment
from labkit.hardware.mma_kinds import KINDS
from labkit.hardware.numbers import F64
from labkit.hardware.targets import WARP
from labkit.hardware.tensor_core import (
    ELEMENTS,
    FP8,
    Scales,
    fp8_by_halves,
    multiply_accumulate,
    values_of,
)

_SHAPES = (*(f"m16n8k{2**power}" for power in range(2, 8)), "m8n8k4", "m8n8k16", "m8n8k32")


@instruction("mma")
def multiply(d: Decoder) -> Wait:
    """`d, a, b, c`, then if sparse `metadata, selector`, then if scaled two operands for each."""
    d.ignore("row", "col")  # the only layouts that these shapes have
    d_type, a_type, b_type, c_type = mma_types(d, 4)
    if a_type == "f16":
        d.refuse("m8n8k4")
    rows, columns, depth = map(int, re.findall(r"\d+", d.one_of(*_SHAPES)))
    kind, sparse, saturate = kind_of(d), d.choice("sp", "sp::ordered_metadata"), d.flag("satfinite")
    bits = KINDS[kind].bits if kind else narrow.BITS.get(a_type, 8 * ELEMENTS[a_type].itemsize)
    stored, run = depth // 2 if sparse else depth, max(32 // bits, 1)
    write_d = Fragment(d, 0, d_type, fragment(rows, columns)).writer()
    read_a = Fragment(d, 1, a_type, fragment(rows, stored, run)).reader()
    read_b = Fragment(d, 2, b_type, fragment(columns, depth, run)).reader()
    read_c = Fragment(d, 3, c_type, fragment(rows, columns)).reader()
    find = metadata.in_registers(d, 4, stored, bits, sparse != "sp") if sparse else None
    count, rounding = scales_in_row(d, kind), d.choice(*ROUNDINGS, default="rn")
    scale_type = d.one_of("ue8m0", "ue4m3") if count else ""
    read_scales = [_scales(d, name, count, scale_type) for name in "AB" if count]

    def execute(machine: Machine, threads: Threads) -> None:
        a, b, c = (read(machine, threads) for read in (read_a, read_b, read_c))
        a, b, factors = values_of(a, a_type), values_of(b, b_type), None
        positions = find(machine, threads, a) if find else None
        if count:
            of_a, of_b = (read(machine, threads) for read in read_scales)
            factors = Scales(of_a, of_b, scale_type, sums_in_runs=bits == 4)
        if a_type == "f64":
            sums = _chain(a, b, c, rounding)
        elif a_type in FP8 and not kind:
            sums = fp8_by_halves(a, b, c, d_type, positions)
        else:
            types = d_type, a_type, b_type
            sums = multiply_accumulate(
                a, b, c, types, saturate=saturate, positions=positions, scales=factors
            )
        write_d(machine, threads, sums)

    return Together(d, execute)


def _chain(a: np.ndarray, b: np.ndarray, c: np.ndarray, rounding: str) -> np.ndarray:
    """In double precision it is an ordinary fma for each k in turn."""
    total = c.ravel()
    for k in range(a.shape[-1]):
        x, y = (each.ravel() for each in np.broadcast_arrays(a[:, :, None, k], b[:, None, :, k]))
        total = exact.fused_multiply_add(x, y, total, F64, rounding)
    return F64.canonical(total).reshape(c.shape)


def _scales(d: Decoder, name: str, count: int, element: str) -> Reader:
    """`register, {byte, lane}`. It reads float64 [warp, row, scale]."""
    operand, lanes = (-4, 2) if name == "A" else (-2, 4)
    read_word = d.source(operand, "b32")
    selectors = [d.source(each, "u16") for each in d.items(operand + 1)]

    def read(machine: Machine, threads: Threads) -> np.ndarray:
        byte, lane = (
            np.array(agreed(machine, threads, each(machine, threads), "selector of scales"))
            for each in selectors
        )
        if (illegal := (byte % count > 0) | (byte > 3) | (lane >= lanes)).any():
            warp = int(illegal.argmax())
            message = (
                f"{name}'s scales are chosen by {{{byte[warp]}, {lane[warp]}}}, but the byte must "
                f"be a multiple of {count} below 4, and the lane below {lanes}"
            )
            machine.report.fail("descriptor", message, threads, WARP * warp)
        words = read_word(machine, threads).reshape(-1, WARP)
        held = np.take_along_axis(words, scales.holders(name, lane), axis=1)
        shifts = 8 * (byte[:, None, None] + np.arange(count))
        return values_of((held[..., None] >> shifts).astype(np.uint8), element)

    return read
