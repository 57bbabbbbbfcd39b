"""Whether memory that was never written reaches a result.

A launch that read any is run again, with other bytes in those places. A result that differs
depended on them. Then it is run once for each suspect line, to find the read that mattered.

Programs pass unwritten global memory through kernels, and then ignore that part of the result. So
what depends on it is only marked, and becomes a finding if it reaches the host.
"""

from dataclasses import dataclass, field

import numpy as np

from labkit.emulator.checks.uninitialized import Trial, UnwrittenRead
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.state.device import NEVER_WRITTEN, Region
from labkit.results import Finding, Site
from labkit.support.spans import in_long_runs

FILLS = (0x00, 0x7B, 0xFB)  # for each byte: zero, and huge finite floats of either sign
_LINES_TRIED = 8
LONGEST_PADDING = 7  # bytes between the fields of a struct


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class _Difference:
    fill: int
    what: str
    stores: tuple[Site, ...] = ()  # where it was stored
    race: Finding | None = None  # that only the other run met
    # Where only memory differs: which bytes do, and what the other run left in the region.
    memory: dict[Region, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


def investigate(first: Launch, deadline: float) -> Finding | None:
    """For a launch that is over. It leaves memory as that launch did."""
    errors, marks = first.machine.report.errors, {}
    if not first.unwritten.reads or {"race", "unsupported", "limit"} & {e.kind for e in errors}:
        first.unwritten.settle()
        return None
    results = first.originals.undo()
    try:
        trials = (_try(first, results, Trial(fill), deadline) for fill in FILLS)
        if not (difference := next(filter(None, trials), None)):
            return None
        # A value that is read too early is a race, and the wild one hid that.
        if difference.race and errors:
            return difference.race
        reads = _culprits(first, results, difference.fill, deadline)
        memory = first.plan.memory
        finding = memory.doubts.get(reads[0].doubt) or _finding(reads, difference)
        differences = [difference, *filter(None, trials)] if reads[0].doubt else []
        if not (differences and all(each.memory for each in differences)):
            return finding
        marks = _marks(differences, memory.doubt(finding))
        return None
    except _OutOfTime:
        return _undecided(first)
    finally:
        first.originals.redo(results)
        first.unwritten.settle()
        for region, added in marks.items():
            region.doubts = added if region.doubts is None else np.maximum(region.doubts, added)


def _marks(differences: list[_Difference], doubt: int) -> dict[Region, np.ndarray]:
    """The `doubts` of the bytes that differ. A struct's padding that was only moved stays that."""
    marks = {}
    for region in {region for each in differences for region in each.memory}:
        seen = [(each.fill, *each.memory[region]) for each in differences if region in each.memory]
        differs = np.any([mask for _, mask, _ in seen], axis=0)
        moved = differs & np.all([data == fill for fill, _, data in seen], axis=0)
        marks[region] = differs * np.uint8(doubt)
        marks[region][moved & ~in_long_runs(differs, LONGEST_PADDING + 1)] = NEVER_WRITTEN
    return marks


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
        return _Difference(trial.fill, "how long the launch runs")
    errors, other_errors = first.machine.report.errors, other.machine.report.errors
    if [each.kind for each in errors] != [each.kind for each in other_errors]:
        race = next((each for each in other_errors if each.kind == "race"), None)
        return _Difference(trial.fill, "whether the launch fails", race=race)
    if errors:
        return None
    memory = {}
    for base, region in (first.originals.regions | other.originals.regions).items():
        theirs = others.get(base, region.data)
        differs = results.get(base, region.data) != theirs
        if marks := other.unwritten.doubted.get(region):
            differs &= marks.data == 0  # the trial's own fill is no result
        if differs.any():
            memory[region] = differs, theirs
    same_output = first.machine.stdout == other.machine.stdout
    for region, (differs, _) in memory.items():
        offset = int(differs.argmax())
        stores = [each.races.latest_store(region.base, offset) for each in (first, other)]
        place, store = f"byte {offset} of {region.name}", tuple(filter(None, stores))[:1]
        return _Difference(trial.fill, place, store, memory=memory if same_output else {})
    return None if same_output else _Difference(trial.fill, "what the kernel prints")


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
