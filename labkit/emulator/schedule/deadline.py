"""The time that a launch and its reruns may take, and what the user is told while they take it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.emulator.schedule.pace import Pace
from labkit.job import Job
from labkit.support.progress import QUIET_SECONDS, Progress, duration
from labkit.support.words import counted

_SECONDS_BETWEEN_LOOKS = 1.0
_FEWEST_LOOKS = 8  # before even a short time-out, whose finding needs them
# An estimate must be this many times the time that is left, before a time-out is foretold.
_TOO_SLOW = 1.5
_FAR_TOO_SLOW = 10  # in the first seconds, when the emulator is not yet up to speed
_LOOKS_TO_BE_SURE = 3  # that must say so in a row


@contextmanager
def deadline_for(job: Job, seconds: float) -> Iterator["Deadline"]:
    """`seconds` are what is left of the job's time-out."""
    with Progress(f"emulating {job.name}") as progress:
        yield Deadline(job, seconds, progress)


class Deadline:
    def __init__(self, job: Job, seconds: float, progress: Progress) -> None:
        self._timeout, self._progress = job.timeout, progress
        self._now = self._began = self._run_began = time.monotonic()
        self._end = self._began + seconds
        self._interval = min(_SECONDS_BETWEEN_LOOKS, seconds / _FEWEST_LOOKS)
        self._next_look = self._began + self._interval
        self._run, self._planned_runs = 0, job.checking.schedules
        self._checks_undefined_values = False
        self._hopeless_looks = 0

    @property
    def seconds_in_run(self) -> float:
        return self._now - self._run_began

    def begin_run(self, pace: Pace) -> None:
        self._pace, self._run_began = pace, self._now
        self._run += 1

    def plan_trials(self, runs: int) -> None:
        """Any run from here on checks undefined values, which usually takes that many."""
        self._planned_runs, self._checks_undefined_values = self._run + runs, True

    def check(self) -> bool:
        """Whether it has passed. Call it often: now and then, it also shows the progress."""
        self._now = now = time.monotonic()
        if now < self._next_look:
            return False
        if now >= self._end:
            return True
        self._pace.look(self.seconds_in_run)
        self._show_progress()
        self._next_look = min(now + self._interval, self._end)
        return False

    def _show_progress(self) -> None:
        spent, allowed = self._now - self._began, self._end - self._now
        needed = self._seconds_needed()
        margin = _TOO_SLOW if spent >= QUIET_SECONDS else _FAR_TOO_SLOW
        self._hopeless_looks = self._hopeless_looks + 1 if needed > margin * allowed else 0
        is_hopeless = self._hopeless_looks >= _LOOKS_TO_BE_SURE
        limit = f"the time-out of {self._timeout:g} s"
        if not needed:
            outlook = f"There is no estimate yet, and {limit} comes in {duration(allowed)}."
            self._progress.update(spent, f"{self._position()} {outlook}")
            return
        outlook = f"The estimate is {duration(needed)} more"
        is_from_blocks = self._run > 1 or self._pace.has_finished_blocks
        outlook += "." if is_from_blocks else ", judging by the loop that it is in."
        if is_hopeless:
            outlook += f" At this rate it cannot finish within {limit}."
            outlook += " Allow more time, or give it less work."
        elif needed > allowed:
            outlook += f" It may not finish within {limit}."
        fraction = spent / (spent + needed)
        self._progress.update(spent, f"{self._position()} {outlook}", fraction, is_hopeless)

    def _seconds_needed(self) -> float:
        """An estimate for this run and those that are to follow it, or 0 if there is none."""
        this_run = self._pace.seconds_left or 0
        if self._run > 1:
            usual_run = (self._run_began - self._began) / (self._run - 1)
            this_run = this_run or max(usual_run - self.seconds_in_run, 0)
        elif this_run:
            usual_run = self.seconds_in_run + this_run
        else:
            return 0
        return this_run + max(self._planned_runs - self._run, 0) * usual_run

    def _position(self) -> str:
        machine = self._pace.machine
        finished = machine.grid.started - len(machine.blocks)
        blocks, steps = counted(machine.grid.blocks, "block"), counted(machine.cursor.step, "step")
        if self._checks_undefined_values:
            subject = f"Run {self._run}, which checks undefined values,"
        elif self._planned_runs > 1:
            subject = f"Schedule {self._run:,} of {self._planned_runs:,}"
        else:
            subject = "It"
        return f"{subject} has finished {finished:,} of {blocks} in {steps}."
