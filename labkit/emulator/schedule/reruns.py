"""Whether memory that was never written reaches a result.

A launch that read any is run again, with other bytes in those places. A result that differs
depended on them. Then it is run once for each suspect line, to find the read that mattered.
"""

from dataclasses import dataclass

import numpy as np

from labkit.emulator.checks.uninitialized import Trial, UnwrittenRead
from labkit.emulator.schedule.launch import Launch
from labkit.results import Finding, Site

FILLS = (0x00, 0x7B, 0xFB)  # for each byte: zero, and huge finite floats of either sign
_LINES_TRIED = 8


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class _Difference:
    what: str
    stores: tuple[Site, ...] = ()  # where it was stored
    race: Finding | None = None  # that only the other run met


def investigate(first: Launch, deadline: float) -> Finding | None:
    """For a launch that is over. It leaves memory as that launch did."""
    errors = first.machine.report.errors
    if not first.unwritten.reads or {"race", "unsupported", "limit"} & {e.kind for e in errors}:
        return None
    results = first.originals.undo()
    try:
        for fill in FILLS:
            if difference := _try(first, results, Trial(fill), deadline):
                # A value that is read too early is a race, and the wild one hid that.
                if difference.race and errors:
                    return difference.race
                return _finding(_culprits(first, results, fill, deadline), difference)
        return None
    except _OutOfTime:
        return _undecided(first)
    finally:
        first.originals.redo(results)


def _culprits(
    first: Launch, results: dict[int, np.ndarray], fill: int, deadline: float
) -> list[UnwrittenRead]:
    """The read that matters, or all that are still suspects when the time runs out."""
    lines, reads = list(first.unwritten.reads), list(first.unwritten.reads.values())
    for number, line in enumerate(lines[:-1][:_LINES_TRIED]):
        try:
            if _try(first, results, Trial(fill, line), deadline):
                return [reads[number]]
        except _OutOfTime:
            return reads[number:][:_LINES_TRIED]
    return reads[-1:]


def _try(
    first: Launch, results: dict[int, np.ndarray], trial: Trial, deadline: float
) -> _Difference | None:
    with Launch(first.plan, trial=trial) as other:
        try:
            other.run(deadline=deadline)
        finally:
            others = other.originals.undo()
    if other.scheduler.timed_out:
        if other.step <= first.step:
            raise _OutOfTime
        return _Difference("how long the launch runs")
    errors, other_errors = first.machine.report.errors, other.machine.report.errors
    if [each.kind for each in errors] != [each.kind for each in other_errors]:
        race = next((each for each in other_errors if each.kind == "race"), None)
        return _Difference("whether the launch fails", race=race)
    if errors:
        return None
    for base, region in (first.originals.regions | other.originals.regions).items():
        differs = results.get(base, region.data) != others.get(base, region.data)
        if differs.any():
            offset = int(differs.argmax())
            stores = [each.races.latest_store(base, offset) for each in (first, other)]
            place = f"byte {offset} of {region.name}"
            return _Difference(place, tuple(filter(None, stores))[:1])
    same_output = first.machine.stdout == other.machine.stdout
    return None if same_output else _Difference("what the kernel prints")


def _finding(reads: list[UnwrittenRead], difference: _Difference) -> Finding:
    place = " or ".join(read.place for read in reads)
    message = (
        f"{place} is read before anything was written there, and {difference.what} depends on it"
    )
    sites = (*(read.site for read in reads), *difference.stores)
    return Finding("uninitialized", "error", message, sites, reads[0].fix)


def _undecided(first: Launch) -> Finding:
    read = next(iter(first.unwritten.reads.values()))
    message = (
        f"{read.place} is read before anything was written there. The launch finished, but the "
        f"time-out of {first.plan.job.timeout:g} s came before it was known whether that matters"
    )
    fix = "allow four times as long as one run takes, since the check runs it again"
    return Finding("limit", "warning", message, (read.site,), fix)
