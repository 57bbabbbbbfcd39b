"""Each line's memory requests, bank conflicts and sectors."""

from collections import defaultdict
from typing import Any

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Scattered
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.shortcuts import Shortcut
from labkit.hardware import banks
from labkit.results import Counters, LineCounters

_PATTERNS_KEPT = 4096


class RequestCounter(Listener):
    def __init__(self, machine: Machine) -> None:
        self._cursor, self._report = machine.cursor, machine.report
        self._totals: dict[tuple[int, str], list[int]] = defaultdict(lambda: [0, 0])
        # Loops repeat a few patterns at shifted addresses, so each is worked out once.
        self._costs: dict[tuple[Any, ...], tuple[int, int]] = {}

    def before_access(self, access: Access) -> None:
        pieces = access.footprint
        if not isinstance(pieces, Scattered):
            return
        space, size = pieces.region.space, pieces.size
        if space not in ("shared", "global"):
            return
        period = max(size, banks.BANK_BYTES) if space == "shared" else banks.SECTOR_BYTES
        phase = (pieces.region.base + pieces.extent[0]) % period
        key = pieces.pattern, phase, space, size, access.form.is_ordinary_load
        if not (cost := self._costs.get(key)):
            if len(self._costs) == _PATTERNS_KEPT:
                self._costs.clear()
            cost = self._costs[key] = _cost(
                access, pieces, pieces.addresses - pieces.extent[0] + phase
            )
        totals = self._totals[self._cursor.pc, space]
        totals[0] += cost[0]
        totals[1] += cost[1]

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        """One thread's access is one request, with one sector or with no conflict."""
        if (space := shortcut.region.space) not in ("shared", "global"):
            return
        totals, cost = self._totals[self._cursor.pc, space], int(space == "global")

        def count(index: int, changes: bool) -> None:
            totals[0] += 1
            totals[1] += cost

        shortcut.notes.append(count)

    def by_line(self) -> Counters:
        lines: dict[tuple[str, int], LineCounters] = defaultdict(LineCounters)
        for (pc, space), (requests, cost) in self._totals.items():
            line = lines[self._report.location(pc)]
            if space == "shared":
                line.shared_requests += requests
                line.bank_conflicts += cost
            else:
                line.global_requests += requests
                line.sectors += cost
        return Counters(sorted(lines.items(), key=lambda item: item[0]))


def _cost(access: Access, pieces: Scattered, addresses: np.ndarray) -> tuple[int, int]:
    """The requests, and their conflicts or sectors."""
    warps = access.threads.warps
    requests = 1 + int(np.count_nonzero(warps[1:] != warps[:-1]))
    if pieces.region.space == "global":
        return requests, banks.sectors(pieces.ids, addresses)
    pairs_up = access.form.is_ordinary_load
    return requests, banks.bank_conflicts(pieces.ids, addresses, pieces.size, pairs_up)
