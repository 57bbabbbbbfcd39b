"""Whether shared memory or TMEM that was never written reaches a result.

To read it is harmless in itself: padding is loaded and then ignored all the time. So a launch that
did is run again, with other contents in those places. A result that differs depended on them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.memory import Region
from labkit.ptx.syntax import Location
from labkit.results import Finding, Site

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

FILLS = (0x00, 0x7B, 0xFB)  # for each byte: zero, and huge finite floats of either sign
_LINES_TRIED = 8
Trial = tuple[int, Location | None]  # a fill, for the reads at one line or at all


class Blanks:
    def __init__(self, machine: Machine, trial: Trial | None) -> None:
        self.machine, self.trial = machine, trial
        self.reads: dict[Location, tuple[Site, str]] = {}  # the first at each line, and of what
        self.originals: dict[int, tuple[Region, np.ndarray]] = {}  # by base
        self._possible = machine.program.uses_tmem or machine.memory.has_shared

    def met(self, thread: int, place: str) -> int | None:
        """A thread reads something blank. Returns the byte to put there first, if any."""
        line = self.machine.location()
        if line not in self.reads:
            self.reads[line] = self.machine.report.site(thread, note="reads it"), place
        return self.trial[0] if self.trial and self.trial[1] in (None, line) else None

    def before_writing(self, region: Region) -> None:
        if self._possible and region.space == "global" and region.base not in self.originals:
            self.originals[region.base] = region, region.data.copy()

    def undo(self) -> dict[int, np.ndarray]:
        """Put global memory back as it was. Returns what the launch had made of it."""
        results = {base: region.data.copy() for base, (region, _) in self.originals.items()}
        for region, original in self.originals.values():
            region.data[:] = original
        return results


def investigate(first: Machine, rerun: Callable[[Trial], Machine]) -> Finding | None:
    errors = _errors(first)
    if not first.blanks.reads or {"race", "unsupported", "limit"} & {e.kind for e in errors}:
        return None
    results = first.blanks.undo()
    try:
        for fill in FILLS:
            other = rerun((fill, None))
            if effect := _difference(first, results, other):
                # A value that is read too early is a race, and the wild one hid that.
                race = next((each for each in _errors(other) if each.kind == "race"), None)
                if race and errors:
                    return race
                lines = list(first.blanks.reads)
                guilty = (
                    line
                    for line in lines[:-1][:_LINES_TRIED]
                    if _difference(first, results, rerun((fill, line)))
                )
                return _finding(*first.blanks.reads[next(guilty, lines[-1])], *effect)
        return None
    finally:
        for base, (region, _) in first.blanks.originals.items():
            region.data[:] = results[base]


def _errors(machine: Machine) -> list[Finding]:
    return [each for each in machine.report.findings if each.severity == "error"]


def _difference(
    first: Machine, results: dict[int, np.ndarray], other: Machine
) -> tuple[str, tuple[Site, ...]] | None:
    """What came out differently, and where it was stored."""
    others = other.blanks.undo()
    if [each.kind for each in _errors(first)] != [each.kind for each in _errors(other)]:
        return "whether the launch fails", ()
    if _errors(first):
        return None
    for base, (region, _) in (first.blanks.originals | other.blanks.originals).items():
        differs = results.get(base, region.data) != others.get(base, region.data)
        if differs.any():
            offset = int(differs.argmax())
            stores = [each.races.latest_store(base, offset) for each in (first, other)]
            return first.memory.describe(base + offset), tuple(filter(None, stores))[:1]
    return ("what the kernel prints", ()) if first.stdout != other.stdout else None


def _finding(read: Site, place: str, effect: str, stores: tuple[Site, ...]) -> Finding:
    message = f"{place} is read before anything was written there, and {effect} depends on it"
    fix = "write it first: shared memory starts with whatever an earlier block left there"
    if place.startswith("TMEM"):
        fix = "TMEM is never cleared: turn accumulation off in the first MMA, or store zeros first"
    return Finding("uninitialized", "error", message, (read, *stores), fix)
