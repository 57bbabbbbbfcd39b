"""Launches that repeat an earlier one, as those in a loop do, and so need not run in full.

A launch depends only on its job and on the pages that it touches. So when a job keeps coming, what
it finds and what it stores are recorded. Whenever the same bytes are there again, those stores are
made, and the same result is given. Bytes are always compared, so it does not matter who may have
written them in between.

If the bytes or the numbers among the arguments keep changing, a small launch gets a tape instead
(`emulator/schedule/tapes.py`), which computes the new values without checking the path again.
"""

import weakref
from collections import OrderedDict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from labkit.device.changes import Change
from labkit.device.history import History
from labkit.device.memory import Memory
from labkit.device.work import Work
from labkit.emulator import (
    STRONG,
    SYSTEM,
    Execution,
    Pages,
    Plan,
    Region,
    Tape,
    Touches,
    site_finder,
)
from labkit.job import Job, Pointer
from labkit.results import Run

MOST_BYTES = 2**28  # of all the recordings together
_MOST_SERIES, _MOST_RECORDINGS_OF_A_JOB = 1024, 4
# A recording costs time, so a job that goes on finding new bytes is recorded ever more rarely.
_RECORDED_RUNS, _MOST_RUNS_BETWEEN_RECORDINGS = {3 * 2**n for n in range(24)}, 24
_TAPED_RUNS = {8 * 4**n for n in range(12)}
_MOST_CREDIT = 4
_ALIGNMENT = 4096  # an array that has moved by a multiple of this has the same pages
# These depend on the time, or on memory that is not there.
_UNREPEATABLE_KINDS = ("limit", "lifetime", "out-of-bounds")


@dataclass(frozen=True)
class Outcome:
    """What the device needs to know of a launch that is over."""

    run: Run
    late_instructions: Collection[int]
    waits_before_trigger: bool

    def copy(self) -> "Outcome":
        own: dict[str, Any] = {
            "findings": self.run.findings[:],
            "ignored": self.run.ignored[:],
            "replay": None,
        }
        return Outcome(
            Run(**vars(self.run) | own), self.late_instructions, self.waits_before_trigger
        )


@dataclass(eq=False)
class _Recording:
    """It holds neither arrays nor modules, since the end of their lives has to be noticed."""

    arguments: list[int]  # the bases of the arrays that it was given
    regions: dict[int, Hashable]  # by base, the description of each that it touched
    touched: list[Touches]
    outcome: Outcome
    changes: list[Change] = field(default_factory=list)
    tape: Tape | None = None  # in place of the changes
    # If it left any doubts: what their keys meant, and the host's line, which those name.
    doubts: tuple[object, ...] | None = None
    credit: int = 0  # how much more often it has been of use than not, lately


@dataclass(eq=False)
class _Series:
    """Launches that are alike."""

    recordings: list[_Recording] = field(default_factory=list)  # the latest to be used is first
    runs: int = 0
    is_due: bool = False  # for a recording, at the next launch that gets every check
    size: int = 0
    module: object = None  # a weak reference, which drops the recordings when the module goes


@dataclass(slots=True)
class Relatives:
    """The earlier launches that one may repeat."""

    plan: Plan
    arguments: dict[int, Region]  # by base: the job's buffers, and then other arrays that it gets
    same_arrays: _Series  # they differ at most in the numbers among their arguments
    same_job: _Series

    @property
    def have_recordings(self) -> bool:
        return bool(self.same_job.recordings or self.same_arrays.recordings)


def _description(region: Region) -> Hashable:
    flags = region.writable, region.is_mapped, region.doubts_need_whole_words
    return region.name, len(region.data), *flags


def _what_matters(plan: Plan, parameter: int) -> Hashable:
    """A struct's padding holds whatever was on the host's stack."""
    value = plan.job.parameters[parameter]
    if not isinstance(value, bytes):
        return value
    mask = -1 if plan.unoptimised else plan.code.program.parameter_masks[parameter]
    return int.from_bytes(value, "little") & mask


def _is_due(runs: int) -> bool:
    return runs in _RECORDED_RUNS or runs % _MOST_RUNS_BETWEEN_RECORDINGS == 0


