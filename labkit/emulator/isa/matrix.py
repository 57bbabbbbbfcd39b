"""A warp's matrix instructions: ldmatrix, stmatrix and mma.sync.

ISA: "Warp Level Matrix Multiply-Accumulate Instructions" (mma, ldmatrix, stmatrix, movmatrix).
"""

import re

import numpy as np

from labkit.emulator.isa.aligned import Together
from labkit.emulator.isa.decode import Decoder, Wait, instruction
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import Operand, Reader, Writer, read_all, write_all
from labkit.emulator.state.access import Access, Elements, Form
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.hardware.fragments import Coordinates, fragment
from labkit.hardware.tensor_core import ELEMENTS, values_of, warp_multiply_accumulate

_HALF = np.dtype(np.uint16)


class Fragment:
    """A vector operand, seen as the matrices that its threads hold between them."""

    def __init__(self, d: Decoder, operand: Operand, element: str, layout: Coordinates) -> None:
        self._d, self.names = d, d.items(operand)
        self._dtype = ELEMENTS.get(element, _HALF)
        self._register_type = "f32" if element == "f32" else "b32"
        row, column = layout
        self._shape = (row.max() + 1, column.max() + 1)
        self._places = (row * self._shape[1] + column).ravel()  # of each held element in the matrix
        self._holders = np.zeros(self._shape, int)  # and the other way round
        self._holders[row, column] = np.arange(row.size).reshape(row.shape)

    def reader(self, peek: bool = False) -> Reader:
        readers = [self._d.source(name, self._register_type, peek) for name in self.names]

        def read(machine: Machine, threads: Threads) -> np.ndarray:
            elements = read_all(machine, threads, readers).view(self._dtype)
            return elements.reshape(-1, len(self._places)).take(self._holders, axis=1)

        return read

    def writer(self) -> Writer:
        writers = [self._d.target(name, self._register_type) for name in self.names]
        stored = np.float32 if self._register_type == "f32" else np.uint32

        def write(machine: Machine, threads: Threads, matrices: np.ndarray) -> None:
            elements = matrices.reshape(len(matrices), -1).take(self._places, axis=1)
            write_all(machine, threads, writers, elements.reshape(threads.count, -1).view(stored))

        return write


@instruction("ldmatrix", "stmatrix")
def move_matrices(d: Decoder) -> Wait:
    """Threads 8i to 8i+7 give the addresses of the rows of matrix i, which register i holds."""
    d.one_of("m8n8")
    d.one_of("b16")
    count, space, loads = int(d.one_of("x1", "x2", "x4")[1]), space_of(d), d.name == "ldmatrix"
    # The 8x8 matrices, stacked: row 8i + r is the one whose address thread 8i + r gives.
    row, column = fragment(8 * count, 8)
    if d.flag("trans"):
        row, column = row // 8 * 8 + column, row % 8
    registers = Fragment(d, 0 if loads else 1, "b16", (row, column))
    read_address = d.address(1 if loads else 0, space)

    form = Form("load" if loads else "store", _HALF)
    names = np.repeat(np.array(registers.names, object), 2)
    read, write = (None, registers.writer()) if loads else (registers.reader(), None)

    def execute(machine: Machine, threads: Threads) -> None:
        givers = threads.where(threads.lanes < 8 * count)
        addresses = read_address(machine, givers)
        for some, rows in machine.memory.locate(givers, space, addresses, 16, form.verb):
            if rows.space != "shared":
                message = f"{d.name} needs shared memory, not {rows.region.name}"
                machine.report.fail("out-of-bounds", message, some)

        def arrange(values: np.ndarray) -> Elements:
            """By the thread that holds each element, and not the one that gave its address."""
            held = values.reshape(-1, 8 * count, 8)[:, row, column].reshape(threads.count, -1)
            address = rows.addresses.reshape(-1, 8 * count)[:, row] + 2 * column
            place = {"element": np.arange(2 * count), "address": address.reshape(held.shape)}
            return Elements(threads, held, {"register": names, **place})

        stored = read(machine, threads).reshape(-1, 8) if read else None
        values = machine.perform(Access(form, givers, rows, stored, None, arrange))
        if write:
            write(machine, threads, values.reshape(-1, 8 * count, 8))

    return Together(d, execute)


@instruction("movmatrix")
def transpose(d: Decoder) -> Wait:
    for modifier in ("m8n8", "trans", "b16"):
        d.one_of(modifier)
    write = Fragment(d, 0, "b16", fragment(8, 8)).writer()
    read = Fragment(d, 1, "b16", fragment(8, 8)).reader()
    return Together(
        d, lambda machine, threads: write(machine, threads, read(machine, threads).swapaxes(1, 2))
    )


def mma_types(d: Decoder, count: int) -> list[str]:
    """An MMA's types in order: D, A, B and perhaps C."""
    d.refuse("sp", "sp::ordered_metadata", "block_scale", *"f64 s4 u4 b1 e2m1 e2m3 e3m2".split())
    return [d.one_of(*ELEMENTS) for _ in range(count)]


def run_of(element: str) -> int:
    """An operand's elements in one register."""
    return 4 // ELEMENTS[element].itemsize


@instruction("mma")
def multiply(d: Decoder) -> Wait:
    d_type, a_type, b_type, c_type = mma_types(d, 4)
    d.refuse("m8n8k4")
    shape = d.one_of("m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32", "m8n8k16")
    rows, columns, depth = map(int, re.findall(r"\d+", shape))
    saturate = d.flag("satfinite")
    d.ignore("row", "col")  # the only layouts that these shapes have
    write_d = Fragment(d, 0, d_type, fragment(rows, columns)).writer()
    read_a = Fragment(d, 1, a_type, fragment(rows, depth, run_of(a_type))).reader()
    read_b = Fragment(d, 2, b_type, fragment(columns, depth, run_of(b_type))).reader()
    read_c = Fragment(d, 3, c_type, fragment(rows, columns)).reader()

    def execute(machine: Machine, threads: Threads) -> None:
        a, b = (
            values_of(read_a(machine, threads), a_type),
            values_of(read_b(machine, threads), b_type),
        )
        types = d_type, a_type, b_type
        write_d(
            machine,
            threads,
            warp_multiply_accumulate(a, b, read_c(machine, threads), types, saturate),
        )

    return Together(d, execute)
