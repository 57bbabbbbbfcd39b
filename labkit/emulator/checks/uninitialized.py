"""Reads of memory that was never written: shared, local, TMEM, or a whole program's global."""

import numpy as np

from labkit.emulator.checks.patchwork import Patchwork, cells_under, first_cell
from labkit.emulator.checks.suspects import Suspect, Suspects
from labkit.emulator.state.access import Access
from labkit.emulator.state.device import piece_dtype
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Footprint, Pieces, Tile, TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.program import Routine
from labkit.emulator.state.region import NEVER_WRITTEN, WORD, Region, zeros
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.tensor_memory import ALL_LANES, column_bits
from labkit.emulator.state.threads import Threads, rows_by_value
from labkit.hardware.tmem import COLUMNS

_FIXES = {
    "local": "give the array or struct a value where it is declared",
    "heap": "write it first: malloc and new do not clear what they allocate",
    "shared": "write it first: shared memory starts with whatever an earlier block left there",
}
_BYTES_PER_PIECE = 32  # to look through that many marks costs about as much as to check one piece
_TOO_EARLY = "{} is read before anything was written there"


def _tmem_fix(role: str) -> str:
    if role:
        return f"bring {role} into TMEM first, in every quarter of its lanes, and check the address"
    return "TMEM is never cleared: turn accumulation off in the first MMA, or store zeros first"


