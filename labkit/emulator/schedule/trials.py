"""Whether a value that is not defined reaches a result.

A launch that read any is run again, with other bytes in those places. A result that differs
depended on them. Then it is run once for each suspect line, to find the reads that mattered.

Programs pass unwritten global memory through kernels, and then ignore that part of the result. So
what depends on it is only marked, and becomes a finding if it reaches the host.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from labkit.emulator.checks.suspects import Suspect, Trial
from labkit.emulator.schedule.allowance import Allowance
from labkit.emulator.schedule.deadline import Deadline
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.schedule.reruns import Difference, OutOfTime, compare, in_sandbox
from labkit.emulator.state.region import NEVER_WRITTEN, Region
from labkit.job import Job
from labkit.ptx.padding import loads_of_padding
from labkit.ptx.syntax import Location
from labkit.results.findings import Finding, Severity, Site
from labkit.support.spans import in_long_runs

# For each byte: zero, and huge finite floats of either sign. Every bit is set in one of them.
FILLS = (0x00, 0x7B, 0xF7)
LONGEST_PADDING = 7  # bytes between the fields of a struct
_LINES_TRIED = 8
_SPARE_STEPS = 20_000

Marks = list[tuple[Region, slice, np.ndarray]]  # the `doubts` of some spans of regions


def investigate(first: Launch, deadline: Deadline) -> bool:
    """Add to the report of a launch that is over. False if a check was left to a later launch."""
    report, is_complete = first.machine.report, True
    marks: Marks = []
    # What is read too early is unwritten too, but the race says why.
    races = [each for each in (*report.errors, *report.ignored) if each.kind == "race"]
    racing = {(site.file, site.line) for each in races for site in each.sites}
    suspects = {line: each for line, each in first.suspects.items() if line not in racing}
    is_cut_short = report.ended_early and report.errors[-1].kind in ("race", "unsupported", "limit")
    masked = {} if report.ended_early else first.suspects.masked
    if not is_cut_short:
        try:
            for group in filter(None, (suspects, masked)):
                marks += _Trials(first, group, deadline).judge()
        except OutOfTime:
            why = f"The launch finished, but the time-out of {first.plan.job.timeout:g} s came"
            fix = "allow four times as long as one run takes, since the check runs it again"
            give_up(first, f"{why} before it was known", fix)
    if first.plan.unoptimised and not (report.ended_early or report.errors):
        allowance = Allowance(first)
        if allowance.has_room_for(first.plan.unoptimised):
            is_complete = allowance.is_due
            allowance.earn()
            if is_complete:
                _try_unoptimised(first, allowance, deadline)
    for region, span, added in marks:
        doubts = region.ensure_doubts()
        doubts[span] = np.maximum(doubts[span], added)
    return is_complete


def _try_unoptimised(first: Launch, allowance: Allowance, deadline: Deadline) -> None:
    """For the variables alone: all else has been judged on the code that a GPU would run."""
    plan, report = first.plan.unoptimised, first.machine.report
    assert plan
    unset: dict[Location, Suspect] = {}
    with Launch(in_sandbox(first, plan)) as plain:
        try:
            plain.run(allowance.steps_to_look, deadline)
            unset = _unset_variables(plain, first)
            if any(file in plan.binary.sources for file, _ in unset):
                plain.run(allowance.steps_to_finish, deadline)
                unset = _unset_variables(plain, first)
            if plain.scheduler.timed_out:
                raise OutOfTime
            if plain.is_over and unset:
                _Trials(plain, unset, deadline).judge()
                _blame_for_bad_address(plain, unset)
        except OutOfTime:
            message = "the time-out came before the check for variables with no value was done"
            report.add(Finding("limit", "warning", message, fix="allow more time"))
    for finding in (*plain.machine.report.findings, *plain.machine.report.ignored):
        lines = {(site.file, site.line) for site in finding.sites}
        if finding.kind == "uninitialized" and not lines.isdisjoint(unset):
            report.adopt(replace(finding, step=None))  # that was a step of other code
    if not report.errors:  # a mistake is to be found again at the next launch
        allowance.spend(plain.step * (1 + len(FILLS) if unset else 1))


def _unset_variables(plain: Launch, first: Launch) -> dict[Location, Suspect]:
    """Less the lines that are already judged, and those that may only be copying padding."""
    functions, locate = plain.plan.code.program.routines, plain.plan.binary.locate
    copies = {locate(load)[0] for each in functions for load in loads_of_padding(each.instructions)}
    return {
        line: each
        for line, each in plain.suspects.items()
        if line not in first.suspects
        if each.space == "reg" or (each.space in ("local", "shared") and line not in copies)
    }


def _blame_for_bad_address(plain: Launch, unset: dict[Location, Suspect]) -> None:
    """A pointer with no value fails with any bytes, so no trial differs. The real code ran well."""
    report = plain.machine.report
    if report.ended_early and report.errors[-1].kind in ("out-of-bounds", "misaligned"):
        for site in report.errors[-1].sites[:1]:
            if suspect := unset.get((site.file, site.line)):
                message = f"{suspect.what()}. It decides an address"
                report.adopt(Finding(suspect.kind, "error", message, (suspect.site,), suspect.fix))


def give_up(launch: Launch, why: str, fix: str = "") -> None:
    for suspect in [*launch.suspects.values(), *launch.suspects.masked.values()][:1]:
        message = f"this line uses an undefined value. {why} whether that matters"
        launch.machine.report.add(Finding("limit", "warning", message, (suspect.site,), fix))


class _Trials:
    def __init__(
        self, first: Launch, suspects: dict[Location, Suspect], deadline: Deadline
    ) -> None:
        self._first, self._suspects, self._deadline = first, suspects, deadline
        self._report, self._lines = first.machine.report, frozenset(suspects)
        self._are_masked = any(each.is_masked for each in suspects.values())
        self._outcomes: dict[Trial, Difference | None] = {}

    def judge(self) -> Marks:
        """Report the reads that matter. Returns the doubts that they leave in global memory."""
        fills = FILLS[1:] if self._are_masked else FILLS  # the first run has had zeros there
        fill = next((each for each in fills if self._try(each, self._lines)), None)
        marks: Marks = []
        if fill is None or (self._report.errors[-1:] and self._adopt_race()):
            return marks
        for lines in self._culprits(fill):
            suspects = [each for line, each in self._suspects.items() if line in lines]
            difference, memory = self._try(fill, lines), self._first.plan.memory
            assert difference
            earlier, own = memory.doubts.get(suspects[0].doubt), _Effect.of(suspects, difference)
            if suspects[0].doubt and (differences := self._in_memory_alone(self._lines)):
                # Only a whole program's copies to the host are seen, but no host sees the heap.
                changed = (region for each in differences.values() for region in each.memory)
                if memory.starts_unwritten or all(region.is_heap for region in changed):
                    return _marks(
                        differences, memory.doubt(earlier or own.at(self._first.plan.job))
                    )
            if all(each.may_be_padding for each in suspects) and self._only_moves_padding(lines):
                continue
            self._report.add(finding := (earlier or own)())
            if finding.severity == "error" and not (
                self._report.goes_on or self._report.ignores(finding)
            ):
                break
        return marks

    def _try(self, fill: int, lines: frozenset[Location]) -> Difference | None:
        if (trial := Trial(fill, lines, self._are_masked)) not in self._outcomes:
            first, last_step = self._first, 4 * self._first.step + _SPARE_STEPS
            other = Launch(in_sandbox(first, first.plan), trial=trial)
            self._outcomes[trial] = compare(first, other, self._deadline, last_step)
            self._other_errors = other.machine.report.errors
        return self._outcomes[trial]

    def _adopt_race(self) -> bool:
        """A value that is read too early is a race, and the wild one hid that."""
        known = {each.kind for each in self._report.errors}
        races = [each for each in self._other_errors if each.kind == "race" not in known]
        for race in races[:1]:
            self._report.adopt(race)
        return bool(races)

    def _culprits(self, fill: int) -> Iterator[frozenset[Location]]:
        """Each line that makes a difference alone, and then the untried ones if they do."""
        lines, has_found = list(self._suspects), False
        alone, rest = lines[:_LINES_TRIED], lines[_LINES_TRIED:]
        for group in (*(frozenset([line]) for line in alone), frozenset(rest)):
            if group and self._try(fill, group):
                has_found = True
                yield group
        if not has_found:
            yield self._lines

    def _in_memory_alone(self, lines: frozenset[Location]) -> dict[int, Difference]:
        """By fill. Empty if one of them changes more than memory."""
        differences = {fill: each for fill in FILLS if (each := self._try(fill, lines))}
        return differences if all(each.memory for each in differences.values()) else {}

    def _only_moves_padding(self, lines: frozenset[Location]) -> bool:
        marks = _marks(differences := self._in_memory_alone(lines), NEVER_WRITTEN + 1)
        return bool(differences) and all(each.max() <= NEVER_WRITTEN for _, _, each in marks)


def _marks(differences: dict[int, Difference], doubt: int) -> Marks:
    """The `doubts` of the bytes that differ. A struct's padding that was only moved stays that."""
    marks = []
    for region in {region for each in differences.values() for region in each.memory}:
        results = {fill: d.memory[region] for fill, d in differences.items() if region in d.memory}
        for span in next(iter(results.values())).spans():
            seen = [(fill, *each.compare(span)) for fill, each in results.items()]
            differs = np.any([mask for _, mask, _ in seen], axis=0)
            moved = differs & np.all([data == fill for fill, _, data in seen], axis=0)
            doubts = differs * np.uint8(doubt)
            doubts[moved & ~in_long_runs(differs, LONGEST_PADDING + 1)] = NEVER_WRITTEN
            marks.append((region, span, doubts))
    return marks


@dataclass(frozen=True)
class _Effect:
    """What undefined values have changed. Call it for the finding, which may never be needed."""

    sites: tuple[Site, ...]
    first: Suspect = field(compare=False)
    has_several_lines: bool = field(compare=False)
    changed: Callable[[], str] = field(compare=False)

    @classmethod
    def of(cls, suspects: list[Suspect], difference: Difference) -> "_Effect":
        sites = (*(each.site for each in suspects[:_LINES_TRIED]), *difference.stores)
        return cls(sites, suspects[0], len(suspects) > 1, difference.what)

    def at(self, job: Job) -> "_Effect":
        """With the line of its launch, which is long over when the result reaches the host."""
        return replace(self, sites=(*self.sites, *job.launched_at()))

    def __call__(self) -> Finding:
        """The first such read and the first byte that differs need not belong together."""
        first, lines = self.first, "these lines" if self.has_several_lines else "this line"
        message = f"{first.what()}. The undefined values at {lines} decide {self.changed()}"
        severity: Severity = "warning" if first.kind == "arithmetic" or first.is_masked else "error"
        return Finding(first.kind, severity, message, self.sites, first.fix, step=first.step)
