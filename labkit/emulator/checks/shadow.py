"""For each cell of a region of memory, the tickets of its latest write and of some recent reads."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.grid import Grid
from labkit.emulator.state.tickets import THREAD_SHIFT, TIME
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.targets import WARP, align_up
from labkit.support.loops import inner_loop, loop_helper

LARGEST_CELL = 8  # bytes
MOST_BYTES = 2**28  # of one array, since their shadow is up to 25 times as large
_PAGE = 4096


class ShadowFull(Exception):
    pass


@dataclass(slots=True)
class Cells:
    """Thread `ids[n]` touches `span` cells, from `firsts[n]` on."""

    firsts: np.ndarray
    span: int
    ids: np.ndarray

    def singly(self) -> "Cells":
        if self.span == 1:
            return self
        each = self.firsts[:, None] + np.arange(self.span)
        return Cells(each.ravel(), 1, self.ids.repeat(self.span))

    def __getitem__(self, rows: np.ndarray) -> "Cells":
        return Cells(self.firsts[rows], self.span, self.ids[rows])


class Shadow:
    """A cell is as large as the smallest access so far. Untouched pages take no memory."""

    newest: int  # the row of `reads` that has each cell's latest
    is_shared = False

    def __init__(self, size: int, skew: int, readers: int, slots: int = 1) -> None:
        self.size, self.skew = align_up(size + skew, LARGEST_CELL), skew
        self.slots, self.cell = slots, LARGEST_CELL
        self._low, self._high = self.size, 0  # the addresses that have been touched lie between
        self.on_new_ground = True  # the latest access lies beyond all before it, as in a stream
        self.any_stored_by_several = self.any_reads = False
        self.latest_write: float = 0  # a time, or infinity once a unit has written
        self.latest_weak: float = 0  # likewise, for any access that is not strong at GPU scope
        self._allocate(readers)

    def _allocate(self, readers: int) -> None:
        count = self.size // self.cell
        self.written = np.zeros((1, count), np.int64)
        self.reads = np.zeros((readers, count), np.int64)
        self.stored_by_several = np.zeros(count, bool)  # unordered, but all the same value

    def cells(self, pieces: Pieces) -> Cells:
        if pieces.size < self.cell:
            self._split(pieces.size)
        low, high = pieces.extent
        self.on_new_ground = low >= self._high or high <= self._low
        self.include(low, high)
        if pieces.size == self.cell and not self.skew:
            return Cells(pieces.indices, 1, pieces.ids)
        firsts = pieces.offsets + self.skew >> self.cell.bit_length() - 1
        return Cells(firsts, pieces.size // self.cell, pieces.ids)

    def include(self, low: int, high: int) -> None:
        """Among the addresses that have been touched."""
        if low < self._low:
            self._low = low
        if high > self._high:
            self._high = high

    def offsets_of(self, cells: np.ndarray) -> np.ndarray:
        return cells * self.cell - self.skew

    def writer_of(self, offset: int) -> int:
        return self._writers_at(np.array([offset])).item(0)

    def writers_of(self, pieces: Pieces) -> np.ndarray:
        """For each cell that they touch. Unlike `cells`, it does not count as an access."""
        starts = np.arange(0, pieces.size, self.cell)
        return self._writers_at((pieces.offsets[:, None] + starts).ravel())

    def _writers_at(self, offsets: np.ndarray) -> np.ndarray:
        return self.written[0].take((offsets + self.skew) // self.cell)

    def _tables(self) -> tuple[np.ndarray, ...]:
        return self.written, self.reads, self.stored_by_several

    def _split(self, cell: int) -> None:
        old, parts = self._tables(), self.cell // cell
        low, high = self._low // self.cell, -(-(self._high + self.skew) // self.cell)
        self.cell = cell
        self._allocate(len(self.reads))
        for before, after in zip(old, self._tables(), strict=True):
            before, after = (
                each.reshape(*each.shape[:-1], self.slots, -1) for each in (before, after)
            )
            after[..., low * parts : high * parts] = before[..., low:high].repeat(parts, axis=-1)

    def note_several_stored(self, cells: np.ndarray) -> None:
        self.stored_by_several[cells] = True
        self.any_stored_by_several = True

    def note_reads(self, cells: Cells, identity: np.ndarray, time: int) -> None:
        raise NotImplementedError

    def note_writes(self, cells: Cells, identity: np.ndarray, own_bits: int, stamp: int) -> bool:
        """Returns whether two of these threads wrote one cell."""
        if self.latest_write < stamp:
            self.latest_write = stamp if stamp <= TIME else math.inf
        firsts, span, ids = cells.firsts, cells.span, cells.ids
        return _note_writes(firsts, span, ids, identity, own_bits, stamp, self.written)


class GlobalShadow(Shadow):
    """It keeps two readers: the latest, and the one furthest from that one's block and warp."""

    newest = 0

    def __init__(self, size: int, skew: int) -> None:
        super().__init__(size, skew, readers=2)

    def note_reads(self, cells: Cells, identity: np.ndarray, time: int) -> None:
        self.any_reads = True
        _note_global_reads(cells.firsts, cells.span, cells.ids, identity, time, self.reads)

    def cells_in_use(self) -> tuple[int, int]:
        """The first that may have been touched, and the end of them."""
        return self._low // self.cell, -(-(self._high + self.skew) // self.cell)

    def spans_of(self, firsts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
        """Runs of cells as sorted runs of bytes: their starts, their ends, and their runs."""
        return self.offsets_of(firsts), self.offsets_of(ends), np.arange(len(firsts))


class PagedShadow(GlobalShadow):
    """For a huge array, whose pages get a place here as they are first touched."""

    def __init__(self, size: int, base: int) -> None:
        super().__init__(MOST_BYTES, 0)
        self._lead = base % _PAGE
        self._places = np.full((self._lead + size) // _PAGE + 1, -1)  # by page
        self._pages = np.zeros(MOST_BYTES // _PAGE, np.int64)  # by place
        self._used = 0

    def cells(self, pieces: Pieces) -> Cells:
        pages, within = np.divmod(pieces.offsets + self._lead, _PAGE)
        if len(fresh := np.unique(pages[self._places[pages] < 0])):
            places = np.arange(self._used, self._used + len(fresh))
            if places[-1] >= len(self._pages):
                raise ShadowFull
            self._places[fresh], self._pages[places] = places, fresh
            self._used += len(fresh)
        offsets = self._places[pages] * _PAGE + within
        extent = int(offsets.min()), int(offsets.max()) + pieces.size
        moved = np.stack([offsets, offsets]), offsets // pieces.size, extent
        return super().cells(Pieces(pieces.region, pieces.size, pieces.ids, *moved))

    def offsets_of(self, cells: np.ndarray) -> np.ndarray:
        places, within = np.divmod(cells * self.cell, _PAGE)
        return self._pages[places] * _PAGE + within - self._lead

    def spans_of(self, firsts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
        """A run is cut where a page ends, since the next may lie anywhere in the array."""
        per_page = _PAGE // self.cell
        counts = (ends - 1) // per_page - firsts // per_page + 1
        rows = np.repeat(np.arange(len(firsts)), counts)
        places = firsts[rows] // per_page + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        firsts = np.maximum(firsts[rows], places * per_page)
        sizes = (np.minimum(ends[rows], (places + 1) * per_page) - firsts) * self.cell
        starts = self.offsets_of(firsts)
        order = starts.argsort()
        return starts[order], (starts + sizes)[order], rows[order]

    def _writers_at(self, offsets: np.ndarray) -> np.ndarray:
        pages, within = np.divmod(offsets + self._lead, _PAGE)
        places = self._places[pages]
        return np.where(places < 0, 0, super()._writers_at(places * _PAGE + within))


class SharedShadow(Shadow):
    """For all slots. It keeps the latest read of each of the block's warps and of each other
    block of the cluster, and the first thread of the last read of all.
    """

    is_shared = True

    def __init__(self, grid: Grid, slot_bytes: int) -> None:
        self._grid, self._warps = grid, grid.stride // WARP
        self.newest = self._warps + grid.cluster_size * (grid.cluster_size > 1)
        super().__init__(grid.slots * slot_bytes, 0, self.newest + 1, grid.slots)
        self.fetches: dict[int, np.ndarray] = {}  # by unit and warp: a ticket for each chunk

    def forget(self, slots: np.ndarray) -> None:
        """Old reads need no clearing: a new block knows all that came before its start."""
        for table in (self.written, self.stored_by_several, *self.fetches.values()):
            table.reshape(self.slots, -1)[slots] = 0

    def note_reads(self, cells: Cells, identity: np.ndarray, time: int) -> None:
        self.any_reads = True
        if self._grid.cluster_size > 1:
            cells = self._note_remote_reads(cells, identity, time)
        _note_shared_reads(cells.firsts, cells.span, cells.ids, identity, time, self.reads)

    def _note_remote_reads(self, cells: Cells, identity: np.ndarray, time: int) -> Cells:
        """Returns the other cells."""
        grid = self._grid
        is_remote = cells.firsts * self.cell * self.slots // self.size != cells.ids // grid.stride
        if not np.count_nonzero(is_remote):
            return cells
        remote = cells[is_remote].singly()
        for rows in (self._warps + remote.ids // grid.stride % grid.cluster_size, self.newest):
            self.reads[rows, remote.firsts] = identity[remote.ids] | time
        return cells[~is_remote]

    def note_fetch(self, chunks: np.ndarray, ticket: int, agent: int) -> None:
        if agent not in self.fetches:
            self.fetches[agent] = np.zeros((1, self.size // CHUNK), np.int64)
        self.fetches[agent][0][chunks] = ticket


@inner_loop
def _note_writes(
    firsts: np.ndarray,
    span: int,
    ids: np.ndarray,
    identity: np.ndarray,
    own_bits: int,
    stamp: int,
    written: np.ndarray,
) -> bool:
    collided = False
    for n in range(len(firsts)):
        ticket = identity[ids[n]] & own_bits | stamp
        for cell in range(firsts[n], firsts[n] + span):
            apart = written[0, cell] ^ ticket
            collided |= apart != 0 and apart & TIME == 0
            written[0, cell] = ticket
    return collided


@inner_loop
def _note_global_reads(
    firsts: np.ndarray,
    span: int,
    ids: np.ndarray,
    identity: np.ndarray,
    time: int,
    reads: np.ndarray,
) -> None:
    for n in range(len(firsts)):
        ticket = identity[ids[n]] | time
        for cell in range(firsts[n], firsts[n] + span):
            note_global_read(reads, cell, ticket)


@loop_helper
def note_global_read(reads: Any, cell: int, ticket: int) -> None:
    displaced, reads[0][cell] = reads[0][cell], ticket
    if displaced:
        furthest = reads[1][cell]
        distance = (furthest ^ ticket) >> THREAD_SHIFT if furthest else 0
        if (displaced ^ ticket) >> THREAD_SHIFT > distance:
            reads[1][cell] = displaced


@inner_loop
def _note_shared_reads(
    firsts: np.ndarray,
    span: int,
    ids: np.ndarray,
    identity: np.ndarray,
    time: int,
    reads: np.ndarray,
) -> None:
    for n in range(len(firsts)):
        ticket = identity[ids[n]] | time
        for cell in range(firsts[n], firsts[n] + span):
            note_shared_read(reads, cell, ticket)


@loop_helper
def note_shared_read(reads: Any, cell: int, ticket: int) -> None:
    reads[ticket >> THREAD_SHIFT + 5 & WARP - 1][cell] = ticket
    if (reads[-1][cell] ^ ticket) & TIME:
        reads[-1][cell] = ticket
