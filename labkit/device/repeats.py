"""Launches that exactly repeat an earlier one, as those of a benchmark do, and so need not run.

A launch depends only on its job and on the pages that it touches. So when a job comes a second
time, what it finds and what it stores are recorded. Whenever the same bytes are there again, those
stores are made, and the same result is given. Bytes are always compared, so it does not matter who
may have written them in between.
"""

import weakref
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from labkit.device.history import History
from labkit.device.memory import Memory
from labkit.device.work import Clock
from labkit.emulator import (
    STRONG,
    SYSTEM,
    Execution,
    Pages,
    Plan,
    Region,
    Touches,
    site_finder,
    stored_bytes,
)
from labkit.job import Job
from labkit.results import Run

MOST_BYTES = 2**28  # of all the recordings together
_MOST_JOBS, _MOST_RECORDINGS_OF_A_JOB = 1024, 4
_MOST_RUNS_BETWEEN_RECORDINGS = 32
# These depend on the time, or on memory that is not there.
_UNREPEATABLE_KINDS = ("limit", "lifetime", "out-of-bounds")


@dataclass(frozen=True)
class Outcome:
    """What the device needs to know of a launch that is over."""

    run: Run
    late_instructions: Collection[int]
    waits_before_trigger: bool

    def copy(self) -> "Outcome":
        run = self.run
        run = replace(run, findings=run.findings[:], ignored=run.ignored[:], replay=None)
        return Outcome(run, self.late_instructions, self.waits_before_trigger)


@dataclass(frozen=True)
class _Contents:
    """Some of a region's bytes."""

    span: slice
    data: bytearray  # which, unlike an array, is compared only as far as its first difference
    doubts: bytes | None  # None if all are defined

    @classmethod
    def of(cls, region: Region, span: slice) -> "_Contents":
        return cls(span, bytearray(region.data[span].data), _doubts_in(region, span))

    def are_in(self, region: Region) -> bool:
        span = self.span
        return self.data == region.data[span].data and self.doubts == _doubts_in(region, span)

    def put_in(self, region: Region, is_stored: np.ndarray) -> None:
        """Only where the kernel stored, since the host may be using the bytes in between."""
        np.copyto(region.data[self.span], np.frombuffer(self.data, np.uint8), where=is_stored)
        if self.doubts:
            region.ensure_doubts()[self.span] = np.frombuffer(self.doubts, np.uint8)
        elif region.doubts is not None:
            region.doubts[self.span] = 0


def _doubts_in(region: Region, span: slice) -> bytes | None:
    if region.doubts is None or not np.count_nonzero(region.doubts[span]):
        return None
    return region.doubts[span].tobytes()


def _description(region: Region) -> Hashable:
    return region.name, len(region.data), region.writable, region.doubts_need_whole_words


@dataclass(frozen=True)
class _Use:
    """What a launch found in one region, and what it changed there."""

    base: int
    description: Hashable
    found: list[_Contents]
    changes: list[tuple[_Contents, np.ndarray]]  # each with a mask of the bytes that were stored

    @classmethod
    def of(cls, pages: Pages, touched: list[Touches]) -> "_Use":
        region, found, changes = pages.region, [], []
        for span in pages.kept_spans():
            if not _Contents.of(pages.original, span).are_in(region):
                is_stored = stored_bytes(touched, region.base, span)
                changes.append((_Contents.of(region, span), is_stored))
        for span in pages.touched_spans():
            pages.keep(span)
            found.append(_Contents.of(pages.original, span))
        return cls(region.base, _description(region), found, changes)

    @property
    def size(self) -> int:
        changed = sum(2 * len(each.data) for each, _ in self.changes)
        return changed + sum(len(each.data) for each in self.found)


@dataclass(eq=False)
class _Recording:
    """It holds neither arrays nor modules, since the end of their lives has to be noticed."""

    uses: list[_Use]
    touched: list[Touches]
    outcome: Outcome
    # If it left any doubts: what their keys meant, and the host's line, which those name.
    doubts: tuple[object, ...] | None = None
    was_repeated: bool = False


@dataclass
class Series:
    """The launches of one job."""

    recordings: list[_Recording] = field(default_factory=list)  # the latest to be used is first
    runs: int = 0  # since the last repeat

    @property
    def size(self) -> int:
        return sum(use.size for each in self.recordings for use in each.uses)


