"""The wmma API's instructions, whose fragments hide which thread holds what."""

import re

import numpy as np

from labkit.emulator.decode import Decoder, Step, instruction
from labkit.emulator.isa.aligned import agreed, together
from labkit.emulator.isa.load_store import load_rows, store_rows
from labkit.emulator.isa.matrix import Fragment, run_of
from labkit.emulator.isa.move import space_of
from labkit.emulator.threads import Threads
from labkit.hardware.fragments import Coordinates, wmma_fragment
from labkit.hardware.tensor_core import ELEMENTS, multiply_accumulate, values_of

Shape = tuple[int, int, int]


def _shape(d: Decoder) -> Shape:
    name = d.one_of("m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8")
    m, n, k = map(int, re.findall(r"\d+", name))
    return m, n, k


def _layout(d: Decoder, operand: int, matrix: str, element: str, shape: Shape) -> Coordinates:
    """An f16 operand has more registers than it needs, and holds its elements again in those."""
    per_register = run_of(element)
    row, column = wmma_fragment(matrix, *shape, run=2 if matrix == "c" else per_register)
    repeats = len(d.items(operand)) * per_register // row.shape[1]
    return np.tile(row, repeats), np.tile(column, repeats)


@instruction("wmma.load", "wmma.store")
def move(d: Decoder) -> Step:
    """`{registers}, [address], stride`, with the first two swapped for a store."""
    matrix, loads = d.one_of("a", "b", "c", "d").replace("d", "c"), d.name == "wmma.load"
    shape, space, by_rows = _shape(d), space_of(d), d.one_of("row", "col") == "row"
    element = d.one_of(*ELEMENTS)
    bits, names = np.dtype(f"u{ELEMENTS[element].itemsize}"), d.items(0 if loads else 1)
    row, column = _layout(d, 0 if loads else 1, matrix, element, shape)
    line, along = (row, column) if by_rows != (matrix == "b") else (column, row)
    read_address = d.address(1 if loads else 0, space)
    read_stride = d.source(d.text(2) if len(d.operands) > 2 else str(along.max() + 1), "u32")
    readers = [d.source(name, "b32") for name in names if not loads]
    writers = [d.target(name, "b32") for name in names if loads]

    def check(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            start = agreed(warp, read_address(warp), "address")
            pitch = agreed(warp, read_stride(warp), "stride") * bits.itemsize
            if start % 16 or pitch % 16:
                message = (
                    f"a wmma matrix {start % 32} bytes past a multiple of 32, with lines {pitch} "
                    "bytes apart: both must be multiples of 16 bytes"
                )
                warp.machine.report.fail("misaligned", message, warp)

    def execute(threads: Threads) -> None:
        check(threads)
        machine, verb = threads.machine, "load" if loads else "store"
        places = line[threads.lanes] * read_stride(threads)[:, None] + along[threads.lanes]
        addresses = read_address(threads)[:, None] + places * bits.itemsize
        values = np.empty(places.shape, bits)
        if not loads:
            values = np.stack([read(threads) for read in readers], axis=1).view(bits)
        for n in range(row.shape[1]):
            name = [names[n * len(names) // row.shape[1]]]
            for part in machine.memory.locate(threads, space, addresses[:, n], bits.itemsize, verb):
                if loads:
                    values[part.rows, n] = load_rows(part, bits, 1)[:, 0]
                else:
                    store_rows(part, values[part.rows, n, None])
                machine.recorder.memory(part, verb, name, values[part.rows, n, None])
        for write, register in zip(writers, values.view(np.uint32).T, strict=False):
            write(threads, register)

    return together(d, execute)


@instruction("wmma.mma")
def multiply(d: Decoder) -> Step:
    d.ignore("row", "col")  # a fragment is the same whichever way its matrix was stored
    shape, saturate = _shape(d), d.flag("satfinite")
    types = [each for each in d.modifiers if each in ELEMENTS]
    d.ignore(*ELEMENTS)
    d_type, a_type, b_type, c_type = (
        types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    )
    out, a, b, c = (
        Fragment(d, operand, element, _layout(d, operand, matrix, element, shape))
        for operand, (matrix, element) in enumerate(
            zip("cabc", (d_type, a_type, b_type, c_type), strict=True)
        )
    )
    write, readers = out.writer(), [each.reader() for each in (a, b, c)]
    step = 4 if a_type == "tf32" else shape[2]  # ptxas makes two instructions of tf32's eight

    def execute(threads: Threads) -> None:
        a, b, total = (read(threads) for read in readers)
        a, b = values_of(a, a_type), values_of(b, b_type)
        for k in (slice(first, first + step) for first in range(0, shape[2], step)):
            total = multiply_accumulate(
                a[..., k], b[..., k], total, (d_type, a_type, b_type), saturate=saturate
            )
        write(threads, total)

    return together(d, execute)
