"""One block's TMEM: its cells, its allocations, and the operations in flight on it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.clocks import KIND, WAITS, Agent, agent_of, recast
from labkit.emulator.memory import POISON
from labkit.emulator.report import spans
from labkit.emulator.threads import Threads
from labkit.hardware.tmem import ALLOCATION_SIZES, COLUMNS, LANES
from labkit.results import Finding, Site

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

Cells = tuple[np.ndarray, np.ndarray]  # lanes and columns, which broadcast together


@dataclass(frozen=True)
class Allocation:
    columns: int
    site: Site


class TensorMemory:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.ordering, self.report = machine, machine.ordering, machine.report
        self.cells = np.full((LANES, COLUMNS), POISON, np.uint32)
        self.allocations: dict[int, Allocation] = {}  # by first column
        self.relinquished: Site | None = None
        self._allocated = np.zeros(COLUMNS, bool)
        self._freed_by: dict[int, Site] = {}  # by column
        self._largest_allowed = COLUMNS
        self._written = np.zeros((LANES, COLUMNS), np.int64)  # tickets
        self._read: dict[int, np.ndarray] = defaultdict(lambda: np.zeros_like(self._written))

    def allocate(self, warp: Threads, columns: int) -> int | None:
        """The first column, or None while there is no room."""
        if columns not in ALLOCATION_SIZES:
            sizes = ", ".join(map(str, ALLOCATION_SIZES))
            self.report.fail("limit", f"tcgen05.alloc takes {sizes} columns, not {columns}", warp)
        if self.relinquished:
            message = "tcgen05.alloc after the block gave up its right to allocate"
            self.report.fail("lifetime", message, warp, 0, self.relinquished)
        if columns > self._largest_allowed:
            message = (
                f"allocations may not grow, but {columns} columns follow {self._largest_allowed}"
            )
            self.report.fail("lifetime", message, warp)
        for start in range(0, COLUMNS, columns):
            if not self._allocated[start : start + columns].any():
                self._allocated[start : start + columns] = True
                self._largest_allowed = columns
                self.allocations[start] = Allocation(columns, self._here(warp, "allocated here"))
                return start
        return None

    def free(self, warp: Threads, start: int, columns: int) -> None:
        allocation = self.allocations.get(start)
        if not allocation or allocation.columns != columns:
            held = [f"{each.columns} at {first:#x}" for first, each in self.allocations.items()]
            message = (
                f"tcgen05.dealloc of {columns} columns at {start:#x}, which is not what "
                f"tcgen05.alloc returned. The block holds: {', '.join(held) or 'nothing'}"
            )
            earlier = [self._freed_by[start]] if start in self._freed_by else []
            self.report.fail("lifetime", message, warp, 0, *earlier)
        span = slice(start, start + columns)
        cells = np.arange(LANES)[:, None], np.arange(start, start + columns)
        self._check_finished(warp, cells, self._written[cells], "freed")
        self._check_readers(warp, cells, "freed")
        del self.allocations[start]
        self._allocated[span] = False
        for tickets in (self._written, *self._read.values()):
            tickets[:, span] = 0
        self._freed_by |= dict.fromkeys(
            range(span.start, span.stop), self._here(warp, "freed here")
        )

    def relinquish(self, warp: Threads) -> None:
        self.relinquished = self._here(warp, "relinquished here")

    def check_all_freed(self) -> None:
        if self.allocations:
            columns = sum(each.columns for each in self.allocations.values())
            message = f"the block exits with {columns} TMEM columns that it has not freed"
            sites = tuple(each.site for each in self.allocations.values())
            self.report.stop(Finding("lifetime", "error", message, sites))

    def read(self, threads: Threads, cells: Cells, ticket: int) -> np.ndarray:
        self._check_allocated(threads, cells[1])
        written = self._written[cells]
        queue = ticket if agent_of(ticket) is Agent.MMA else 0
        self._check_finished(threads, cells, written, "read", queue)
        if not written.all():
            lanes, columns = (np.broadcast_to(axis, written.shape)[written == 0] for axis in cells)
            fill = self.machine.blanks.met(
                threads.first, f"TMEM lane {lanes[0]}, column {columns[0]}"
            )
            if fill is not None:
                self.cells[lanes, columns] = fill * 0x01010101
        self._read[threads.warp_in_block][cells] = ticket
        return self.cells[cells]

    def write(self, threads: Threads, cells: Cells, values: np.ndarray, ticket: int) -> None:
        self._check_allocated(threads, cells[1])
        written = self._written[cells]
        if agent_of(ticket) is Agent.TMEM_STORE:  # two stores of one value do not race
            written = written * (((written ^ ticket) & KIND != 0) | (self.cells[cells] != values))
        self._check_finished(threads, cells, written, "overwritten", ticket)
        self._check_readers(threads, cells, "overwritten", ticket)
        self._written[cells] = ticket
        self.cells[cells] = values

    def _here(self, threads: Threads, note: str) -> Site:
        return self.report.site(threads.first, note=note)

    def _check_allocated(self, threads: Threads, columns: np.ndarray) -> None:
        if columns.max() < COLUMNS and self._allocated[columns].all():
            return
        stray = np.setdiff1d(columns, np.flatnonzero(self._allocated))
        if freed := self._freed_by.get(int(stray[0])):
            message = f"TMEM columns {spans(stray)} are used after they were freed"
            self.report.fail("lifetime", message, threads, 0, freed)
        if not self.allocations:
            self.report.fail("lifetime", "TMEM is used before any was allocated", threads)
        held = spans(np.flatnonzero(self._allocated))
        message = f"TMEM columns {spans(stray)} are outside the allocated columns {held}"
        self.report.fail("out-of-bounds", message, threads)

    def _begun(self, threads: Threads, tickets: np.ndarray, like: int) -> np.ndarray:
        """Which tickets are of the same kind as `like`, and known at least to have been issued."""
        issues = recast(tickets, Agent.THREAD)
        return ((tickets ^ like) & KIND == 0) & ~self.ordering.unknown_to(threads.first, issues)

    def _check_readers(self, threads: Threads, cells: Cells, verb: str, queue: int = 0) -> None:
        for reader, read in self._read.items():
            tickets = read[cells]
            if not tickets.any():
                continue
            # Hardware is known to tolerate these two, once the load has at least begun.
            if reader == threads.warp_in_block or verb == "freed":
                tolerated = self._begun(threads, tickets, recast(0, Agent.TMEM_LOAD))
                self._check_finished(threads, cells, tickets * tolerated, verb, warn=True)
                tickets = tickets * ~tolerated
            self._check_finished(threads, cells, tickets, verb, queue)

    def _check_finished(
        self,
        threads: Threads,
        cells: Cells,
        tickets: np.ndarray,
        verb: str,
        queue: int = 0,
        warn: bool = False,
    ) -> None:
        """The operation with the ticket `queue` runs behind earlier ones of its kind, unaided."""
        early = self.ordering.unknown_to(threads.first, tickets)
        if queue and early.any():
            early &= ~self._begun(threads, tickets, queue)
        if not early.any():
            return
        ticket = int(tickets[early][0])
        lane, column = (np.broadcast_to(axis, early.shape)[early][0] for axis in cells)
        operation, wait = WAITS[agent_of(ticket)]
        message = (
            f"TMEM lane {lane}, column {column} is {verb} before a {operation} that uses it is "
            f"known to have finished. It needs {wait}"
        )
        announce = self.report.warn if warn else self.report.fail
        other = self.ordering.site(ticket, f"the {operation}")
        announce("race", message, threads, 0, other, fix="add that wait between the two")