class Repeats:
    def __init__(self, memory: Memory, history: History) -> None:
        self._memory, self._history = memory, history
        self._series: OrderedDict[Hashable, _Series] = OrderedDict()  # the latest is last
        self._size = 0

    def relatives_of(self, plan: Plan, circumstances: Hashable) -> Relatives:
        """A loop often makes a new array for each result, so addresses count only if they must."""
        memory, job = self._memory, plan.job
        buffers = [memory.map(each, job.name) for each in job.buffers]
        arguments = {region.base: region for region in buffers}
        pointers: dict[int, Hashable] = {}  # by the parameter's number
        for number, value in enumerate(job.parameters):
            if isinstance(value, Pointer):
                pointers[number] = value
            elif isinstance(value, bytes) and len(value) == 8:
                address = int.from_bytes(value, "little")
                if (allocation := memory.at(address)) and allocation.freed is None:
                    base = allocation.region.base
                    arguments[base] = allocation.region
                    pointers[number] = list(arguments).index(base), address - base
        numbers = [_what_matters(plan, n) for n in range(len(job.parameters)) if n not in pointers]
        is_plain = not plan.unoptimised and all(isinstance(each, int) for each in numbers)
        can_move = is_plain and plan.code.program.is_relocatable(tuple(pointers))
        fields: dict[str, Any] = vars(job) | {
            "buffers": [(each.name, each.dtype, each.shape, *each.table) for each in job.buffers],
            "parameters": list(pointers.items()),
            "launched_at": None,
            "addresses": [base % _ALIGNMENT if can_move else base for base in arguments],
            "maps": list(memory.built_maps.items()),
        }
        values = [tuple(each) if type(each) is list else each for each in fields.values()]
        same_arrays = self._series_for(weakref.ref(plan.binary), plan.seed, circumstances, *values)
        return Relatives(plan, arguments, same_arrays, self._series_for(same_arrays, *numbers))

    def _series_for(self, *key: Hashable) -> _Series:
        if series := self._series.get(key):
            self._series.move_to_end(key)
            return series
        series = self._series[key] = _Series()
        self._forget_oldest()
        return series

    def repeat(self, relatives: Relatives, work: Work) -> tuple[Outcome, list[Touches]] | None:
        """If a recording or a tape fits memory as it is now, make its stores."""
        same_job, same_arrays = relatives.same_job, relatives.same_arrays
        for recording in same_job.recordings:
            if (touched := self._carry_out(recording, relatives, work)) is not None:
                same_job.recordings.remove(recording)
                same_job.recordings.insert(0, recording)
                recording.credit, same_job.runs = 1, 1
                return recording.outcome.copy(), touched
        if not same_arrays.recordings or same_job.runs + 1 in _RECORDED_RUNS:
            return None
        (recording,) = same_arrays.recordings
        if recording.tape and recording.tape.is_held_back:
            return None
        if (touched := self._carry_out(recording, relatives, work)) is None:
            recording.credit -= 1
            if recording.credit < 0:
                self._keep(same_arrays, [], relatives.plan)
            return None
        recording.credit = min(recording.credit + 1, _MOST_CREDIT)
        same_job.runs += 1
        return recording.outcome.copy(), touched

    def _carry_out(
        self, recording: _Recording, relatives: Relatives, work: Work
    ) -> list[Touches] | None:
        memory, plan = self._memory, relatives.plan
        regions = self._regions_for(recording, relatives)
        if regions is None:
            return None
        if recording.doubts and recording.doubts != self._meaning_of_doubts(plan.job):
            return None
        site_of = site_finder(plan)
        touched = [each.moved(regions[each.base].base, site_of) for each in recording.touched]
        if any(self._needs_a_run(work, each, recording) for each in touched):
            return None
        if tape := recording.tape:
            if not tape.play(plan, list(relatives.arguments), regions):
                return None
        elif all(each.applies_to(regions[each.base], memory) for each in recording.changes):
            for each in recording.changes:
                each.apply_to(regions[each.base])
        else:
            return None
        memory.launches += 1
        return touched

    def _regions_for(self, recording: _Recording, relatives: Relatives) -> dict[int, Region] | None:
        """By each base in the recording, the region that takes its place now."""
        moved, regions = dict(zip(recording.arguments, relatives.arguments, strict=True)), {}
        buffers = list(relatives.arguments)[: len(relatives.plan.job.buffers)]
        for old, description in recording.regions.items():
            base = moved.get(old, old)
            found = relatives.arguments[base] if base in buffers else self._memory.find(base)
            if not found or found.base != base or _description(found) != description:
                return None
            regions[old] = found
        return regions

    def _needs_a_run(self, work: Work, touches: Touches, recording: _Recording) -> bool:
        history = self._history
        if not any(history.unordered_with(work.clock, touches.base)):
            return False
        # Another stream's flag orders only what follows it, and only a run can tell what does.
        if history.announced(work.clock, touches.base, touches.starts, touches.ends):
            return True
        # How bad a race is depends on whether the stores change anything, which a tape cannot say.
        return bool(recording.tape) and any(history.races_of(work, touches))

    def _meaning_of_doubts(self, job: Job) -> tuple[object, ...]:
        return *self._memory.doubts.items(), job.launched_at()

    def note_run(self, relatives: Relatives, execution: Execution, outcome: Outcome) -> None:
        same_job, same_arrays = relatives.same_job, relatives.same_arrays
        same_job.runs += 1
        same_arrays.runs += 1
        wants_tape = same_arrays.runs in _TAPED_RUNS and not same_arrays.recordings
        same_job.is_due |= _is_due(same_job.runs) or execution.is_long_for_its_bytes
        wants_changes = same_job.is_due and execution.is_fully_checked
        same_job.is_due &= not wants_changes
        if not (wants_tape or wants_changes):
            return
        every_page = execution.pages_that_decided_it()
        if every_page is None or sum(each.touched_bytes for each in every_page) > MOST_BYTES:
            return
        if not (plain := self._record(relatives, every_page, execution, outcome)):
            return
        if wants_changes:
            useful = [each for each in same_job.recordings if each.credit]
            recordings = [self._with_changes(plain, every_page, relatives.plan.job), *useful]
            self._keep(same_job, recordings[:_MOST_RECORDINGS_OF_A_JOB], relatives.plan)
        if wants_tape and (tape := execution.tape()) and tape.arrays.keys() == plain.regions.keys():
            taped = replace(plain, touched=tape.touched, tape=tape)
            self._keep(same_arrays, [taped], relatives.plan)

    def _record(
        self, relatives: Relatives, every_page: list[Pages], execution: Execution, outcome: Outcome
    ) -> _Recording | None:
        run = outcome.run
        if any(each.severity == "error" for each in run.findings):
            return None  # the debugger needs its replay
        if any(each.kind in _UNREPEATABLE_KINDS for each in (*run.findings, *run.ignored)):
            return None
        regions = {each.region.base: _description(each.region) for each in every_page}
        touched = [each for each in execution.all_touches() if each.base in regions]
        if any(self._may_talk_to_host(each) for each in touched):
            return None
        touched = [each.moved(each.base, None) for each in touched]
        return _Recording(list(relatives.arguments), regions, touched, outcome.copy())

    def _with_changes(self, plain: _Recording, every_page: list[Pages], job: Job) -> _Recording:
        changes = [Change.of(pages, plain.touched) for pages in every_page]
        changes.sort(key=lambda each: not each.stores)  # those are the likeliest to differ
        leaves_doubts = any(each.leaves_doubts for each in changes)
        doubts = self._meaning_of_doubts(job) if leaves_doubts else None
        return replace(plain, changes=changes, doubts=doubts)

    def _may_talk_to_host(self, touches: Touches) -> bool:
        """By flags, which a thread of the host could have changed as the launch ran."""
        allocation, modes = self._memory.at(touches.base), np.bitwise_or.reduce(touches.modes)
        if allocation and allocation.placement == "device":
            return False
        if allocation and modes & SYSTEM:
            return True
        return bool(modes & STRONG) and self._memory.host.running_threads() > 1

    def _keep(self, series: _Series, recordings: list[_Recording], plan: Plan) -> None:
        """A tape's instructions would keep their module's variables alive."""
        size = sum(each.size for r in recordings for each in ([r.tape] if r.tape else r.changes))
        self._size += size - series.size
        series.recordings, series.size = recordings, size
        series.module = weakref.ref(plan.binary, lambda _: recordings.clear())
        self._forget_oldest()

    def forget(self) -> None:
        self._series.clear()
        self._size = 0

    def _forget_oldest(self) -> None:
        while len(self._series) > _MOST_SERIES or self._size > MOST_BYTES:
            _, oldest = self._series.popitem(last=False)
            self._size -= oldest.size
            oldest.recordings, oldest.size = [], 0  # it may still be part of another's key
