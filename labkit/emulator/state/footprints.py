"""Which bytes or TMEM cells an access touches, and moving their values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit.emulator.state.device import piece_dtype
from labkit.emulator.state.region import Region
from labkit.hardware.tmem import COLUMNS


@dataclass(slots=True, eq=False)
class Pieces:
    """Aligned pieces of one size, in one region. Values have a row for each."""

    region: Region
    size: int
    ids: np.ndarray  # for each piece, the thread on whose behalf it is touched
    places: np.ndarray  # its first two rows are the addresses and the offsets below
    indices: np.ndarray  # into `region.pieces`
    extent: tuple[int, int]  # the addresses that all lie between

    @property
    def space(self) -> str:
        return self.region.space

    @property
    def addresses(self) -> np.ndarray:
        """As a reader counts: shared addresses, or bytes into a buffer."""
        return self.places[0]

    @property
    def offsets(self) -> np.ndarray:
        """Into `region.data`, which holds every block's or thread's copy."""
        return self.places[1]

    @property
    def slots(self) -> np.ndarray:
        """In shared memory, of the block that has each piece."""
        return self.offsets // self.region.pitch

    def read(self, dtype: np.dtype) -> np.ndarray:
        return self.region.pieces(self.size, dtype).take(self.indices, 0)

    def write(self, values: np.ndarray) -> None:
        whole = piece_dtype(self.size)
        rows = values if values.dtype is whole else values.view(whole)
        self.region.pieces(self.size, whole).put(self.indices, rows)


@dataclass(slots=True, eq=False)
class Scattered(Pieces):
    """A piece for each thread, as in an ordinary load."""

    rows: np.ndarray | slice  # which of the instruction's threads these are
    pattern: int  # a hash, equal for the same threads at addresses that have only moved
    is_consecutive: bool  # each piece begins where the one before it ends

    def read(self, dtype: np.dtype) -> np.ndarray:
        memory = self.region.pieces(self.size, dtype)
        return memory[self.run].copy() if self.is_consecutive else memory.take(self.indices, 0)

    def write(self, values: np.ndarray) -> None:
        if self.is_consecutive:
            self.region.pieces(self.size, values.dtype)[self.run] = values
        else:
            Pieces.write(self, values)

    @property
    def run(self) -> slice:
        """The `indices` of consecutive pieces, as the slice that NumPy is quicker with."""
        first = self.indices.item(0)
        return slice(first, first + len(self.indices))


@dataclass(slots=True, eq=False)
class Tile(Pieces):
    """What one operation copies or multiplies: a run of bytes, a box or a matrix."""

    is_reused: bool = False  # the same object comes again, so a check may remember it


@dataclass(frozen=True, eq=False)
class TmemShape:
    """Some lanes by some columns of TMEM, counted from a corner, in the order of their values."""

    lanes: np.ndarray  # these two broadcast together
    columns: np.ndarray
    lane_bits: int  # a bit for each that occurs
    column_bits: int
    cells: np.ndarray  # indices into a block's cells
    rectangle: tuple[int, int] | None  # its height and width, if it is one, taken row by row

    @classmethod
    def of(cls, lanes: np.ndarray, columns: np.ndarray) -> "TmemShape":
        lane_bits, column_bits, cells = _bits(lanes), _bits(columns), lanes * COLUMNS + columns
        height, width = lane_bits.bit_length(), column_bits.bit_length()
        row_by_row = np.arange(height)[:, None] * COLUMNS + np.arange(width)
        is_rectangle = np.array_equal(cells.ravel(), row_by_row.ravel())
        rectangle = (height, width) if is_rectangle else None
        return cls(lanes, columns, lane_bits, column_bits, cells, rectangle)


def _bits(numbers: np.ndarray) -> int:
    return sum(1 << number for number in set(numbers.ravel().tolist()))


@dataclass(slots=True, eq=False)
class TmemTile:
    """A shape at a place in one block's TMEM. A narrow value is the low part of its cell."""

    slot: int
    memory: np.ndarray  # [lane, column]
    shape: TmemShape
    lane: int
    column: int
    is_reused: bool = False  # as for a `Tile`
    lane_bits: int = field(init=False)  # as in its shape, but counted from the start of TMEM
    column_bits: int = field(init=False)
    _window: np.ndarray | None = field(init=False)  # onto its cells, if they are a rectangle

    space = "tmem"

    def __post_init__(self) -> None:
        shape, lane, column = self.shape, self.lane, self.column
        self.lane_bits, self.column_bits = shape.lane_bits << lane, shape.column_bits << column
        self._window = None
        if shape.rectangle:
            height, width = shape.rectangle
            self._window = self.memory[lane : lane + height, column : column + width]

    def coordinates(self) -> tuple[Any, Any]:
        return self.lane + self.shape.lanes, self.column + self.shape.columns

    def _from_corner(self) -> np.ndarray:
        return self.memory.ravel()[self.lane * COLUMNS + self.column :]

    def read(self, dtype: np.dtype) -> np.ndarray:
        if self._window is not None:
            return self._window.astype(dtype).reshape(self.shape.cells.shape)
        return self._from_corner().take(self.shape.cells).astype(dtype, copy=False)

    def write(self, values: np.ndarray) -> None:
        if self._window is not None:
            self._window[:] = values.reshape(self._window.shape)
        else:
            self._from_corner()[self.shape.cells] = values


Footprint = Pieces | TmemTile
