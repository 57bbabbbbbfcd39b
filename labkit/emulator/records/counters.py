"""Each line's memory requests, bank conflicts and sectors, as the machine code makes them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labkit import sass
from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Scattered
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.shortcuts import Shortcut
from labkit.hardware import banks
from labkit.ptx.syntax import Instruction, Location
from labkit.results import Counters, LineCounters

_PATTERNS_KEPT = 4096
_WIDER_SIZES = (2, 4, 8, 16)


class Cost(NamedTuple):
    space: str
    requests: int
    amount: int  # of conflicts or sectors
    # The sizes to which ptxas could have widened a shared access, each with its conflicts then.
    if_widened: tuple[tuple[int, int], ...] = ()


class RequestCounter(Listener):
    spaces = ("shared", "global")

    def __init__(self, machine: Machine, cubin: bytes) -> None:
        self._cursor, self._report = machine.cursor, machine.report
        self._instructions, self._cubin = machine.program.instructions, cubin
        self._times: dict[tuple[int, Cost], list[int]] = defaultdict(lambda: [0])  # by position
        # Loops repeat a few patterns at shifted addresses, so each is worked out once.
        self._costs: dict[tuple[Any, ...], Cost] = {}

    def before_access(self, access: Access) -> None:
        pieces = access.footprint
        if not isinstance(pieces, Scattered):
            return
        space, size = pieces.region.space, pieces.size
        period = max(size, banks.BANK_BYTES) if space == "shared" else banks.SECTOR_BYTES
        phase = (pieces.region.base + pieces.extent[0]) % period
        key = pieces.pattern, phase, space, size, access.form.is_ordinary_load
        if not (cost := self._costs.get(key)):
            if len(self._costs) == _PATTERNS_KEPT:
                self._costs.clear()
            cost = self._costs[key] = _cost(access, pieces, phase)
        self._times[self._cursor.pc, cost][0] += 1

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        """One thread's access is one request, with one sector or with no conflict."""
        if (space := shortcut.region.space) not in self.spaces:
            return
        wider = tuple((size, 0) for size in _WIDER_SIZES if size > shortcut.size)
        cost = Cost(space, 1, 1) if space == "global" else Cost(space, 1, 0, wider)
        times = self._times[self._cursor.pc, cost]

        def count(index: int, changes: bool) -> None:
            times[0] += 1

        shortcut.notes.append(count)

    def by_line(self) -> Counters:
        uses = [
            (self._instructions[pc], self._report.location(pc), cost, times)
            for (pc, cost), (times,) in self._times.items()
            if times
        ]
        return Counters(partial(_totals, uses, self._cubin))


def _cost(access: Access, pieces: Scattered, phase: int) -> Cost:
    """`phase` stands for the lowest address."""
    requests, ids, (low, high) = access.threads.warp_count, pieces.ids, pieces.extent
    if pieces.region.space == "global" and phase + high - low <= banks.SECTOR_BYTES:
        return Cost("global", requests, requests)
    addresses = pieces.addresses + (phase - low)
    if pieces.region.space == "global":
        return Cost("global", requests, banks.sectors(ids, addresses))
    pairs_up = access.form.is_ordinary_load
    conflicts = banks.bank_conflicts(ids, addresses, pieces.size, pairs_up)
    # A wider access is aligned, so the threads must be a multiple of its size apart. It can only
    # have conflicts where its parts do.
    distances = addresses - addresses[0]
    bits = int(np.bitwise_or.reduce(distances))
    if_widened = tuple(
        (
            size,
            banks.bank_conflicts(ids, addresses // size * size, size, pairs_up) if conflicts else 0,
        )
        for size in _WIDER_SIZES
        if size > pieces.size and bits % size == 0
    )
    return Cost("shared", requests, conflicts, if_widened)


def _totals(
    uses: Sequence[tuple[Instruction, Location, Cost, int]], cubin: bytes
) -> dict[Location, LineCounters]:
    """To read the machine code takes a third of a second, so it is done only if it may matter."""
    mergeable = {
        each
        for each, _, cost, _ in uses
        if cost.if_widened and each.name.startswith(("ld.", "st."))
    }
    widths = sass.access_widths(sass.instructions_of(cubin)) if cubin and len(mergeable) > 1 else {}
    lines: dict[Location, LineCounters] = defaultdict(LineCounters)
    for instruction, location, cost, times in uses:
        line, amount = lines[location], cost.amount
        if widths and instruction in mergeable:
            if instruction.ptx_line not in widths:
                continue  # it is part of a wider access
            if (width := widths[instruction.ptx_line]) in dict(cost.if_widened):
                amount, line.merged_size = dict(cost.if_widened)[width], width
        if cost.space == "shared":
            line.shared_requests += times * cost.requests
            line.bank_conflicts += times * amount
        else:
            line.global_requests += times * cost.requests
            line.sectors += times * amount
    return lines
