"""Which threads run next.

In a round, every thread runs until it has to wait, spins or uses up its turn. The threads at the
lowest position go first, so those that parted at a branch meet again after it. Only the seed and
the step count decide anything, so a launch can stop at any step and go on as if it had not.
"""

from typing import NoReturn

import numpy as np

from labkit.emulator.isa.decode import Code, Step, Wait
from labkit.emulator.isa.formulas import MOST_BATCHED_THREADS, Stretch
from labkit.emulator.schedule import stalls
from labkit.emulator.schedule.completion import finish_copies
from labkit.emulator.schedule.deadline import Deadline
from labkit.emulator.schedule.lone_loops import LoneLoops
from labkit.emulator.schedule.pace import Pace
from labkit.emulator.schedule.queue import Queue
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.report import NEVER
from labkit.emulator.state.threads import Threads

TURN = 2000  # steps, after which a loop lets others run
# Threads that were waiting for the loop's end then go ahead, and the two groups may never meet
# again. So each turn that ends in that way doubles the next.
LONGEST_TURN = 64 * TURN
COHORTS = 3  # with a seed, the warps are dealt into this many sets, which run one after another
IDLE_BEFORE_NOTING = 16
_COMPARED_ROUNDS = 4


class Scheduler:
    def __init__(self, machine: Machine, code: Code) -> None:
        self._machine, self._code = machine, code
        self.ready, self.waiting = Queue(), Queue()  # for now, and for the next round
        self._cohorts: list[Queue] = []  # for later in this round
        self.in_round = False
        # The profiler would count a warp twice if a turn's end split it.
        self._turn_began, self._turn = 0, LONGEST_TURN if machine.job.is_sampled else TURN
        self._began_at: set[int] = set()  # where threads stood at the start of this round
        self._states_seen: set[int] = set()
        self._lone_loops = LoneLoops(machine, code)
        self.pace, self.timed_out = Pace(machine), False
        # If other work could still help, a deadlock is only reported at the next `advance`.
        self.is_stuck = self.pauses_when_stuck = False

    def advance(self, last_step: int, deadline: Deadline | None) -> bool:
        """Run to the end of a round, or to that step. False once the launch is over."""
        if self.is_stuck:
            self._report_deadlock()
        if not self.in_round and not self._begin_round():
            return False
        machine = self._machine
        while self.ready or self._next_cohort():
            if machine.cursor.step >= last_step:
                return True
            if machine.cursor.step >= machine.report.last_step:
                machine.report.stop()
            if deadline and deadline.check():
                self._time_out(deadline.seconds_in_run)
            pc = min(self.ready)
            self._run_from(pc, self.ready.pop(pc), last_step)
        self.in_round = False
        self._look_for_deadlock()
        return True

    def everyone(self) -> Queue:
        merged = Queue()
        for queue in (self.ready, *self._cohorts, self.waiting):
            for pc, threads in queue.items():
                merged.add(pc, threads)
        return merged

    def _time_out(self, seconds: float) -> NoReturn:
        self.timed_out, running = True, [self.ready, *self._cohorts]
        finding = stalls.timed_out(self.pace, seconds, self._code, self.waiting, running)
        self._machine.report.stop(finding)

    def _start_blocks(self) -> bool:
        threads, program = self._machine.start_blocks(), self._machine.program
        if threads:
            self._lone_loops.forget()
            self.waiting.add(program.routines[program.kernel].start, threads)
        return bool(threads)

    def _begin_round(self) -> bool:
        machine = self._machine
        if not (self.waiting or self._start_blocks()):
            return False
        if not machine.activity.lull.quiet_rounds:
            self._states_seen.clear()
        machine.activity.begin_round()
        self._began_at = set(self.waiting)
        self._cohorts, self.waiting, self.in_round = self._deal(self.waiting), Queue(), True
        return True

    def _deal(self, everyone: Queue) -> list[Queue]:
        shuffle = self._machine.shuffle
        if shuffle is None:
            return [everyone]
        cohort_of_warp = shuffle.integers(COHORTS, size=len(self._machine.grid.live_lanes))
        cohorts = [Queue() for _ in range(COHORTS)]
        for number, cohort in enumerate(cohorts):
            for pc, threads in everyone.items():
                cohort.add(pc, threads.where(cohort_of_warp[threads.warps] == number))
        return cohorts

    def _next_cohort(self) -> bool:
        while self._cohorts and not self.ready:
            self.ready = self._cohorts.pop(0)
        return bool(self.ready)

    def _run_from(self, pc: int, threads: Threads, last_step: int) -> None:
        """Straight-line code, up to an instruction that decides where its threads go."""
        machine, code, ready = self._machine, self._code, self.ready
        cursor, marked = machine.cursor, machine.registers.marked
        if threads.count == 1:
            # Even a long turn is cut after `TURN` steps, so that the deadline is looked at.
            turn_end = min(self._turn_began + self._turn, cursor.step + TURN)
            others_at = min(ready, default=NEVER)
            pc = self._lone_loops.run(pc, threads, others_at, last_step, turn_end)
        while cursor.step < last_step:
            step, cursor.pc = code[pc], pc
            cursor.step += 1
            if marked and not marked.isdisjoint(step.flow.registers):
                self._announce_flow(step, threads)
            if not step.execute:
                self._route(pc, step, threads)
                return
            if step.stretch and self._may_run_at_once(step.stretch, threads, last_step):
                for call in step.stretch.calls:
                    call(machine, threads)
                cursor.pc = pc = pc + step.stretch.length - 1
                cursor.step += step.stretch.length - 1
            elif not step.guard:
                step.execute(machine, threads)
            elif active := threads.where(step.guard(machine, threads)):
                step.execute(machine, active)
            pc += 1
            if pc in ready:
                threads |= ready.pop(pc)
        ready.add(pc, threads)

    def _may_run_at_once(self, stretch: Stretch, threads: Threads, last_step: int) -> bool:
        """Nobody may look at its steps, stop among them, or be waiting to join in."""
        machine, cursor = self._machine, self._machine.cursor
        return (
            threads.count <= MOST_BATCHED_THREADS
            and not machine.listeners.wants_registers
            and machine.registers.marked.isdisjoint(stretch.registers)
            and cursor.step + stretch.length - 1 <= last_step
            and not any(cursor.pc < pc < cursor.pc + stretch.length for pc in self.ready)
        )

    def _announce_flow(self, step: Step, threads: Threads) -> None:
        machine = self._machine
        if step.guard and step.flow.guard:
            machine.listeners.marked_register_met(threads, step.flow.guard)
            threads = threads.where(step.guard(machine, threads))
        if threads:
            machine.listeners.marked_register_met(threads, step.flow)

    def _route(self, pc: int, step: Step, threads: Threads) -> None:
        if step.wait and pc in self.waiting:  # some of those have yet to meet the guard
            threads |= self.waiting.pop(pc)
        if step.guard:
            enabled = step.guard(self._machine, threads)
            if not (count := np.count_nonzero(enabled)):
                self.ready.add(pc + 1, threads)
                return
            if count < threads.count:
                self.ready.add(pc + 1, threads[~enabled])
                threads = threads[enabled]
        if step.wait:
            self._attempt(step.wait, threads)
            return
        assert step.jump
        for destination, group in step.jump(self._machine, threads):
            gives_way = destination <= pc and self._should_give_way(group)
            (self.waiting if gives_way else self.ready).add(destination, group)

    def _attempt(self, wait: Wait, threads: Threads) -> None:
        parties = [(wait, threads)]
        for pc in list(self.waiting) if wait.twin_name else ():
            other = self._code[pc]
            if other.wait and other.wait.twin_name == wait.twin_name and not other.guard:
                parties.append((other.wait, self.waiting.pop(pc)))
        dealt_again = wait.joins_warps and self._machine.shuffle is not None
        verdicts = wait.attempt_with_twins(self._machine, parties)
        for (each, group), passes in zip(parties, verdicts, strict=True):
            if passes is not None:
                self.waiting.add(each.pc, group[~passes])
                group = group.where(passes)
            (self.waiting if dealt_again else self.ready).add(each.pc + 1, group)

    def _should_give_way(self, threads: Threads) -> bool:
        activity, step = self._machine.activity, self._machine.cursor.step
        if not (activity.anyone_polling and np.count_nonzero(activity.polling[threads.index])):
            if step - self._turn_began < self._turn:
                return False
            if self.ready.keys() - self._began_at:
                self._turn = min(2 * self._turn, LONGEST_TURN)
            activity.worked()
        self._turn_began = step
        return True

    def _look_for_deadlock(self) -> None:
        machine, lull = self._machine, self._machine.activity.lull
        if lull.idle_rounds == IDLE_BEFORE_NOTING and not finish_copies(machine):
            lull.stall = stalls.Deadlock(machine, self._code, self.waiting).finding
        # Later blocks normally start together, but the waiting ones may need them now.
        if lull.quiet_rounds >= IDLE_BEFORE_NOTING and self._start_blocks():
            return
        if (
            self.waiting
            and self._is_stuck()
            and not (self._start_blocks() or finish_copies(machine))
        ):
            self.is_stuck = True
            if not self.pauses_when_stuck:
                self._report_deadlock()

    def _report_deadlock(self) -> NoReturn:
        self._machine.report.stop(
            stalls.Deadlock(self._machine, self._code, self.waiting).finding()
        )

    def _is_stuck(self) -> bool:
        """With memory unchanged, a state that comes back once will come back for ever."""
        machine, lull = self._machine, self._machine.activity.lull
        # States are compared only just after rounds 4, 8, 16, ..., which keeps long loops cheap.
        rounds = lull.quiet_rounds
        if rounds < _COMPARED_ROUNDS or rounds - 2 ** (rounds.bit_length() - 1) >= _COMPARED_ROUNDS:
            return False
        arrays = [*machine.registers.bits.values(), *machine.calls.state, machine.memory.local]
        positions = [(pc, threads.ids.tobytes()) for pc, threads in self.waiting.items()]
        state = hash((*(hash(array.tobytes()) for array in arrays), *sorted(positions)))
        lull.repeats |= state in self._states_seen
        self._states_seen.add(state)
        return lull.repeats
