"""What a finding does in a Python program. This is the only place that decides it.

|                        | a script                          | a notebook's cell or a test |
|------------------------|-----------------------------------|-----------------------------|
| a warning              | is said once                      | is said once                |
| an error               | is said once, and the status is 1 | is raised, each time        |
| one that ends a launch | is also raised                    | is raised, each time        |

Unlike a GPU, the device can still be used afterwards, so later cells and tests are not spoilt.
"""

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from labkit.device.work import Work
from labkit.emulator import Replay
from labkit.foreign.observer import Observer
from labkit.foreign.python.children import Log
from labkit.job import Checking
from labkit.results import Device, Finding, KernelError, Run, Site

_MOST_REPLAYS = 16  # each holds a copy of the memory that its launch used


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Reporter(Observer):
    def __init__(self, checking: Checking, device: Device) -> None:
        super().__init__(say, checking)
        self.device = device
        self.raises_errors = False  # as in a notebook or a test
        self.log: Log | None = None  # in a child process: where its parent looks for errors
        self.latest_error: KernelError | None = None  # which the program may have caught
        self._unraised: list[Finding] = []
        self._culprit = ""  # the name of the work that made the first of those
        self._replayable: deque[Run] = deque()
        self._has_launched = False

    def become_child(self, log: Log) -> None:
        """Its parent may never hear of an exception, so it reports as a script does."""
        self.raises_errors, self.log, self.say = False, log, say

    def work_done(self, work: Work) -> None:
        was_clean = not self._unraised  # or else host code is to blame, or earlier work
        if run := work.run:
            self._launched(run, lambda: work.task.where(f"launches {run.kernel}"))
        for finding in work.findings:
            self.report(finding)
        if work.fault and not self._unraised:
            sites = (*work.fault.sites, *work.task.where(f"launches {work.task.name}"))
            self._unraised.append(replace(work.fault, sites=tuple(dict.fromkeys(sites))))
        if self._unraised and was_clean:
            self._culprit = work.task.name

    def take_error(self) -> KernelError | None:
        """For the findings that are due to be raised. `labkit.debug` opens it."""
        if not self._unraised:
            return None
        errors, self._unraised = self._unraised, []
        run = Run(self._culprit or "the program", self.device, findings=errors)
        self._culprit = ""
        if launch := self.launch_behind(errors[0]):
            run = replace(launch, findings=errors)
        self.latest_error = KernelError(run)
        return self.latest_error

    def launch_behind(self, finding: Finding) -> Run | None:
        """If it is kept. An undefined value becomes an error only when the host gets it."""
        for run in reversed([*self._replayable, *self.runs]):
            if isinstance(run.replay, Replay):
                own = (*run.findings, *(doubt() for doubt in run.replay.new_doubts))
                if any(_is_same(each, finding) for each in own):
                    return run
        return None

    def _launched(self, run: Run, sites: Callable[[], tuple[Site, ...]]) -> None:
        replay = run.replay
        self.launched(run, sites)
        if isinstance(replay, Replay) and any(each.severity == "error" for each in run.findings):
            run.replay = replay  # even if the error has been seen before
            replay.keep()
        if run.replay and run.trace is None:
            self._replayable.append(run)
        if len(self._replayable) > _MOST_REPLAYS:
            self._replayable.popleft().replay = None
        if self.log and not self._has_launched:
            self.log.note_launch()
        self._has_launched = True

    def _keep(self, finding: Finding, also: tuple[Site, ...], is_ignored: bool) -> None:
        whole = replace(finding, sites=(*finding.sites, *also))
        is_ignored = is_ignored or self.checking.ignores(whole)  # perhaps by the launch's line
        if finding.severity == "error" and not is_ignored and self.raises_errors:
            if not any(_lines_of(each) == _lines_of(whole) for each in self._unraised):
                self._unraised.append(whole)
            return
        known = len(self.findings)
        super()._keep(finding, also, is_ignored)
        if self.log and finding.severity == "error" and len(self.findings) > known:
            self.log.add_error(whole)


def _lines_of(finding: Finding) -> object:
    return finding.kind, [(site.file, site.line) for site in finding.sites] or finding.message


def _is_same(own: Finding, reported: Finding) -> bool:
    return (own.kind, own.sites) == (reported.kind, reported.sites[: len(own.sites)])
