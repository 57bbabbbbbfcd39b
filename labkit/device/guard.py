"""Finding host code that uses pinned or managed memory which work may still be using.

Until the host has waited for a piece of work, the pages that it touched are protected. A page that
it read cannot be written, and one that it wrote cannot be used at all. The host then faults, and
the byte that it wanted decides whether that is a race.
"""

import mmap
from collections.abc import Hashable, Iterator
from itertools import pairwise

import numpy as np

from labkit.device.history import Race, Record, races_between
from labkit.device.machine import Machine
from labkit.device.memory import Allocation
from labkit.device.unwritten import UnwrittenPages
from labkit.device.wording import finding_for
from labkit.device.work import Task, Where, Work
from labkit.emulator import STRONG, SYSTEM, WORD, WRITES, Touches
from labkit.results import Finding
from labkit.support.pages import NO_ACCESS, READ_WRITE

PAGE = mmap.PAGESIZE
_MOST_STRETCHES = 256  # of one allocation, since Linux limits how many a process can have
Protection = tuple[int, int, int]  # an address, a size, and what mprotect is to allow there


class Guard:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._memory = machine, machine.memory
        machine.on_touch = self._touched
        self._flagged: set[Allocation] = set()
        # For each page of an allocation: what it should allow, and what it does allow.
        self._wanted: dict[Allocation, np.ndarray] = {}
        self._applied: dict[Allocation, np.ndarray] = {}
        self._opened: list[tuple[Allocation, slice]] = []
        self._reported: set[Record] = set()
        self._host_clock = dict(machine.host_clock)  # as of `_wanted`
        self._unwritten = UnwrittenPages()
        # A loop of launches touches the same bytes each time, and so changes no protection.
        self._protected: set[Hashable] = set()  # the touches that `_wanted` already allows for
        self._is_applied = True  # nothing has changed since `changes` was last called

    def watch_until_written(self, allocation: Allocation) -> None:
        self._unwritten.add(allocation)
        if allocation in self._unwritten.pages:
            self._wanted[allocation] = np.full(len(allocation.own_pages), NO_ACCESS)
            self._is_applied = False

    def changes(self) -> list[Protection]:
        """What is to be done to the host's pages now."""
        if self._wanted and self._host_clock != self._machine.host_clock:
            self._reconsider()
        if self._is_applied and all(each.freed is None for each in self._wanted):
            return []
        changes: list[Protection] = []
        self._is_applied = True
        for allocation, wanted in list(self._wanted.items()):
            if allocation.freed is None or allocation.placement == "registered":
                changes += self._changes_of(allocation)
            if allocation.freed is not None or (wanted == READ_WRITE).all():
                del self._wanted[allocation]
                self._protected.clear()
                self._applied.pop(allocation, None)
                self._unwritten.forget(allocation)
        return changes

    def _changes_of(self, allocation: Allocation) -> Iterator[Protection]:
        wanted = self._wanted[allocation].copy()
        if np.count_nonzero(np.diff(wanted)) > _MOST_STRETCHES:
            wanted[:] = wanted.min()
        for each, pages in self._opened:
            if each is allocation:
                wanted[pages] = READ_WRITE
        if allocation.freed is not None:
            wanted[:] = READ_WRITE
        applied = self._applied.get(allocation)
        if applied is None or not np.array_equal(applied, wanted):
            self._applied[allocation], start = wanted, allocation.own_pages.start
            edges = [0, *(np.flatnonzero(np.diff(wanted)) + 1).tolist(), len(wanted)]
            for first, end in pairwise(edges):
                yield start + first * PAGE, (end - first) * PAGE, int(wanted[first])

    def _touched(self, touches: Touches) -> None:
        allocation = self._memory.at(touches.base)
        if allocation and allocation.placement != "device" and allocation.own_pages:
            key = allocation, touches.shape
            if key not in self._protected:
                self._protected.add(key)
                self._protect(allocation, touches)
            if allocation in self._unwritten.pages:
                self._unwritten.changed.add(allocation)
            if (touches.modes & (WRITES | SYSTEM) == WRITES | SYSTEM).any():
                self._flagged.add(allocation)

    def _protect(self, allocation: Allocation, touches: Touches) -> None:
        count, self._is_applied = len(allocation.own_pages), False
        wanted = self._wanted.setdefault(allocation, np.full(count, READ_WRITE))
        start, modes = allocation.own_pages.start - touches.base, touches.modes
        is_polled = modes & (WRITES | SYSTEM) == SYSTEM  # a flag, which the host is meant to write
        for runs, allowed in ((~is_polled, mmap.PROT_READ), (modes & WRITES != 0, NO_ACCESS)):
            firsts = ((touches.starts[runs] - start) // PAGE).clip(0, count)
            ends = ((touches.ends[runs] - start - 1) // PAGE + 1).clip(0, count)
            steps = np.bincount(firsts, minlength=count + 1) - np.bincount(
                ends, minlength=count + 1
            )
            wanted[steps.cumsum()[:-1] > 0] &= allowed

    def _reconsider(self) -> None:
        self._host_clock, self._is_applied = dict(self._machine.host_clock), False
        self._protected.clear()
        for allocation in list(self._unwritten.changed):
            self._unwritten.look_through(allocation)
        for allocation, wanted in self._wanted.items():
            wanted[:] = READ_WRITE
            if allocation in self._unwritten.pages:
                wanted[self._unwritten.pages[allocation]] = NO_ACCESS
            for _, touches in self._in_use(allocation):
                self._protect(allocation, touches)

    def _in_use(self, allocation: Allocation) -> list[tuple[Record, Touches]]:
        clock = self._machine.host_clock
        records = self._machine.history.unordered_with(clock, allocation.region.base)
        return [(each, each.unknown_to(clock)) for each in records if each not in self._reported]

    def take_new_flags(self) -> set[Allocation]:
        """Those in which a launch has raised a flag since this was last called."""
        flagged, self._flagged = self._flagged, set()
        return flagged

    def see_flags(self, allocation: Allocation, offset: int, size: int) -> None:
        """The host reads these bytes, and so learns what any flags among them announce."""
        machine, starts = self._machine, np.array([offset])
        where = allocation.region.base, starts, starts + size
        if news := machine.history.announced(machine.host_clock, *where, strength=SYSTEM):
            machine.learn(news)

    def guards(self, address: int) -> Allocation | None:
        """The allocation, if a fault at that address can only be of our making."""
        allocation = self._memory.at(address)
        if allocation and allocation.placement != "device" and allocation.freed is None:
            return allocation if address - address % PAGE in allocation.own_pages else None
        return None

    def open(self, allocation: Allocation, address: int, size: int) -> None:
        """Leave these pages unprotected until `close`, for a system call or labkit's own access."""
        start = allocation.own_pages.start
        pages = slice(max(address - start, 0) // PAGE, -(-(address + size - start) // PAGE))
        self._opened.append((allocation, pages))
        self._is_applied = False

    def close(self) -> None:
        self._is_applied &= not self._opened
        self._opened.clear()

    def judge(
        self, allocation: Allocation, address: int, size: int, writes: bool, where: Where
    ) -> list[Finding]:
        """The host is about to touch these bytes."""
        region, offset = allocation.region, address - allocation.region.base
        if not writes:
            self.see_flags(allocation, offset, size)
        task, clock = Task("host code", where), self._machine.host_clock
        host = Work(task, 0, lane=None, number=0, after=[], clock=clock, on_touch=lambda *_: None)
        mode = STRONG | SYSTEM | (WRITES if writes else 0)
        touches = Touches.of_rows(region.name, region.base, np.array([offset]), size, mode)
        races: list[Race] = []
        for record, theirs in self._in_use(allocation):
            if race := next(races_between(record.work, theirs, host, touches), None):
                self._reported.add(record)
                races.append(race)
        # A launch that was stopped leaves its results unwritten, and its own finding says why.
        if writes or races or any(each.has_failed for each in self._machine.devices):
            self._unwritten.forget(allocation)
        unwritten = self._unwritten.judge(allocation, offset, size, where)
        # The protection may be out of date, if it changed while a thread was stepping past it.
        self._wanted.setdefault(allocation, np.full(len(allocation.own_pages), READ_WRITE))
        self._applied.pop(allocation, None)
        self._reconsider()
        if races:
            host.has_touched = True
            host.findings = [finding_for(race, self._machine.advice) for race in races]
            self._machine.add_to_timeline(host)
        return host.findings + unwritten

    def protection_at(self, allocation: Allocation, address: int) -> int:
        if allocation not in self._applied:
            return READ_WRITE
        return int(self._applied[allocation][(address - allocation.own_pages.start) // PAGE])

    def harmless_around(self, allocation: Allocation, address: int, writes: bool) -> range:
        """The part of its page in which such an access needs no judging."""
        base, page = allocation.region.base, address - address % PAGE
        unwritten = self._unwritten.marked_addresses(allocation, page)
        low = int((unwritten[unwritten <= address] + WORD).max(initial=page))
        high = int(unwritten[unwritten > address].min(initial=page + PAGE))
        for _, touches in self._in_use(allocation):
            watched = touches if writes else touches.where(touches.modes & WRITES != 0)
            starts, ends = watched.starts + base, watched.ends + base
            low = int(ends[starts <= address].max(initial=low))
            high = int(starts[starts > address].min(initial=high))
        return range(low, high)
