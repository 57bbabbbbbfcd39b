"""What one block gives to a tcgen05.mma: its rows of A, their metadata, and the scales.

ISA: "TensorCore 5th Generation Family Instructions" (Data Path Layout Organization, Packing
formats, Block Scaling and Sparse Matrices).

All of it goes by lane: a lane of D is made from what that same lane holds.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from labkit.emulator.isa.metadata import positions_from
from labkit.emulator.isa.operand_fetch import MatrixOperand, fetch
from labkit.emulator.isa.tcgen05_tmem import lane_and_column, tmem_of
from labkit.emulator.state.access import Access, Elements, Form
from labkit.emulator.state.footprints import TmemShape, TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.tensor_memory import matrix_shape
from labkit.emulator.state.threads import Threads
from labkit.hardware import narrow, scales, sparsity, tmem
from labkit.hardware.descriptors import InstructionDescriptor
from labkit.hardware.mma_kinds import KINDS, ROW_BITS
from labkit.hardware.tensor_core import ELEMENTS, values_of

CELL, _BYTE = np.dtype(np.uint32), np.dtype(np.uint8)
QUARTERS = tmem.LANES // tmem.QUARTER
_READ_A = Form("load", CELL)
_READ_SCALES = {name: Form("load", CELL, role=f"{name}'s scales") for name in "AB"}
_READ_METADATA = Form("load", CELL, ["metadata"], role="A's metadata", must_be_written=True)
_SCALE_ADDRESS = 2**30 - 1  # CuTe keeps a scale's id in the two bits above, which hardware ignores


def corner_of(
    machine: Machine, thread: Threads, name: str, address: int, lanes: int, step: int = 4
) -> tuple[int, int]:
    lane, column = lane_and_column(machine, thread, address)
    # A copy of four rows can go to any lane of each quarter, such as the one that a shift leaves.
    if lane and lane not in {4: range(tmem.QUARTER), 64: (16,)}.get(lanes, ()):
        message = f"{name}'s TMEM address names lane {lane}, where {lanes} rows cannot begin"
        fix = "give it lane 0. Only a matrix of 64 rows that takes half the lanes can start at 16"
        machine.report.fail("out-of-bounds", message, thread, fix=fix)
    if column % step:
        message = f"{name} starts at TMEM column {column}, which is not a multiple of {step}"
        fix = "align it to 4 columns, as Triton does; the ISA does not say what hardware needs"
        machine.report.warn("misaligned", message, thread, fix=fix)
    return lane, column


@cache
def _in_shared(name: str, rows: int, mma: InstructionDescriptor) -> MatrixOperand:
    """A sparse MMA's B is twice as deep."""
    element, major = (mma.a, mma.a_major) if name == "A" else (mma.b, mma.b_major)
    dtype = _BYTE if element in narrow.BITS else ELEMENTS[element]
    bits = _stretched(ROW_BITS, mma) * (1 + (mma.sparse and name == "B"))
    return MatrixOperand(name, rows, bits // 8 // dtype.itemsize, major, dtype, mma.k96)


def _stretched(count: int, mma: InstructionDescriptor) -> int:
    return count * 3 // 2 if mma.k96 else count


@cache
def _scale_shape(name: str, rows: int, cells: int) -> TmemShape:
    """As [quarter, row, cell]. A quarter has the scales of its own rows of A, and of all B's."""
    quarter = np.arange(QUARTERS)[:, None]
    row = (tmem.QUARTER * quarter + np.arange(tmem.QUARTER)) % rows
    lanes, columns = scales.in_tmem(row if name == "A" else np.arange(rows), quarter)
    further = np.arange(cells) * max(4, rows // tmem.QUARTER)
    return TmemShape.of(*np.broadcast_arrays(lanes[..., None], columns[..., None] + further))


@cache
def _metadata_shape(lanes: int, bits: int) -> tuple[TmemShape, np.ndarray]:
    holder, column, nibble = sparsity.in_tmem(lanes, bits)
    return TmemShape.of(tmem.matrix_lanes(lanes)[holder], column), nibble


@dataclass(slots=True)
class Share:
    """One block's part in one MMA."""

    machine: Machine
    operation: Operation
    mma: InstructionDescriptor
    slot: int
    rows: int  # of A
    parts: int  # that N is cut into, each with lanes of its own
    _first_lane: tuple[str, int] | None = None  # of the first operand in TMEM, with its name

    @property
    def lanes(self) -> int:
        return self.rows * self.parts

    def tile(self, shape: TmemShape, lane: int, column: int) -> TmemTile:
        thread = self.operation.threads
        return tmem_of(self.machine, thread, self.slot).locate(thread, shape, lane, column)

    def corner(self, name: str, address: int, step: int = 4) -> tuple[int, int]:
        """Where a matrix takes half the lanes, all the others must take the same half."""
        thread = self.operation.threads
        lane, column = corner_of(self.machine, thread, name, address, self.lanes, step)
        other, its_lane = self._first_lane = self._first_lane or (name, lane)
        if lane != its_lane:
            message = (
                f"{other} starts at TMEM lane {its_lane}, but {name} at lane {lane}. With 64 rows, "
                "A, D and the metadata must all use the same half of each warp's lanes"
            )
            fix = "give all of their addresses lane 0, or give them all lane 16"
            self.machine.report.error("misaligned", message, thread, fix=fix)
        return lane, column

    def from_shared(self, name: str, rows: int, descriptor: int) -> np.ndarray:
        """As float64 [row, k]."""
        mma, operand = self.mma, _in_shared(name, rows, self.mma)
        element = mma.a if name == "A" else mma.b
        data = fetch(self.machine, self.operation, operand, descriptor, self.slot)
        if bits := narrow.BITS.get(element):
            is_packed = KINDS[mma.kind].bits == bits
            data = narrow.unpacked(data, bits) if is_packed else narrow.from_padded(data, bits)
        return values_of(data, element)

    def a_from_tmem(self, address: int) -> np.ndarray:
        """As float64 [lane, k]."""
        mma, thread = self.mma, self.operation.threads
        if mma.a_major != "K":
            self.machine.report.error("descriptor", "an A operand in TMEM must be K-major", thread)
        shape = matrix_shape(self.lanes, _stretched(ROW_BITS, mma) // 32)
        tile = self.tile(shape, *self.corner("A", address))

        def elements(cells: np.ndarray) -> np.ndarray:
            if bits := narrow.BITS.get(mma.a):
                unpack = narrow.unpacked if KINDS[mma.kind].bits == bits else narrow.from_containers
                cells = unpack(cells.view(_BYTE), bits)
            return cells.view(ELEMENTS[mma.a])

        def arrange(cells: np.ndarray) -> Elements:
            values, (lane, column) = elements(cells), tile.coordinates()
            element = np.arange(values.size).reshape(values.shape)
            place = {"lane": lane, "column": column.repeat(values.size // cells.size)}
            return Elements(thread, values[None], {"register": "A", "element": element, **place})

        cells = self.machine.perform(Access(_READ_A, thread, tile, None, self.operation, arrange))
        return values_of(elements(cells), mma.a)

    def scales(self, name: str, address: int, count: int) -> np.ndarray:
        """As float64 [quarter, row, scale]."""
        mma, thread = self.mma, self.operation.threads
        first = mma.a_scale_id if name == "A" else mma.b_scale_id
        wanted = first + np.arange(
            _stretched(count, mma)
        )  # bytes, which can run into a second cell
        rows = self.rows if name == "A" else mma.n // self.parts
        shape = _scale_shape(name, rows, int(wanted[-1]) // CELL.itemsize + 1)
        tile = self.tile(shape, *self.corner(f"{name}'s scales", address & _SCALE_ADDRESS, 1))

        def chosen(cells: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(cells).view(_BYTE)[..., wanted]

        def arrange(cells: np.ndarray) -> Elements:
            lane, column = (each[..., wanted // CELL.itemsize] for each in tile.coordinates())
            place = {"lane": lane, "column": column, "element": wanted % CELL.itemsize}
            return Elements(thread, chosen(cells)[None], {"register": f"{name} scale", **place})

        access = Access(_READ_SCALES[name], thread, tile, None, self.operation, arrange)
        return values_of(chosen(self.machine.perform(access)), mma.scale)

    def positions(self, address: int, a: np.ndarray) -> np.ndarray:
        """The k of each of a sparse A's numbers, as [lane, number]."""
        bits, thread = KINDS[self.mma.kind].bits, self.operation.threads
        shape, nibble = _metadata_shape(self.lanes, bits)
        lane, column = self.corner("the metadata", address, 1)
        tile = self.tile(shape, lane, column + self.mma.sparse_id)
        cells = self.machine.perform(Access(_READ_METADATA, thread, tile, None, self.operation))
        nibbles = cells >> 4 * nibble & 15
        return positions_from(self.machine, thread, nibbles, a, bits, sparsity.TCGEN05_NIBBLES)
