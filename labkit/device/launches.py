"""A kernel's launch, as a task."""

from collections.abc import Callable, Container, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from labkit import emulator
from labkit.compiler.removed_bodies import note_removed_code, refusal_to_start
from labkit.device.machine import Machine
from labkit.device.memory import Allocation
from labkit.device.overlap import earliest_start, early_races
from labkit.device.past_launches import PastLaunch
from labkit.device.repeats import Outcome, Relatives
from labkit.device.wording import finding_for
from labkit.device.work import Hold, Task, Trigger, Where, Work, join, nowhere
from labkit.emulator import (
    LONGEST_PADDING,
    NEVER_WRITTEN,
    WORD,
    Execution,
    Pause,
    Plan,
    Replay,
    Touches,
)
from labkit.hardware.targets import Target
from labkit.job import Binary, Job
from labkit.results import Finding, Run

# The profiler's way in. The last is shown each launch beforehand, and says whether it is to run.
profilers: list[Callable[[Plan], bool]] = []
# While a function is profiled, the last is the target of the card that its estimate is for.
profiled_targets: list[Target] = []


@dataclass(eq=False)
class Launch(Task):
    machine: Machine
    binary: Binary
    job: Job
    seed: int = 0
    where: Where = nowhere
    # These two are asked each time that it begins, since a graph runs one launch many times.
    traced_blocks: Callable[[], Container[int] | None] = lambda: None
    seconds_left: Callable[[], float] | None = None  # of a time-out that began before the launch

    def __post_init__(self) -> None:
        self.name = self.job.name

    def steps(self, work: Work) -> Iterator[Hold]:
        memory, job = self.machine.memory, self.job
        binary = self.machine.devices[work.device].module(self.binary)
        if refusal := refusal_to_start(binary, job, emulator.device(binary.arch)):
            work.run, work.fault = refusal, refusal.findings[-1]
            return

        start = work.number - 1  # the latest work in its lane that is over before it begins
        if job.overlap:
            start = max(earliest_start(work), self.machine.host_clock.get(work.lane, 0))
        plan, traced = emulator.plan(binary, job, self.seed, memory), self.traced_blocks()
        if profilers:
            with memory.for_launch():
                if not profilers[-1](plan):
                    work.run = Run(job.name, emulator.device(binary.arch))
                    return
        relatives = outcome = None
        if traced is None:
            circumstances = work.is_alone, start < work.number - 1
            relatives = self.machine.repeats.relatives_of(plan, circumstances)
            outcome = self._repeat(work, relatives) if relatives.have_recordings else None
        if not outcome:
            outcome = yield from self._run(work, plan, traced, start, relatives)
        run = work.run = outcome.run
        follows = work.number - 1 if outcome.waits_before_trigger else start
        work.trigger = Trigger(follows, outcome.late_instructions)
        if run.ended_early:
            work.fault = run.findings[-1]

    def _repeat(self, work: Work, relatives: Relatives) -> Outcome | None:
        with self.machine.memory.for_launch():
            if not (repeated := self.machine.repeats.repeat(relatives, work)):
                return None
        outcome, touched = repeated
        if not work.is_alone:
            self._note_touches(work, touched)
        return outcome

    def _run(
        self,
        work: Work,
        plan: Plan,
        traced: Container[int] | None,
        start: int,
        relatives: Relatives | None,
    ) -> Generator[Hold, None, Outcome]:
        memory, history = self.machine.memory, self.machine.history
        early_accesses: dict[tuple[int, int], bool] = {}  # by region and instruction: if it raced

        def on_poll(base: int, starts: np.ndarray, ends: np.ndarray) -> None:
            """Another launch's flag orders what that launch did before with what follows here."""
            if news := history.announced(work.clock, base, starts, ends):
                self._note_touches(work, execution.take_touches())
                join(work.clock, news)

        def on_early(touches: Touches) -> None:
            place = touches.base, touches.instructions[0]
            if not early_accesses.setdefault(place, False):
                for race in islice(early_races(history, work, start, touches), 1):
                    work.findings.append(finding_for(race, self.machine.advice))
                    early_accesses[place] = True

        seconds = self.seconds_left() if self.seconds_left else plan.job.timeout
        listeners = (
            None if work.is_alone else on_poll,
            on_early if start < work.number - 1 else None,
        )
        with Execution(plan, traced, seconds, *listeners) as execution:
            while True:
                with memory.for_launch() as on_host:
                    pause = execution.advance()
                    if not work.is_alone:
                        self._note_touches(work, execution.take_touches())
                    if pause is None:
                        run = execution.finish(emulator.device(plan.binary.arch))
                        break
                yield Hold(partial(self._can_go_on, execution, pause), pause)
                with memory.for_launch():
                    if work.had_company or on_host or execution.has_news():
                        execution.note_company()
        run = note_removed_code(plan.binary, plan.job, run)
        outcome = Outcome(run, execution.late_instructions, execution.waits_before_trigger)
        undefined = [f for each in on_host for f in self._undefined_on_host(each, execution)]
        if not (work.fault or run.ended_early):
            work.findings += undefined
        if relatives and not (undefined or early_accesses):
            self.machine.repeats.note_run(relatives, execution, outcome)
        return outcome

    def _can_go_on(self, execution: Execution, pause: Pause) -> bool:
        with self.machine.memory.for_launch():
            return pause is Pause.BUSY or execution.has_news()

    def _note_touches(self, work: Work, touched: list[Touches]) -> None:
        work.touch(*touched)
        for touches in touched:
            if finding := self._without_peer_access(work, touches):
                work.findings.append(finding)
                work.fault = finding

    def _without_peer_access(self, work: Work, touches: Touches) -> Finding | None:
        allocation, device = self.machine.memory.at(touches.base), self.machine.devices[work.device]
        if not (allocation and allocation.placement == "device" and touches.site_of):
            return None
        is_shared = allocation.device in device.peers
        if allocation.pool_peers is not None:
            is_shared = device.number in allocation.pool_peers
        if allocation.device == device.number or is_shared:
            return None
        message = (
            f"{self.name} runs on device {device.number}, but uses {touches.name}, which is the "
            f"memory of device {allocation.device}"
        )
        use = touches.site_of(int(touches.instructions[0]), "")
        sites = (use, *self.where(f"launches {self.name}"), *allocation.made)
        return Finding("out-of-bounds", "error", message, sites, self.machine.advice.peer_access)

    def _undefined_on_host(self, allocation: Allocation, execution: Execution) -> list[Finding]:
        """The host may never look at what nobody has written, so only what was stored counts."""
        region = allocation.region
        doubts, region.doubts = region.doubts, None
        if doubts is None or not (written := execution.written_spans(region)):
            return []
        stored = np.concatenate([doubts[span] for span in written])
        # Unwritten bytes that were only moved are padding, unless they fill a small allocation.
        if not WORD <= allocation.size <= LONGEST_PADDING:
            stored[stored == NEVER_WRITTEN] = 0
        memory, sites = self.machine.memory, self.where(f"launches {self.name}")
        return list(memory.findings_on_reaching_host(allocation, region.base, stored, sites))


def result_of(work: Work) -> Run:
    """For a front end that gives a launch's run to its caller, with every finding in it.

    Call it as soon as the work is done, while memory is as the launch left it.
    """
    assert work.run and isinstance(work.task, Launch)
    run, checking = work.run, work.task.job.checking
    ignored = [each for each in work.findings if checking.ignores(each)]
    findings = [each for each in work.findings if not checking.ignores(each)]
    # A run that ended early did so at the last of its findings.
    run = replace(run, findings=[*findings, *run.findings], ignored=[*ignored, *run.ignored])
    task = work.task
    run.launch = PastLaunch(task.binary, task.job, task.seed, task.machine.memory)
    if run.trace is None and all(each.severity != "error" for each in run.findings):
        run.replay = None  # it holds a copy of the launch's memory
    elif isinstance(run.replay, Replay):
        run.replay.keep()
    return run
