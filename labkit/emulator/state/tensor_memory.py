"""One block's TMEM: its cells, and the columns that it has allocated."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from labkit.emulator.state.footprints import TmemShape, TmemTile
from labkit.emulator.state.region import POISON
from labkit.emulator.state.report import Report
from labkit.emulator.state.threads import Threads
from labkit.hardware.tmem import ALLOCATION_SIZES, COLUMNS, LANES, matrix_lanes
from labkit.results import Site
from labkit.support.spans import spans

ALL_LANES = 2**LANES - 1
_TILES_KEPT = 1024


def column_bits(start: int, count: int) -> int:
    return (2**count - 1) << start


@cache
def matrix_shape(rows: int, columns: int) -> TmemShape:
    """An MMA's D or A, with a row in each of its lanes."""
    return TmemShape.of(matrix_lanes(rows)[:, None], np.arange(columns))


def _numbers(bits: int) -> list[int]:
    return [number for number in range(bits.bit_length()) if bits >> number & 1]


@dataclass(frozen=True)
class Allocation:
    columns: int
    site: Site


@dataclass
class PairRequest:
    """An alloc, dealloc or relinquish with cta_group::2, which the other block must make too."""

    words: str
    warp: int
    site: Site
    is_open: bool = True
    start: int | None = None  # of the columns, once the pair has been given them


class TensorMemory:
    def __init__(self, slot: int, report: Report) -> None:
        self._slot, self._report = slot, report
        self.cells = np.full((LANES, COLUMNS), POISON, np.uint32)
        self.allocations: dict[int, Allocation] = {}  # by first column
        self._allocated = 0  # a bit for each column
        self._relinquished: Site | None = None
        self._freed_by: dict[int, Site] = {}  # by column
        self._largest_allowed = COLUMNS
        self._tiles: dict[tuple[TmemShape, int, int], TmemTile] = {}  # known to be allocated

    def allocate(self, warp: Threads, columns: int) -> int | None:
        """The first column, or None while there is no room."""
        if columns not in ALLOCATION_SIZES:
            sizes = ", ".join(map(str, ALLOCATION_SIZES))
            self._report.fail("limit", f"tcgen05.alloc takes {sizes} columns, not {columns}", warp)
        if self._relinquished:
            message = "tcgen05.alloc after the block gave up its right to allocate"
            self._report.error("lifetime", message, warp, 0, self._relinquished)
        if columns > self._largest_allowed:
            message = (
                f"TMEM allocations may not grow from one to the next, but {columns} columns follow "
                f"{self._largest_allowed}"
            )
            self._report.fail("lifetime", message, warp)
        for start in range(0, COLUMNS, columns):
            if not self._allocated & column_bits(start, columns):
                self._allocated |= column_bits(start, columns)
                self._largest_allowed = columns
                self.allocations[start] = Allocation(columns, self._here(warp, "allocated here"))
                return start
        return None

    def free(self, warp: Threads, start: int, columns: int) -> TmemTile:
        """Returns the cells that it has freed."""
        allocation = self.allocations.get(start)
        if not allocation or allocation.columns != columns:
            held = [f"{each.columns} at {first:#x}" for first, each in self.allocations.items()]
            message = (
                f"tcgen05.dealloc of {columns} columns at {start:#x}, which is not what "
                f"tcgen05.alloc returned. The block holds: {', '.join(held) or 'nothing'}"
            )
            earlier = [self._freed_by[start]] if start in self._freed_by else []
            self._report.fail("lifetime", message, warp, 0, *earlier)
        del self.allocations[start]
        self._tiles.clear()
        self._allocated &= ~column_bits(start, columns)
        site = self._here(warp, "freed here")
        self._freed_by |= dict.fromkeys(range(start, start + columns), site)
        return TmemTile(self._slot, self.cells, matrix_shape(LANES, columns), 0, start)

    def relinquish(self, warp: Threads) -> None:
        self._relinquished = self._here(warp, "relinquished here")

    def locate(self, threads: Threads, shape: TmemShape, lane: int, column: int) -> TmemTile:
        """Its columns must be allocated."""
        if tile := self._tiles.get((shape, lane, column)):
            return tile
        tile = TmemTile(self._slot, self.cells, shape, lane, column)
        if not (stray_bits := tile.column_bits & ~self._allocated):
            if len(self._tiles) < _TILES_KEPT:
                self._tiles[shape, lane, column], tile.is_reused = tile, True
            return tile
        stray = _numbers(stray_bits)
        if freed := self._freed_by.get(stray[0]):
            message = f"TMEM columns {spans(stray, most=4)} are used after they were freed"
            self._report.fail("lifetime", message, threads, 0, freed)
        if not self.allocations:
            self._report.fail("lifetime", "TMEM is used before any was allocated", threads)
        held = spans(_numbers(self._allocated), most=4)
        message = f"TMEM columns {spans(stray, most=4)} are outside the allocated columns {held}"
        self._report.fail("out-of-bounds", message, threads)

    def _here(self, threads: Threads, note: str) -> Site:
        return self._report.site(threads.first, note=note)