def _by_piece(marks: np.ndarray, region: Region, size: int) -> np.ndarray:
    """The marks of a region's bytes, with an element for each row of `region.pieces`."""
    start = -region.base % size
    return np.ndarray((len(marks) - start) // size, piece_dtype(size), marks, start)


def _marked_bytes(pieces: Pieces) -> np.ndarray:
    """A marker counts only if it is there as it is loaded, since the host can write at any time."""
    region, word = pieces.region, np.dtype(np.uint32)
    if pieces.size >= WORD:
        is_marked = pieces.read(word) == region.marker
    else:
        words, numbers = region.pieces(WORD, word)[:, 0], pieces.offsets // WORD
        is_marked = (words.take(numbers, mode="clip") == region.marker) & (numbers < len(words))
    return is_marked.repeat(min(pieces.size, WORD)) * np.uint8(NEVER_WRITTEN)


class Uninitialized(Listener):
    def __init__(self, machine: Machine, suspects: Suspects) -> None:
        self._report, self._suspects = machine.report, suspects
        self._memory, self._calls = machine.memory, machine.calls
        self._unwritten_local = np.zeros_like(machine.memory.local)
        self.shared = np.ones_like(machine.memory.shared)  # 1 for each unwritten byte
        self._all_shared = self.shared.ravel()
        self._is_shared_full: bool | None = None  # all written, or None if that has to be looked at
        self._unwritten_tmem: dict[int, Patchwork] = {}  # by slot
        self._written_tiles: set[Footprint] = set()  # that are known to have no unwritten part
        self._bytes_read: dict[Region, np.ndarray] = {}  # a row for each word

    def blocks_started(self, slots: np.ndarray) -> None:
        self.shared[slots] = 1
        self._is_shared_full = None
        self._written_tiles.clear()
        for slot in self._unwritten_tmem.keys() & slots.tolist():
            del self._unwritten_tmem[slot]

    def _follow_local_memory(self) -> None:
        if (growth := self._memory.local.shape[1] - self._unwritten_local.shape[1]) > 0:
            self._unwritten_local = np.pad(self._unwritten_local, ((0, 0), (0, growth)))

    def stack_grown(self, threads: Threads, starts: np.ndarray, ends: np.ndarray) -> None:
        self._follow_local_memory()
        offsets = np.arange(self._unwritten_local.shape[1])
        is_new = (offsets >= starts[:, None]) & (offsets < ends[:, None])
        self._unwritten_local[threads.ids] |= is_new

    def routine_entered(self, threads: Threads, routine: Routine) -> None:
        self._follow_local_memory()
        if routine.frame_bytes:
            frames = self._calls.frame[threads.index]
            for rows in rows_by_value(frames):
                start, index = int(frames[rows][0]), threads[rows].index
                end = start + routine.frame_bytes
                self._unwritten_local[index, start : start + routine.arrays_start] = 0
                self._unwritten_local[index, start + routine.arrays_start : end] = 1

    def before_access(self, access: Access) -> None:
        footprint = access.footprint
        if footprint in self._written_tiles:
            return
        if isinstance(footprint, TmemTile):
            self._in_tmem(access, footprint)
        elif (region := footprint.region).space == "shared":
            self._in_shared(access, footprint)
        elif region.space == "local":
            self._in_memory(access, footprint, self._unwritten_local.ravel())
        elif region.doubts is not None:
            self._in_memory(access, footprint, region.doubts)
        elif region.marker is not None and access.form.verb != "store":
            self._read(footprint, _marked_bytes(footprint))

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        region = shortcut.region
        if region.marker is not None:
            shortcut.refuse()
        marked = self._all_shared if region.space == "shared" else region.doubts
        if marked is None:
            return
        marks = _by_piece(marked, region, shortcut.size).data

        def clear(index: int, changes: bool) -> None:
            marks[index] = 0

        if shortcut.form.verb == "load":
            shortcut.conditions.append(lambda index: not marks[index])
        else:
            shortcut.notes.append(clear)

    def _in_shared(self, access: Access, pieces: Pieces) -> None:
        """Many kernels fill all of it at once, after which there is nothing to find."""
        if self._is_shared_full:
            return
        self._in_memory(access, pieces, self._all_shared)
        if access.form.verb == "store":
            self._is_shared_full = None
        elif self._is_shared_full is None and self.shared.size <= _BYTES_PER_PIECE * len(
            pieces.ids
        ):
            in_use = self.shared[:, self._memory.shared_start : self._memory.shared_end]
            self._is_shared_full = not in_use.any()

    def _in_memory(self, access: Access, pieces: Pieces, marked: np.ndarray) -> None:
        marks = _by_piece(marked, pieces.region, pieces.size)
        if access.form.verb != "store":
            self._read(pieces, marks.take(pieces.indices).view(np.uint8))
        if access.form.verb != "load":
            marks.put(pieces.indices, np.zeros(1, marks.dtype))

    def _read(self, pieces: Pieces, found: np.ndarray) -> None:
        """`found` has the mark of each of their bytes."""
        if not np.count_nonzero(found):
            if isinstance(pieces, Tile) and pieces.is_reused:
                self._written_tiles.add(pieces)
            return
        if pieces.region.doubts_need_whole_words and pieces.size < WORD:
            self._spare_parts_of_words(pieces, found.reshape(-1, pieces.size))
        if np.count_nonzero(found):
            self._read_memory(pieces, found)

    def _spare_parts_of_words(self, pieces: Pieces, found: np.ndarray) -> None:
        """Clears the marks of each word until the launch has read all of its bytes."""
        region, is_unwritten = pieces.region, found == NEVER_WRITTEN
        if region not in self._bytes_read:
            shape = len(region.data) // WORD + 1, WORD
            self._bytes_read[region] = zeros(shape, bool, self._memory.snapshot.threads)
        bytes_read = self._bytes_read[region]
        bytes_read.reshape(-1, pieces.size)[pieces.indices] |= is_unwritten
        is_whole = bytes_read[pieces.offsets // WORD].all(axis=1, keepdims=True)
        found[is_unwritten & ~is_whole] = 0

    def _read_memory(self, pieces: Pieces, marks: np.ndarray) -> None:
        rows, within = np.divmod(marks.nonzero()[0], pieces.size)

        def describe() -> Suspect:
            places, region = self._memory.places, pieces.region
            offset = int(pieces.addresses[rows[0]] + within[0])
            # The heap's allocations change, so a place there is described at once.
            on_heap = places.byte(region, offset) if region.is_heap else ""
            return Suspect(
                self._report.site(pieces.ids[rows[0]], note="reads it"),
                lambda: _TOO_EARLY.format(on_heap or places.element(region, offset)),
                _FIXES.get("heap" if region.is_heap else region.space, self._report.terms.clear),
                space=region.space,
                doubt=int(marks.max()) if pieces.space == "global" else 0,
                may_be_padding=int(np.count_nonzero(rows == rows[0])) < pieces.size,
            )

        if (fill := self._suspects.meet(describe)) is not None:
            pieces.region.data[pieces.offsets[rows] + within] = fill

    def _in_tmem(self, access: Access, tile: TmemTile) -> None:
        unwritten, area = self._tmem_of(tile.slot), (tile.lane_bits, tile.column_bits)
        if access.form.verb == "store":
            unwritten.erase(*area)
        elif patches := unwritten.under(*area):
            among = np.any([cells_under(tile, patch) for patch in patches], axis=0)
            if among.any():
                self._read_tmem(access, tile, among)
                return
        if tile.is_reused:
            self._written_tiles.add(tile)

    def _read_tmem(self, access: Access, tile: TmemTile, among: np.ndarray) -> None:
        place, role = "TMEM lane {}, column {}".format(*first_cell(tile, among)), access.form.role
        if tile.slot != access.threads.slot:
            place += " of the pair's other block"
        if access.form.must_be_written:
            message = f"{place} should hold {role}, but nothing was written there"
            self._report.error("uninitialized", message, access.threads, fix=_tmem_fix(role))
        fill = self._suspects.meet(lambda: self._tmem_suspect(access.threads.first, place, role))
        if fill is not None:
            tile.write(np.where(among, np.uint32(fill * 0x01010101), tile.read(tile.memory.dtype)))

    def tmem_freed(self, warp: Threads, tile: TmemTile) -> None:
        self._written_tiles.clear()
        self._tmem_of(tile.slot).paint(tile.lane_bits, tile.column_bits, 0)

    def _tmem_of(self, slot: int) -> Patchwork:
        if slot not in self._unwritten_tmem:
            self._unwritten_tmem[slot] = Patchwork((ALL_LANES, column_bits(0, COLUMNS), 0))
        return self._unwritten_tmem[slot]

    def _tmem_suspect(self, thread: int, place: str, role: str) -> Suspect:
        site = self._report.site(thread, note=f"reads it as {role}" if role else "reads it")
        return Suspect(site, lambda: _TOO_EARLY.format(place), _tmem_fix(role))
