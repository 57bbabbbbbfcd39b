"""A warp's matrix instructions: ldmatrix, stmatrix and mma.sync."""

import re

import numpy as np

from labkit.emulator.decode import Decoder, Step, instruction
from labkit.emulator.isa.aligned import together
from labkit.emulator.isa.load_store import load_rows, store_rows
from labkit.emulator.isa.move import space_of
from labkit.emulator.memory import Access
from labkit.emulator.operands import Operand, Reader, Writer
from labkit.emulator.threads import Threads
from labkit.hardware.fragments import Coordinates, fragment
from labkit.hardware.tensor_core import ELEMENTS, values_of, warp_multiply_accumulate

_HALF = np.dtype(np.uint16)


class Fragment:
    """A vector operand, seen as the matrices that its threads hold between them."""

    def __init__(self, d: Decoder, operand: Operand, element: str, layout: Coordinates) -> None:
        self._d, self.names = d, d.items(operand)
        self._dtype = ELEMENTS.get(element, _HALF)
        self._register_type = "f32" if element == "f32" else "b32"
        self._row, self._column = layout
        self._shape = (self._row.max() + 1, self._column.max() + 1)

    def reader(self, peek: bool = False) -> Reader:
        readers = [self._d.source(name, self._register_type, peek) for name in self.names]

        def read(threads: Threads) -> np.ndarray:
            registers = np.stack([read(threads) for read in readers], axis=1)
            elements = registers.view(self._dtype).reshape(-1, *self._row.shape)
            matrices = np.empty((len(elements), *self._shape), self._dtype)
            matrices[:, self._row, self._column] = elements
            return matrices

        return read

    def writer(self) -> Writer:
        writers = [self._d.target(name, self._register_type) for name in self.names]
        stored = np.float32 if self._register_type == "f32" else np.uint32

        def write(threads: Threads, matrices: np.ndarray) -> None:
            elements = np.ascontiguousarray(matrices[:, self._row, self._column])
            registers = elements.reshape(threads.count, -1).view(stored)
            for write_register, values in zip(writers, registers.T, strict=True):
                write_register(threads, values)

        return write


@instruction("ldmatrix", "stmatrix")
def move_matrices(d: Decoder) -> Step:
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

    def locate(threads: Threads, verb: str) -> Access:
        givers = threads.where(threads.lanes < 8 * count)
        accesses = threads.machine.memory.locate(givers, space, read_address(givers), 16, verb)
        for access in accesses:
            if access.region.space != "shared":
                message = f"{d.name} needs shared memory, not {access.region.name}"
                threads.machine.report.fail("out-of-bounds", message, access.threads)
        return accesses[0]

    def record(threads: Threads, access: Access, verb: str, matrices: np.ndarray) -> None:
        if threads.machine.recorder.tracing:
            addresses = access.addresses.reshape(-1, 8 * count)[:, row] + 2 * column
            threads.machine.recorder.rows(
                threads,
                matrices[:, row, column].reshape(threads.count, -1),
                space="shared",
                access=verb,
                register=np.repeat(np.array(registers.names, object), 2),
                element=np.arange(2 * count),
                address=addresses.reshape(threads.count, -1),
            )

    if loads:
        write = registers.writer()

        def execute(threads: Threads) -> None:
            access = locate(threads, "load")
            matrices = load_rows(access, _HALF, 8).reshape(-1, 8 * count, 8)
            record(threads, access, "load", matrices)
            write(threads, matrices)
    else:
        read = registers.reader()

        def execute(threads: Threads) -> None:
            access, matrices = locate(threads, "store"), read(threads)
            store_rows(access, matrices.reshape(-1, 8))
            record(threads, access, "store", matrices)

    return together(d, execute)


@instruction("movmatrix")
def transpose(d: Decoder) -> Step:
    for modifier in ("m8n8", "trans", "b16"):
        d.one_of(modifier)
    write = Fragment(d, 0, "b16", fragment(8, 8)).writer()
    read = Fragment(d, 1, "b16", fragment(8, 8)).reader()
    return together(d, lambda threads: write(threads, read(threads).swapaxes(1, 2)))


def mma_types(d: Decoder, count: int) -> list[str]:
    """An MMA's types in order: D, A, B and perhaps C."""
    d.refuse("sp", "sp::ordered_metadata", "block_scale", *"f64 s4 u4 b1 e2m1 e2m3 e3m2".split())
    return [d.one_of(*ELEMENTS) for _ in range(count)]


def run_of(element: str) -> int:
    """An operand's elements in one register."""
    return 4 // ELEMENTS[element].itemsize


@instruction("mma")
def multiply(d: Decoder) -> Step:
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

    def execute(threads: Threads) -> None:
        a, b = values_of(read_a(threads), a_type), values_of(read_b(threads), b_type)
        types = d_type, a_type, b_type
        write_d(threads, warp_multiply_accumulate(a, b, read_c(threads), types, saturate))

    return together(d, execute)
