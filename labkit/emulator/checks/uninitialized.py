"""Reads of memory that was never written: shared, TMEM, or a whole program's global memory.

That is harmless in itself: padding is loaded and then ignored all the time. So this check only
notes the reads, and can put other bytes there first. `schedule/reruns.py` runs the launch again
with those, to see whether a result depends on them.
"""

from dataclasses import dataclass

import numpy as np

from labkit.emulator.checks.patchwork import Patchwork, cells_under, first_cell
from labkit.emulator.state.access import Access
from labkit.emulator.state.device import Region, piece_dtype
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces, TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.tensor_memory import ALL_LANES, column_bits
from labkit.emulator.state.threads import Threads
from labkit.hardware.tmem import COLUMNS
from labkit.ptx.syntax import Location
from labkit.results import Site


@dataclass(frozen=True)
class Trial:
    """A byte to put in unwritten memory, for the reads at one line or at all."""

    fill: int
    line: Location | None = None


@dataclass(frozen=True)
class UnwrittenRead:
    site: Site
    place: str
    fix: str
    doubt: int = 0  # in global memory, what the region's `doubts` had there


def fix_for(place: str, role: str) -> str:
    if role:
        return f"bring {role} into TMEM first, in every quarter of its lanes, and check the address"
    if place.startswith("TMEM"):
        return "TMEM is never cleared: turn accumulation off in the first MMA, or store zeros first"
    if not place.startswith("shared"):
        return "cudaMalloc does not clear memory: call cudaMemset, or copy the data there first"
    return "write it first: shared memory starts with whatever an earlier block left there"


class Uninitialized(Listener):
    def __init__(self, machine: Machine, trial: Trial | None) -> None:
        self._report, self._trial = machine.report, trial
        self._describe = machine.memory.describe
        self.reads: dict[Location, UnwrittenRead] = {}  # the first at each line
        self._unwritten = np.ones_like(machine.memory.shared)  # 1 for each such byte
        self._marks = Region("", "shared", 0, self._unwritten.ravel())
        self._unwritten_tmem: dict[int, Patchwork] = {}  # by slot
        self.doubted: dict[Region, Region] = {}  # each with its `doubts` as they now stand

    def blocks_started(self, slots: np.ndarray) -> None:
        self._unwritten[slots] = 1
        for slot in self._unwritten_tmem.keys() & slots.tolist():
            del self._unwritten_tmem[slot]

    def before_access(self, access: Access) -> None:
        footprint = access.footprint
        if isinstance(footprint, TmemTile):
            self._in_tmem(access, footprint)
        elif footprint.region.space == "shared":
            self._in_memory(access, footprint, self._marks)
        elif (doubts := (region := footprint.region).doubts) is not None:
            if region not in self.doubted:
                self.doubted[region] = Region("", "global", region.base, doubts.copy())
            self._in_memory(access, footprint, self.doubted[region])

    def _in_memory(self, access: Access, pieces: Pieces, marked: Region) -> None:
        marks = marked.pieces(pieces.size, piece_dtype(pieces.size))
        if access.form.verb != "store":
            found = marks.take(pieces.indices).view(np.uint8)
            if np.count_nonzero(found):
                self._read_memory(pieces, found)
        if access.form.verb != "load":
            marks.put(pieces.indices, np.zeros(1, marks.dtype))

    def _read_memory(self, pieces: Pieces, marks: np.ndarray) -> None:
        rows, within = np.divmod(marks.nonzero()[0], pieces.size)
        place = self._describe(pieces.region.base + int(pieces.addresses[rows[0]] + within[0]))
        doubt = int(marks.max()) if pieces.space == "global" else 0
        if (fill := self._met(pieces.ids[rows[0]], place, doubt=doubt)) is not None:
            pieces.region.data[pieces.offsets[rows] + within] = fill

    def settle(self) -> None:
        """For the launch that counts, and not for a trial: what it wrote is now defined."""
        for region, marks in self.doubted.items():
            region.doubts = marks.data if marks.data.any() else None

    def _in_tmem(self, access: Access, tile: TmemTile) -> None:
        unwritten, area = self._tmem_of(tile.slot), (tile.lane_bits, tile.column_bits)
        if access.form.verb == "store":
            unwritten.erase(*area)
        elif patches := unwritten.under(*area):
            among = np.any([cells_under(tile, patch) for patch in patches], axis=0)
            if among.any():
                self._read_tmem(access, tile, among)

    def _read_tmem(self, access: Access, tile: TmemTile, among: np.ndarray) -> None:
        place, role = "TMEM lane {}, column {}".format(*first_cell(tile, among)), access.form.role
        if tile.slot != access.threads.slot:
            place += " of the pair's other block"
        if access.form.must_be_written:
            message = f"{place} should hold {role}, but nothing was written there"
            self._report.fail("uninitialized", message, access.threads, fix=fix_for(place, role))
        if (fill := self._met(access.threads.first, place, role)) is not None:
            tile.write(np.where(among, np.uint32(fill * 0x01010101), tile.read(tile.memory.dtype)))

    def tmem_freed(self, warp: Threads, tile: TmemTile) -> None:
        self._tmem_of(tile.slot).paint(tile.lane_bits, tile.column_bits, 0)

    def _tmem_of(self, slot: int) -> Patchwork:
        if slot not in self._unwritten_tmem:
            self._unwritten_tmem[slot] = Patchwork((ALL_LANES, column_bits(0, COLUMNS), 0))
        return self._unwritten_tmem[slot]

    def _met(self, thread: int, place: str, role: str = "", doubt: int = 0) -> int | None:
        """Returns the byte to put there first, if any."""
        line, trial = self._report.location(), self._trial
        if line not in self.reads:
            site = self._report.site(thread, note=f"reads it as {role}" if role else "reads it")
            self.reads[line] = UnwrittenRead(site, place, fix_for(place, role), doubt)
        return trial.fill if trial and trial.line in (None, line) else None
