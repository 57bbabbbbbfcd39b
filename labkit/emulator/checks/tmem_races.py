"""TMEM that is touched before an operation that uses it is known to have finished."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from labkit.emulator.checks.patchwork import Patch, Patchwork, cells_under, first_cell
from labkit.emulator.checks.wait_advice import Advice, for_early_mbarrier_wait
from labkit.emulator.state.access import Access
from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import KIND, KIND_SHIFT, TIME, Agent, agent_of, thread_of
from labkit.emulator.state.tolerances import Tolerance
from labkit.hardware.targets import WARP
from labkit.results import Finding


@dataclass
class _History:
    written: Patchwork = field(default_factory=Patchwork)
    read: dict[int, Patchwork] = field(default_factory=lambda: defaultdict(Patchwork))  # by warp
    # The thread and the cells of an MMA that raced with nothing, if only MMAs of its have followed.
    accumulator: tuple[int, int, int] | None = None


class TmemRaces(Listener):
    spaces = ("tmem",)

    def __init__(self, machine: Machine) -> None:
        self._machine, self._ordering, self._report = machine, machine.ordering, machine.report
        self._histories: dict[int, _History] = {}  # by slot
        self._waited_at = np.zeros(machine.grid.size, np.int64)  # by thread, on any mbarrier

    def blocks_started(self, slots: np.ndarray) -> None:
        self._histories |= {slot: _History() for slot in slots.tolist()}

    def mbarrier_polled(self, threads: Threads, barrier: MBarrier, passed: np.ndarray) -> None:
        self._waited_at[threads.index] = self._ordering.now

    def before_access(self, access: Access) -> None:
        tile, operation, threads = access.footprint, access.operation, access.threads
        if not (operation and isinstance(tile, TmemTile)):
            return
        history, unit = self._histories[tile.slot], operation.unit
        area, is_load = (tile.lane_bits, tile.column_bits), access.form.verb == "load"
        if unit is Agent.MMA and history.accumulator == (threads.first, *area):
            patchwork = history.read[threads.first // WARP] if is_load else history.written
            patchwork.paint(*area, operation.ticket)
            return
        is_own_mma = (
            unit is Agent.MMA and history.accumulator and history.accumulator[0] == threads.first
        )
        if not (is_own_mma and is_load):
            history.accumulator = None
        if is_load:
            queue = unit if unit is Agent.MMA else None
            early = self._unfinished(threads, history.written.under(*area), queue)
            if early and unit is Agent.TMEM_LOAD:
                early = self._excuse_handed_over(threads, tile, early, "read")
            if early:
                self._announce(threads, tile, early, "read")
            history.read[threads.first // WARP].paint(*area, operation.ticket)
            return
        if early := self._unfinished(threads, history.written.under(*area), unit):
            # Two stores of one value do not race.
            same = (
                tile.read(tile.memory.dtype) == access.values if unit is Agent.TMEM_STORE else None
            )
            self._announce(threads, tile, early, "overwritten", same)
        has_early_readers = self._check_readers(threads, tile, "overwritten", unit)
        if unit is Agent.MMA and not (early or has_early_readers):
            history.accumulator = threads.first, *area
        history.written.paint(*area, operation.ticket)

    def writers_of(self, tile: TmemTile) -> list[int]:
        patches = self._histories[tile.slot].written.under(tile.lane_bits, tile.column_bits)
        return [ticket for _, _, ticket in patches]

    def tmem_freed(self, warp: Threads, tile: TmemTile) -> None:
        history, area = self._histories[tile.slot], (tile.lane_bits, tile.column_bits)
        history.accumulator = None
        early = self._unfinished(warp, history.written.under(*area))
        self._announce(warp, tile, self._excuse_handed_over(warp, tile, early, "freed"), "freed")
        self._check_readers(warp, tile, "freed")
        for patchwork in (history.written, *history.read.values()):
            patchwork.erase(*area)

    def _excuse_handed_over(
        self, threads: Threads, tile: TmemTile, patches: list[Patch], verb: str
    ) -> list[Patch]:
        """A store may have been followed by a signal or a wait. Returns the other patches."""
        warp, waited_at = threads.first % threads.stride // WARP, self._waited_at[threads.first]
        passed_on = [
            p for p in patches if thread_of(p[2]) // WARP != warp or p[2] & TIME <= waited_at
        ]
        begun = [p for p in passed_on if self._has_begun(threads, p[2], Agent.TMEM_STORE)]
        self._announce(threads, tile, begun, verb, tolerance=Tolerance.TMEM_STORE_UNDER_WAY)
        return [patch for patch in patches if patch not in begun]

    def _check_readers(
        self, threads: Threads, tile: TmemTile, verb: str, queue: Agent | None = None
    ) -> bool:
        """Returns whether any was unfinished."""
        area, found_any = (tile.lane_bits, tile.column_bits), False
        for reader, read in self._histories[tile.slot].read.items():
            patches = read.under(*area)
            if not (patches and (early := self._unfinished(threads, patches, queue))):
                continue
            found_any = True
            if reader == threads.first // WARP or verb == "freed":
                begun = [p for p in early if self._has_begun(threads, p[2], Agent.TMEM_LOAD)]
                self._announce(threads, tile, begun, verb, tolerance=Tolerance.TMEM_LOAD_UNDER_WAY)
                early = [patch for patch in early if patch not in begun]
            self._announce(threads, tile, early, verb)
        return found_any

    def _unfinished(
        self, threads: Threads, patches: list[Patch], queue: Agent | None = None
    ) -> list[Patch]:
        """An operation for the unit `queue` runs behind that unit's earlier ones, unaided."""
        thread, knows, unfinished = threads.first, self._ordering.knows, []
        for patch in patches:
            if not (
                (queue and self._has_begun(threads, patch[2], queue)) or knows(thread, patch[2])
            ):
                unfinished.append(patch)
        return unfinished

    def _has_begun(self, threads: Threads, ticket: int, unit: Agent) -> bool:
        """Whether it is that unit's, and is known at least to have been issued."""
        is_its = ticket >> KIND_SHIFT == unit
        return is_its and self._ordering.knows(threads.first, ticket & ~KIND)

    def _announce(
        self,
        threads: Threads,
        tile: TmemTile,
        patches: list[Patch],
        verb: str,
        same: np.ndarray | None = None,
        tolerance: Tolerance | None = None,
    ) -> None:
        """The finding names the first of the tile's cells that is at fault."""
        if not patches:
            return
        tickets = np.zeros(tile.shape.cells.shape, np.int64)
        for patch in patches:
            spared = same if same is not None and agent_of(patch[2]) is Agent.TMEM_STORE else False
            tickets[cells_under(tile, patch) & ~np.asarray(spared)] = patch[2]
        if not (faulty := tickets != 0).any():
            return
        ticket, (lane, column) = int(tickets[faulty][0]), first_cell(tile, faulty)
        unit = UNITS[agent_of(ticket)]
        message = (
            f"TMEM lane {lane}, column {column} is {verb} before a {unit.name} that uses it is "
            "known to have finished"
        )
        other = self._ordering.site(ticket, f"the {unit.name}")
        if not (advice := for_early_mbarrier_wait(self._machine, threads.first, ticket)):
            message, advice = (
                f"{message}. It needs {unit.wait}",
                Advice("add that wait between the two lines"),
            )
        if tolerance:
            self._report.tolerate(tolerance, "race", message, threads, 0, other, fix=advice.fix)
        else:
            here = self._report.site(threads.first)
            if verb == "read":
                here, other = replace(here, access="load"), replace(other, access="store")
            elif verb == "overwritten":
                here = replace(here, access="store")
            sites = here, other
            error = Finding("race", "error", message, sites, advice.fix, missing=advice.missing)
            self._report.add_error(error)
