"""One launch: its machine, all who listen to it, and its scheduler."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from labkit.emulator.checks import rules
from labkit.emulator.checks.early_uses import EarlyUses
from labkit.emulator.checks.exits import Exits
from labkit.emulator.checks.global_proxy_fences import GlobalProxyFences
from labkit.emulator.checks.mbarriers import MBarriers
from labkit.emulator.checks.meetings import Meetings
from labkit.emulator.checks.neighbours import Neighbours, parts_of
from labkit.emulator.checks.overflows import LARGEST_SAFE, Overflows, WrapsInside
from labkit.emulator.checks.peers import Peers
from labkit.emulator.checks.proxy_fences import ProxyFences
from labkit.emulator.checks.races import Races
from labkit.emulator.checks.suspects import Suspects, Trial
from labkit.emulator.checks.swizzles import Swizzles
from labkit.emulator.checks.tensor_fences import Tcgen05Fences, written_by_hand
from labkit.emulator.checks.tmem_races import TmemRaces
from labkit.emulator.checks.undefined_values import UndefinedValues
from labkit.emulator.checks.uninitialized import Uninitialized
from labkit.emulator.isa.decode import Code
from labkit.emulator.records.counters import RequestCounter
from labkit.emulator.records.log import EventLog
from labkit.emulator.records.trace import omission_finding, trace_of
from labkit.emulator.schedule.completion import Completion
from labkit.emulator.schedule.deadline import Deadline
from labkit.emulator.schedule.scheduler import Scheduler
from labkit.emulator.state.device import DeviceMemory
from labkit.emulator.state.events import Listener
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.report import NEVER, Fault
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tolerances import compiler_owns_on_chip_memory, source_can_leave_unset
from labkit.job import Binary, Job
from labkit.results import Device, Run


@dataclass(frozen=True)
class Plan:
    """All that decides what a launch does, apart from the memory that it finds."""

    memory: DeviceMemory
    binary: Binary
    code: Code
    job: Job
    seed: int = 0
    unoptimised: "Plan | None" = None  # the same, where a variable may lack a value in that


class Launch:
    """Use it in a `with`, at the end of which its memory is free."""

    def __init__(
        self, plan: Plan, traced: Container[int] | None = None, trial: Trial | None = None
    ) -> None:
        self.plan, program = plan, plan.code.program
        self.machine = machine = Machine(plan.memory, plan.binary, program, plan.job, plan.seed)
        self.scheduler = Scheduler(machine, plan.code)
        self.is_over = False
        self._checks_on_chip = not compiler_owns_on_chip_memory(plan.job)
        spaces = ["global", "const"]
        if self._checks_on_chip:
            spaces.append("shared")
        self.counter, self.races = (
            RequestCounter(machine, plan.binary.cubin),
            Races(machine, spaces),
        )
        self.suspects = Suspects(machine.report, trial)
        self.unwritten = Uninitialized(machine, self.suspects)
        self.snapshot = machine.memory.snapshot
        self.log = None if traced is None else EventLog(machine, traced)
        for listener in self._listeners(trial):
            if listener:
                machine.listeners.add(listener)

    def _listeners(self, trial: Trial | None) -> list[Listener | Literal[False] | None]:
        """Each check costs time, so it is left out where it could find nothing."""
        plan, machine, job = self.plan, self.machine, self.plan.job
        program, opcodes = machine.program, machine.program.opcodes
        has_own_memory = program.uses_tmem or machine.memory.has_shared
        has_heap = program.allocates or plan.memory.heap.bytes_in_use > 0
        may_read_unwritten = (
            has_own_memory or plan.memory.starts_unwritten or program.has_local_arrays or has_heap
        )
        may_read_unset = source_can_leave_unset(job) and program.may_read_unset_registers
        parts, tmem_races = parts_of(program, job), TmemRaces(machine)
        may_be_huge = not job.buffers or any(each.size > LARGEST_SAFE for each in job.buffers)
        return [
            self.counter,
            machine.grid.cluster_size > 1 and Peers(machine),
            (bool(parts) or len(machine.memory.shared_arrays) > 1) and Neighbours(machine, parts),
            WrapsInside(machine) if may_be_huge else Overflows(machine),
            (program.may_make_undefined_values or may_read_unset)
            and UndefinedValues(machine, self.suspects, trial),
            may_read_unwritten and self.unwritten,
            program.has_swizzling_units and program.may_swizzle_by_offset and Swizzles(machine),
            "mbarrier" in opcodes and MBarriers(machine),
            Meetings(machine),
            program.has_any("cp.async.bulk", "cp.reduce")
            and GlobalProxyFences(machine, self.races),
            self.races.reports,
            self.races,
            has_own_memory and ProxyFences(machine, self.races.shared),
            *rules.checks_for(machine, self.races),
            program.uses_tmem and self._checks_on_chip and tmem_races,
            program.uses_tmem
            and written_by_hand(plan.binary, program, job.language)
            and Tcgen05Fences(machine, tmem_races),
            self._checks_on_chip and EarlyUses(machine),
            (program.uses_tmem or "cp" in opcodes) and Exits(machine),
            self.log,
            Completion(machine, plan.seed),
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.machine.listeners.clear()  # the one cycle, which would wait for Python's collector

    @property
    def step(self) -> int:
        return self.machine.cursor.step

    def run(self, last_step: int = NEVER, deadline: Deadline | None = None) -> None:
        """Go on until it is over, or has made that many steps."""
        if deadline:
            deadline.begin_run(self.scheduler.pace)
        while not self.is_over and self.step < last_step:
            self.run_round(last_step, deadline)

    def upcoming(self) -> tuple[int, Threads] | None:
        """The position and the threads of the next step, unless it is over."""
        while not (self.is_over or self.scheduler.ready):
            self.run_round(self.step)
        return None if self.is_over else min(self.scheduler.ready.items())

    def run_round(self, last_step: int = NEVER, deadline: Deadline | None = None) -> None:
        try:
            with np.errstate(all="ignore"):  # overflow and NaN are results here, not accidents
                self.is_over = not self.scheduler.advance(last_step, deadline)
        except Fault:
            self.is_over = True
            for block in self.machine.blocks.values() if self.log else ():
                assert self.log
                self.log.block_ended(block)

    def result(self, device: Device) -> Run:
        machine = self.machine
        findings = machine.report.findings
        trace = trace_of(self.log, machine) if self.log else None
        if trace is not None and trace.left_out:
            findings = [omission_finding(trace), *findings]
        stdout = machine.stdout.decode(errors="replace")
        run = Run(machine.job.name, device, stdout, findings, self.counter.by_line(), trace)
        return replace(run, ended_early=machine.report.ended_early, ignored=machine.report.ignored)
