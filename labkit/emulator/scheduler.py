"""Which threads run next.

In a round, every thread runs until it has to wait, spins or uses up its turn. The threads at the
lowest position go first, so those that parted at a branch meet again after it.
"""

import time

import numpy as np

from labkit.emulator import stalls
from labkit.emulator.decode import Step
from labkit.emulator.machine import Machine
from labkit.emulator.threads import Queue, Threads
from labkit.results import Finding

TURN = 2000  # instructions, after which a loop lets others run
COHORTS = 3  # with a seed, the warps are dealt into this many sets, which run one after another
_IDLE_BEFORE_NOTING = 16


class Scheduler:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.deadline = time.monotonic() + machine.job.timeout
        self.steps_in_turn = 0

    def advance(self) -> bool:
        """Run a round. False once the launch is over."""
        machine, progress = self.machine, self.machine.progress
        if not (machine.waiting or machine.admit()):
            return False
        if machine.program.wants_clusters:
            message = "the emulator does not support a kernel that is launched in clusters"
            machine.report.stop(Finding("unsupported", "error", message))
        if time.monotonic() > self.deadline:
            machine.report.stop(stalls.timed_out(machine))
        self._round()
        if progress.idle_rounds == _IDLE_BEFORE_NOTING:
            progress.stall = stalls.stuck(machine)
        # Later blocks normally start together, but the waiting ones may need them now.
        if progress.quiet_rounds >= _IDLE_BEFORE_NOTING and machine.admit():
            return True
        if machine.waiting and progress.is_stuck() and not machine.admit():
            machine.report.stop(stalls.stuck(machine))
        return True

    def _round(self) -> None:
        machine = self.machine
        machine.progress.begin_round()
        everyone, machine.waiting = machine.waiting, Queue()
        for machine.ready in self._cohorts(everyone):
            while machine.ready:
                pc = min(machine.ready)
                self._advance(pc, machine.ready.pop(pc))

    def _cohorts(self, everyone: Queue) -> list[Queue]:
        if self.machine.shuffle is None:
            return [everyone]
        cohort_of_warp = self.machine.shuffle.integers(COHORTS, size=len(self.machine.live_lanes))
        cohorts = [Queue() for _ in range(COHORTS)]
        for number, cohort in enumerate(cohorts):
            for pc, threads in everyone.items():
                cohort.add(pc, threads.where(cohort_of_warp[threads.warps] == number))
        return cohorts

    def _advance(self, pc: int, threads: Threads) -> None:
        """Run straight-line code, up to an instruction that decides where its threads go."""
        machine, start = self.machine, pc
        step_at, ready = machine.program.step, machine.ready
        while (step := step_at(pc)).execute:
            machine.pc = pc
            active = threads.where(step.guard(threads)) if step.guard else threads
            if active.count:
                step.execute(active)
            pc += 1
            if pc in ready:
                threads |= ready.pop(pc)
        machine.pc = pc
        self.steps_in_turn += pc - start + 1
        self._route(pc, step, threads)

    def _route(self, pc: int, step: Step, threads: Threads) -> None:
        machine = self.machine
        if step.explain and pc in machine.waiting:  # some of those have yet to meet the guard
            threads |= machine.waiting.pop(pc)
        if step.guard:
            enabled = step.guard(threads)
            if not enabled.all():
                machine.ready.add(pc + 1, threads.where(~enabled))
                threads = threads.where(enabled)
                if not threads:
                    return
        assert step.route
        for destination, group in step.route(threads):
            waits = step.explain and destination == pc
            loops = not step.explain and destination <= pc
            dealt_again = step.joins_warps and machine.shuffle is not None
            if waits or dealt_again or (loops and self._should_give_way(group)):
                machine.waiting.add(destination, group)
            else:
                machine.ready.add(destination, group)

    def _should_give_way(self, threads: Threads) -> bool:
        progress = self.machine.progress
        if progress.anyone_polling and np.any(progress.polling[threads.index]):
            self.steps_in_turn = 0
            return True
        if self.steps_in_turn < TURN and time.monotonic() < self.deadline:
            return False
        self.steps_in_turn = 0
        progress.worked()
        return True