class Repeats:
    def __init__(self, memory: Memory, history: History) -> None:
        self._memory, self._history = memory, history
        self._series: OrderedDict[Hashable, Series] = OrderedDict()  # the latest is last
        self._size = 0

    def series_of(self, plan: Plan, circumstances: Hashable) -> Series:
        memory, job = self._memory, plan.job
        arguments = [
            (memory.map(each, job.name).base, each.name, each.dtype, each.shape, *each.table)
            for each in job.buffers
        ]
        fields = vars(job) | {"buffers": arguments, "maps": list(memory.built_maps.items())}
        del fields["launched_at"]
        values = (tuple(each) if isinstance(each, list) else each for each in fields.values())
        key = weakref.ref(plan.binary), plan.seed, circumstances, *values
        if series := self._series.get(key):
            self._series.move_to_end(key)
            return series
        series = self._series[key] = Series()
        self._forget_oldest()
        return series

    def repeat(
        self, series: Series, plan: Plan, clock: Clock
    ) -> tuple[Outcome, list[Touches]] | None:
        """If a recording fits memory as it is now, make its stores."""
        for recording in series.recordings:
            regions = list(self._regions_that_fit(recording, plan))
            if len(regions) == len(recording.uses) and self._still_holds(recording, plan, clock):
                break
        else:
            return None
        for use, region in zip(recording.uses, regions, strict=True):
            for contents, is_stored in use.changes:
                contents.put_in(region, is_stored)
        self._memory.launches += 1
        series.recordings.remove(recording)
        series.recordings.insert(0, recording)
        recording.was_repeated, series.runs = True, 1
        site_of = site_finder(plan)
        return recording.outcome.copy(), [each.with_sites(site_of) for each in recording.touched]

    def _regions_that_fit(self, recording: _Recording, plan: Plan) -> Iterator[Region]:
        """It stops at the first that does not."""
        memory, job = self._memory, plan.job
        arguments = {(region := memory.map(each, job.name)).base: region for each in job.buffers}
        for use in recording.uses:
            found = arguments.get(use.base) or memory.find(use.base)
            if not found or (found.base, _description(found)) != (use.base, use.description):
                return
            for contents in use.found:
                memory.bring(found, contents.span)
                if not contents.are_in(found):
                    return
            yield found

    def _still_holds(self, recording: _Recording, plan: Plan, clock: Clock) -> bool:
        if recording.doubts and recording.doubts != self._meaning_of_doubts(plan.job):
            return False
        # Another stream's flag orders only what follows it, and only a run can tell what does.
        return not any(
            self._history.announced(clock, each.base, each.starts, each.ends)
            for each in recording.touched
        )

    def _meaning_of_doubts(self, job: Job) -> tuple[object, ...]:
        return *self._memory.doubts.items(), job.launched_at()

    def note_run(self, series: Series, execution: Execution, outcome: Outcome) -> None:
        """A job that goes on finding new bytes is recorded ever more rarely."""
        series.runs += 1
        is_due = series.runs.bit_count() == 1 or series.runs % _MOST_RUNS_BETWEEN_RECORDINGS == 0
        if series.runs > 1 and is_due and (recording := self._record(execution, outcome)):
            useful = [each for each in series.recordings if each.was_repeated]
            self._size -= series.size
            series.recordings = [recording, *useful][:_MOST_RECORDINGS_OF_A_JOB]
            self._size += series.size
            self._forget_oldest()

    def _record(self, execution: Execution, outcome: Outcome) -> _Recording | None:
        run, every_page = outcome.run, execution.pages_that_decided_it()
        if every_page is None or sum(each.touched_bytes for each in every_page) > MOST_BYTES:
            return None
        if any(each.severity == "error" for each in run.findings):
            return None  # the debugger needs its replay
        if any(each.kind in _UNREPEATABLE_KINDS for each in (*run.findings, *run.ignored)):
            return None
        touched = [each.with_sites(None) for each in execution.all_touches()]
        if any(self._may_talk_to_host(each) for each in touched):
            return None
        uses = [_Use.of(pages, touched) for pages in every_page if pages.touched_bytes]
        uses.sort(key=lambda use: not use.changes)  # those are the likeliest to differ next time
        recording = _Recording(uses, touched, outcome.copy())
        if any(contents.doubts for use in uses for contents, _ in use.changes):
            recording.doubts = self._meaning_of_doubts(execution.plan.job)
        return recording

    def _may_talk_to_host(self, touches: Touches) -> bool:
        """By flags, which a thread of the host could have changed as the launch ran."""
        allocation, modes = self._memory.at(touches.base), np.bitwise_or.reduce(touches.modes)
        if allocation and allocation.placement == "device":
            return False
        if allocation and modes & SYSTEM:
            return True
        return bool(modes & STRONG) and self._memory.host.running_threads() > 1

    def _forget_oldest(self) -> None:
        while len(self._series) > _MOST_JOBS or self._size > MOST_BYTES:
            _, oldest = self._series.popitem(last=False)
            self._size -= oldest.size
