"""Some of a launch's blocks, run with no checks and on a copy of its memory, for the profiler."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np

from labkit.emulator.checks.suspects import Trial
from labkit.emulator.schedule.completion import Completion
from labkit.emulator.schedule.deadline import deadline_for
from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.schedule.reruns import in_sandbox
from labkit.emulator.state.events import Listener
from labkit.emulator.state.threads import Threads
from labkit.results import Finding


class SampleListener(Listener):
    def executed(self, pc: int, threads: Threads) -> None:
        """The threads are about to run straight on from here, up to a label, a branch or a wait.

        Those that come to a wait are announced each time that they try it.
        """


class Sample(Launch):
    """`clusters` are numbered in the order in which they would start. With no cluster, a block is
    a cluster of one."""

    def __init__(self, plan: Plan, clusters: Sequence[int]) -> None:
        plan = replace(plan, job=replace(plan.job, is_sampled=True))
        with Launch(plan) as unstarted:
            super().__init__(in_sandbox(unstarted, plan))
        self.machine.grid.run_only(np.array(clusters))

    def _listeners(self, trial: Trial | None) -> list[Listener | Literal[False] | None]:
        return [Completion(self.machine, self.plan.seed)]

    def run_for(self, listener: SampleListener) -> list[Finding]:
        """Returns the errors that it met, such as a bad address or a deadlock."""
        self.machine.listeners.add(listener)
        job, length_from = self.plan.job, cache(self._straight_length)
        with self, deadline_for(job, job.timeout) as deadline:
            deadline.begin_run(self.scheduler.pace)
            while upcoming := self.upcoming():
                listener.executed(*upcoming)
                self.run_round(self.step + length_from(upcoming[0]), deadline)
        return [each for each in self.machine.report.findings if each.severity == "error"]

    def _straight_length(self, start: int) -> int:
        code, routine = self.plan.code, self.machine.program.routine_at[start]
        block = next(b for b in routine.dataflow.basic_blocks if start - routine.start in b)
        for pc in range(start, routine.start + block.stop):
            if code[pc].wait:
                return max(pc - start, 1)
            if code[pc].jump:
                break
        return pc + 1 - start
