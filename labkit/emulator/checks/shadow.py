"""For each cell of a region of memory, the tickets of its latest write and of some recent reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from labkit.emulator.state.footprints import Pieces, Scattered, Tile
from labkit.emulator.state.grid import Grid
from labkit.emulator.state.region import zeros
from labkit.emulator.state.snapshot import Pages
from labkit.emulator.state.tickets import THREAD_SHIFT, TIME
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.targets import WARP, align_up
from labkit.support.loops import inner_loop, loop_helper

LARGEST_CELL = 8  # bytes
MOST_BYTES = 2**28  # touched in one array, since their shadow is up to 25 times as large
_FEWEST_POSTPONED = 1024  # pieces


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

    def __init__(self, size: int, skew: int, cell: int, readers: int, slots: int = 1) -> None:
        self.size, self.skew = align_up(size + skew, LARGEST_CELL), skew
        self.slots, self.cell = slots, cell
        self._low, self._high = self.size, 0  # the addresses that have been touched lie between
        self.on_new_ground = True  # the latest access lies beyond all before it, as in a stream
        self.any_stored_by_several = self.any_reads = False
        self.latest_write: float = 0  # a time, or infinity once a unit has written
        self.latest_weak: float = 0  # likewise, for any access that is not strong at GPU scope
        self._allocate(readers)

    def _allocate(self, readers: int) -> None:
        count = self.size // self.cell
        self.written = self._zeros((1, count), np.int64)
        self.reads = self._zeros((readers, count), np.int64)
        self.stored_by_several = self._zeros((count,), bool)  # unordered, but all the same value

    def _zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        return np.zeros(shape, dtype)

    def cells_in_use(self) -> list[tuple[int, int]]:
        """The first and the end of each stretch of cells that may have been touched."""
        return [(self._low // self.cell, -(-(self._high + self.skew) // self.cell))]

    def cells(self, pieces: Pieces) -> Cells:
        if pieces.size < self.cell:
            self._split(pieces.size)
        low, high = pieces.extent
        self.on_new_ground = low >= self._high or high <= self._low
        self.include(low, high)
        if pieces.size == self.cell and not self.skew:
            return Cells(pieces.indices, 1, pieces.ids)
        offsets = pieces.offsets + self.skew if self.skew else pieces.offsets
        firsts = offsets >> self.cell.bit_length() - 1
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
        old, parts, in_use = self._tables(), self.cell // cell, self.cells_in_use()
        self.cell = cell
        self._allocate(len(self.reads))
        for before, after in zip(old, self._tables(), strict=True):
            before, after = (
                each.reshape(*each.shape[:-1], self.slots, -1) for each in (before, after)
            )
            for low, high in in_use:
                after[..., low * parts : high * parts] = before[..., low:high].repeat(parts, -1)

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


class Postponed(NamedTuple):
    """An access to consecutive cells that nothing had touched."""

    cells: range
    time: int
    tickets: Callable[[], np.ndarray]  # of its threads
    changes: np.ndarray | bool  # whether it counts as a write, for each cell or for all

    def runs(self, of_writes: bool) -> np.ndarray:
        """A row for each run of cells that it wrote, or read: the first, the end and the time."""
        if isinstance(self.changes, bool):
            whole = np.array([[self.cells.start, self.cells.stop, self.time]])
            return whole if self.changes == of_writes else whole[:0]
        is_wanted = np.concatenate([[False], self.changes == of_writes, [False]])
        edges = self.cells.start + np.flatnonzero(is_wanted[1:] != is_wanted[:-1])
        return np.column_stack([edges.reshape(-1, 2), np.full(len(edges) // 2, self.time)])


class GlobalShadow(Shadow):
    """It keeps two readers: the latest, and the one furthest from that one's block and warp.

    Many kernels go through an array once, from its start to its end, and such accesses cannot race.
    So their tickets are only written down if some later access comes back to them.
    """

    newest = 0

    def __init__(self, pages: Pages, first_size: int) -> None:
        self._pages, region = pages, pages.region
        cell = min(first_size, LARGEST_CELL)
        super().__init__(len(region.data), region.base % LARGEST_CELL, cell, readers=2)
        self.postponed: list[Postponed] = []
        self._postponed_until = self._postponed_bytes = 0

    def can_postpone(self, pieces: Pieces) -> bool:
        return (
            len(pieces.ids) >= _FEWEST_POSTPONED
            and isinstance(pieces, Scattered)
            and pieces.is_consecutive
            and pieces.size >= self.cell
            and pieces.extent[0] >= max(self._high, self._postponed_until)
        )

    def postpone(
        self,
        pieces: Pieces,
        time: int,
        tickets: Callable[[], np.ndarray],
        changes: np.ndarray | bool,
    ) -> None:
        low, high = pieces.extent
        cells = range((low + self.skew) // self.cell, (high + self.skew) // self.cell)
        self.postponed.append(Postponed(cells, time, tickets, changes))
        self._postponed_until, self._postponed_bytes = high, self._postponed_bytes + high - low
        if changes is not False:
            self.latest_write = max(self.latest_write, time)

    def catch_up(self) -> None:
        """Write down the tickets of the accesses that were postponed."""
        for each in self.postponed:
            first, end, tickets = each.cells.start, each.cells.stop, each.tickets()
            if len(tickets) < len(each.cells):
                tickets = tickets.repeat(len(each.cells) // len(tickets))
            if each.changes is not False:
                np.copyto(self.written[0, first:end], tickets, where=each.changes)
            if each.changes is not True:
                np.copyto(self.reads[0, first:end], tickets, where=np.logical_not(each.changes))
                self.any_reads = True
            self.include(first * self.cell - self.skew, end * self.cell - self.skew)
        self.postponed.clear()
        self._postponed_until = self._postponed_bytes = 0

    def _writers_at(self, offsets: np.ndarray) -> np.ndarray:
        self.catch_up()
        return super()._writers_at(offsets)

    def note_reads(self, cells: Cells, identity: np.ndarray, time: int) -> None:
        self.any_reads = True
        _note_global_reads(cells.firsts, cells.span, cells.ids, identity, time, self.reads)

    def _zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        return zeros(shape, dtype, self._pages.threads)

    def cells(self, pieces: Pieces) -> Cells:
        comes_back = pieces.extent[0] < self._postponed_until or pieces.size < self.cell
        if self._pages.touched_bytes - (0 if comes_back else self._postponed_bytes) > MOST_BYTES:
            raise ShadowFull
        if comes_back:
            self.catch_up()
        return super().cells(pieces)

    def cells_in_use(self) -> list[tuple[int, int]]:
        ((low, high),) = super().cells_in_use()
        return [
            (
                max((span.start + self.skew) // self.cell, low),
                min(-(-(span.stop + self.skew) // self.cell), high),
            )
            for span in self._pages.touched_spans()
        ]


class SharedShadow(Shadow):
    """For all slots. It keeps the latest read of each of the block's warps and of each other
    block of the cluster, and the first thread of the last read of all.
    """

    is_shared = True

    def __init__(self, grid: Grid, slot_bytes: int) -> None:
        self._grid, self._warps = grid, grid.stride // WARP
        self.newest = self._warps + grid.cluster_size * (grid.cluster_size > 1)
        super().__init__(grid.slots * slot_bytes, 0, LARGEST_CELL, self.newest + 1, grid.slots)
        self.fetches: dict[int, np.ndarray] = {}  # by unit and warp: a ticket for each chunk
        self._cells_of_tiles: dict[tuple[Pieces, int], Cells] = {}  # with the size of a cell

    def cells(self, pieces: Pieces) -> Cells:
        if not (isinstance(pieces, Tile) and pieces.is_reused):
            return super().cells(pieces)
        if cells := self._cells_of_tiles.get((pieces, self.cell)):
            self.on_new_ground = False
            return cells
        cells = self._cells_of_tiles[pieces, self.cell] = super().cells(pieces)
        return cells

    def forget(self, slots: np.ndarray) -> None:
        """Old reads need no clearing: a new block knows all that came before its start."""
        if not (self.latest_write or self.fetches):
            return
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
