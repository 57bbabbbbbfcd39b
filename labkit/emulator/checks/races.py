"""Finding races in shared and global memory: two accesses, one a write, that nothing orders.

This follows the PTX memory model, and excuses nothing. Every race goes to `race_reports`, which
asks `race_tolerances` whether it is a known habit.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from labkit.emulator.checks.lone_races import follow_lone_thread
from labkit.emulator.checks.race import Conflict, Race
from labkit.emulator.checks.race_reports import RaceReports
from labkit.emulator.checks.shadow import (
    Cells,
    GlobalShadow,
    Shadow,
    ShadowFull,
    SharedShadow,
)
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.device import piece_dtype
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.ordering import GPU_WIDE
from labkit.emulator.state.region import Region
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.tickets import KIND, block_of, find_unknown, thread_of
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.targets import WARP
from labkit.results import Site
from labkit.support.loops import inner_loop

# The columns of what `find_unknown` finds.
_PIECE, _CELL, _TICKET, _READER = range(4)


class Races(Listener):
    def __init__(self, machine: Machine, spaces: Collection[str]) -> None:
        """`spaces` are the state spaces that it is to watch."""
        grid, ordering = machine.grid, machine.ordering
        self._ordering, self._cursor, self.spaces = ordering, machine.cursor, spaces
        self._times, self._identity = ordering.known.times, ordering.known.identity
        self._snapshot = machine.memory.snapshot
        self.forms: dict[int, Form] = {}  # by instruction
        self.reports = RaceReports(machine, self.forms)
        self.shared = SharedShadow(grid, machine.memory.shared.shape[1])
        # Only a block that has its shared memory to itself knows all of it after its own barrier.
        self._is_clustered = grid.cluster_size > 1
        self._shared_floors = ordering.started_at if self._is_clustered else ordering.known.block
        self._shadows: dict[int, Shadow | None] = {}  # by the region's base
        self._regions: list[Region] = []  # that have been touched
        self._found = np.empty((0, 4), np.int64)  # room for `find_unknown`

    def blocks_started(self, slots: np.ndarray) -> None:
        self.shared.forget(slots)

    def before_access(self, access: Access) -> None:
        pieces = access.footprint
        assert isinstance(pieces, Pieces)
        region = pieces.region
        if region.base not in self._shadows:
            self._shadows[region.base] = self._new_shadow(region, pieces.size)
            self._regions.append(region)
        if not (shadow := self._shadows[region.base]):
            return
        self.forms[self._cursor.pc] = access.form
        if access.operation:
            shadow.latest_weak = math.inf
        elif access.form.semantics.strength < GPU_WIDE and shadow.latest_weak < math.inf:
            shadow.latest_weak = self._ordering.now + 1
        is_plain = access.form.verb != "atomic" and not access.operation
        if is_plain and isinstance(shadow, GlobalShadow) and shadow.can_postpone(pieces):
            self._postpone(access, pieces, shadow)
            return
        try:
            cells = shadow.cells(pieces)
        except ShadowFull:
            self._shadows[region.base] = None
            self.reports.give_up(region, access.threads)
            return
        if access.form.verb == "load":
            self._load(access, pieces, shadow, cells)
        elif access.form.verb == "store":
            self._store(access, pieces, shadow, cells)
        else:
            self._atomic(access, shadow, cells)

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        if shadow := self._shadows.get(shortcut.region.base):
            follow_lone_thread(shortcut, shadow, self._ordering, self._is_clustered)

    def latest_writes(self, pieces: Pieces) -> np.ndarray:
        """The ticket of each of their cells, or none if this launch has not written the region."""
        shadow = self._shadows.get(pieces.region.base)
        if not (shadow and shadow.latest_write):
            return np.zeros(0, np.int64)
        return shadow.writers_of(pieces)

    def global_shadows(self) -> Iterator[tuple[Region, GlobalShadow]]:
        for region in self._regions:
            if isinstance(shadow := self._shadows[region.base], GlobalShadow):
                yield region, shadow

    def latest_store(self, base: int, offset: int) -> Site | None:
        shadow = self._shadows.get(base)
        ticket = shadow.writer_of(offset) if shadow else 0
        return self._ordering.site(ticket, "stores the result") if ticket else None

    def _new_shadow(self, region: Region, first_size: int) -> Shadow | None:
        # A kernel cannot write a constant, but a copy on another stream can.
        if not (region.writable or region.space == "const"):
            return None
        if region.space == "shared":
            return self.shared
        return GlobalShadow(self._snapshot.pages_of(region), first_size)

    def _postpone(self, access: Access, pieces: Pieces, shadow: GlobalShadow) -> None:
        changes: np.ndarray | bool = False
        if access.form.verb == "store":
            cell = piece_dtype(shadow.cell)
            differs = (pieces.read(cell) != access.values.view(cell)).ravel()
            changes = True if np.count_nonzero(differs) == len(differs) else differs
        time = self._ordering.tick(access.form.semantics.strength)
        shadow.postpone(pieces, time, self._ordering.tickets_later(access.threads, time), changes)

    def _load(self, access: Access, pieces: Pieces, shadow: Shadow, cells: Cells) -> None:
        self._check_writes(access, shadow, cells)
        if access.form.is_noncoherent and shadow.latest_write:
            self.reports.check_noncoherent(access.threads, pieces, shadow.written[0], cells)
        if access.operation and shadow.is_shared:
            ticket = access.operation.ticket
            reader = ticket & KIND | thread_of(ticket) // WARP
            chunks = pieces.indices if pieces.size == CHUNK else pieces.offsets // CHUNK
            self.shared.note_fetch(chunks, ticket, reader)
        else:
            own_bits, stamp = self._stamp(access)
            identity = self._identity & own_bits if access.operation else self._identity
            shadow.note_reads(cells, identity, stamp)

    def _atomic(self, access: Access, shadow: Shadow, cells: Cells) -> None:
        if shadow.latest_weak > self._all_known_until(shadow):  # atomics do not race each other
            self._check_writes(access, shadow, cells)
            self._check_reads(access, shadow, cells)
        own_bits, stamp = self._stamp(access)
        collided = shadow.note_writes(cells, self._identity, own_bits, stamp)
        if access.operation:
            return
        if collided and access.form.semantics.strength < GPU_WIDE:
            self._check_writes(access, shadow, cells, Conflict.SIMULTANEOUS_WRITE)
        shadow.note_reads(cells, self._identity, stamp)

    def _store(self, access: Access, pieces: Pieces, shadow: Shadow, cells: Cells) -> None:
        own_bits, stamp = self._stamp(access)
        values, changed = access.values.view(piece_dtype(shadow.cell)), cells
        if (is_there := _values_already_there(pieces, shadow, cells, values)) is not None:
            cells, values = cells.singly(), values.ravel()
            self._repeat_store(access, shadow, cells[is_there], stamp, Conflict.EARLIER_WRITE)
            changed = cells[~is_there]
            if not access.operation:  # a unit's store has to be waited for, whatever it stores
                cells, values = changed, values[~is_there]
        self._check_writes(access, shadow, changed)
        self._check_reads(access, shadow, cells)
        if shadow.any_stored_by_several:
            shadow.stored_by_several[changed.singly().firsts] = False
        collided = shadow.note_writes(cells, self._identity, own_bits, stamp)
        if collided and access.form.semantics.strength < GPU_WIDE:
            cells = cells.singly()
            is_last = _equals_last_for_its_cell(cells.firsts, values.ravel())
            self._repeat_store(access, shadow, cells[is_last], stamp, Conflict.SIMULTANEOUS_WRITE)
            self._check_writes(access, shadow, cells[~is_last], Conflict.SIMULTANEOUS_WRITE)

    def _repeat_store(
        self, access: Access, shadow: Shadow, cells: Cells, stamp: int, conflict: Conflict
    ) -> None:
        """A cell keeps one write, but several reads. So a store of the value that is there is
        kept among the reads, where the next change will have to follow it too.
        """
        self._check_writes(access, shadow, cells, conflict, stores_same_value=True)
        if not access.operation:
            shadow.note_reads(cells, self._identity, stamp)

    def _stamp(self, access: Access) -> tuple[int, int]:
        """A thread's ticket for the access is `its identity & own_bits | stamp`."""
        if operation := access.operation:
            return operation.own_bits, operation.stamp
        return -1, self._ordering.tick(access.form.semantics.strength)

    def _all_known_until(self, shadow: Shadow) -> int:
        """A time up to which every thread knows all of the threads' accesses that it can meet."""
        return self._ordering.all_met_at if shadow.is_shared and not self._is_clustered else 0

    def _check_writes(
        self,
        access: Access,
        shadow: Shadow,
        cells: Cells,
        conflict: Conflict = Conflict.EARLIER_WRITE,
        stores_same_value: bool = False,
    ) -> None:
        if shadow.on_new_ground and conflict is Conflict.EARLIER_WRITE:
            return
        if shadow.latest_write <= self._all_known_until(shadow):
            return
        every_cell = stores_same_value or shadow.any_stored_by_several
        if (found := self._unknown(cells, shadow.written, every_cell=every_cell)) is not None:
            self._judge(access, shadow, cells, found, conflict, stores_same_value)

    def _check_reads(self, access: Access, shadow: Shadow, cells: Cells) -> None:
        if shadow.is_shared and self.shared.fetches:
            starts = cells.firsts * shadow.cell
            chunks = Cells(starts // CHUNK, -(-cells.span * shadow.cell // CHUNK), cells.ids)
            for table in self.shared.fetches.values():
                if (found := self._unknown(chunks, table)) is not None:
                    offsets = np.maximum(found[:, _CELL] * CHUNK, starts[found[:, _PIECE]])
                    found[:, _CELL] = offsets // shadow.cell
                    self._judge(access, shadow, cells, found, Conflict.EARLIER_READ)
        if shadow.any_reads:
            found = self._unknown(cells, shadow.reads, shadow.newest, shadow.is_shared)
            if found is not None:
                self._judge(access, shadow, cells, found, Conflict.EARLIER_READ)

    def _unknown(
        self,
        cells: Cells,
        table: np.ndarray,
        newest: int = 0,
        skip_old: bool = False,
        every_cell: bool = False,
    ) -> np.ndarray | None:
        """A row for each ticket in the table's cells that no barrier orders."""
        firsts, span, ids = cells.firsts, cells.span, cells.ids
        if (most := len(firsts) * span * len(table)) > len(self._found):
            self._found = np.empty((most, 4), np.int64)
        room, times = self._found, self._times
        floors = self._shared_floors if skip_old else self._ordering.no_floors
        count = find_unknown(firsts, span, ids, table, newest, floors, not every_cell, times, room)
        return room[:count] if count else None

    def _judge(
        self,
        access: Access,
        shadow: Shadow,
        cells: Cells,
        found: np.ndarray,
        conflict: Conflict,
        stores_same_value: bool = False,
    ) -> None:
        """No barrier orders these pairs. Those that nothing else does are races."""
        # Equal stores count even if they are strong, since a weak load may follow either of them.
        if access.form.semantics.strength and not stores_same_value:
            found = found[~self._are_morally_strong(access, cells, found)]
        if not len(found) or self._ordering.clocks_have_all(cells.ids, found):
            return
        is_ordered = self._are_synchronised(access, cells, found, conflict)
        if np.count_nonzero(is_ordered) == len(found):
            return
        found = found[~is_ordered]
        if stores_same_value:
            shadow.note_several_stored(found[:, _CELL])
        found = found[np.lexsort((found[:, _CELL], found[:, _PIECE], found[:, _READER]))]
        pcs, races = self._ordering.pcs_of(found[:, _TICKET]), []
        assert isinstance(access.footprint, Pieces)
        for earlier_pc in dict.fromkeys(pcs.tolist()):
            piece, cell, ticket, _ = found[pcs == earlier_pc].T
            race = Race(
                conflict,
                access.footprint.region,
                access,
                self._cursor.pc,
                earlier_pc,
                self.forms[earlier_pc],
                stores_same_value,
                ids=cells.ids[piece],
                earlier=ticket.copy(),
                offsets=shadow.offsets_of(cell),
                latest_writes=shadow.written[0][cell],
                stored_by_several=shadow.stored_by_several[cell],
            )
            races.append(race)
        self.reports.announce(races)

    def _are_morally_strong(self, access: Access, cells: Cells, found: np.ndarray) -> np.ndarray:
        """Two atomic or volatile accesses do not race if each is in the other's scope."""
        ordering, earlier = self._ordering, found[:, _TICKET]
        needed = ordering.scope_between(earlier, self._identity[cells.ids[found[:, _PIECE]]])
        return np.minimum(ordering.strengths(earlier), access.form.semantics.strength) >= needed

    def _are_synchronised(
        self, access: Access, cells: Cells, found: np.ndarray, conflict: Conflict
    ) -> np.ndarray:
        """Whether a wait or a flag orders them."""
        ids, earlier = cells.ids[found[:, _PIECE]], found[:, _TICKET].copy()
        ordered = self._ordering.in_clocks(ids, earlier)
        reads_value = access.form.verb != "store" and not access.operation
        if reads_value and conflict is Conflict.EARLIER_WRITE and self._is_clustered:
            is_own = block_of(earlier ^ self._identity[ids]) == 0
            ordered &= is_own | self._ordering.in_clocks(ids, earlier, visibly=True)
        return ordered


def _values_already_there(
    pieces: Pieces, shadow: Shadow, cells: Cells, values: np.ndarray
) -> np.ndarray | None:
    """For each cell of a store, whether it has that value now. None if none has."""
    memory = pieces.region.pieces(pieces.size, values.dtype)
    if not _any_same(pieces.indices, memory, values):
        return None
    is_there = (pieces.read(values.dtype) == values).ravel()
    if shadow.is_shared:  # what an earlier block left there is nobody's value
        is_there &= shadow.written[0][cells.singly().firsts] != 0
    return is_there


def _equals_last_for_its_cell(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of several values that one instruction stores in a cell, the last is the one that stays."""
    _, last, group = np.unique(cells[::-1], return_index=True, return_inverse=True)
    return values == values[::-1][last][group][::-1]


@inner_loop
def _any_same(indices: np.ndarray, memory: np.ndarray, values: np.ndarray) -> bool:
    for n in range(len(indices)):
        for cell in range(values.shape[1]):
            if memory[indices[n], cell] == values[n, cell]:
                return True
    return False
