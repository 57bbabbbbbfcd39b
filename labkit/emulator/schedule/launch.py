"""One launch: its machine, all who listen to it, and its scheduler."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labkit.emulator.checks.early_uses import EarlyUses
from labkit.emulator.checks.exits import Exits
from labkit.emulator.checks.peers import Peers
from labkit.emulator.checks.proxy_fences import ProxyFences
from labkit.emulator.checks.races import Races
from labkit.emulator.checks.tmem_races import TmemRaces
from labkit.emulator.checks.uninitialized import Trial, Uninitialized
from labkit.emulator.isa.decode import Code
from labkit.emulator.records.counters import RequestCounter
from labkit.emulator.records.log import EventLog
from labkit.emulator.records.trace import omission_finding, trace_of
from labkit.emulator.records.undo import Originals
from labkit.emulator.schedule.completion import LATE_UNITS, Completion
from labkit.emulator.schedule.scheduler import Scheduler
from labkit.emulator.state.device import DeviceMemory
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.report import Fault
from labkit.emulator.state.tickets import Agent
from labkit.job import Binary, Job
from labkit.results import Device, Run

_NEVER = 2**62  # a step that no launch reaches


@dataclass(frozen=True)
class Plan:
    """All that decides what a launch does, apart from the memory that it finds."""

    memory: DeviceMemory
    binary: Binary
    code: Code
    job: Job
    seed: int = 0
    late_units: Container[Agent] = LATE_UNITS


class Launch:
    """Use it in a `with`, at the end of which its memory is free."""

    def __init__(
        self, plan: Plan, traced: Container[int] | None = None, trial: Trial | None = None
    ) -> None:
        self.plan, program = plan, plan.code.program
        self.machine = machine = Machine(plan.memory, plan.binary, program, plan.job, plan.seed)
        self.scheduler = Scheduler(machine, plan.code)
        self.is_over = False
        self.counter, self.races = RequestCounter(machine), Races(machine)
        self.unwritten, self.originals = Uninitialized(machine, trial), Originals()
        self.log = None if traced is None else EventLog(machine, traced)
        has_own_memory = program.uses_tmem or machine.memory.has_shared
        may_read_unwritten = has_own_memory or plan.memory.starts_unwritten
        for listener in (
            self.counter,
            machine.grid.cluster_size > 1 and Peers(machine),
            may_read_unwritten and self.originals,
            may_read_unwritten and self.unwritten,
            self.races,
            has_own_memory and ProxyFences(machine, self.races.shared),
            program.uses_tmem and TmemRaces(machine),
            EarlyUses(machine),
            Exits(machine),
            self.log,
            Completion(machine, plan.late_units),
        ):
            if listener:
                machine.listeners.add(listener)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.machine.listeners.clear()  # the one cycle, which would wait for Python's collector

    @property
    def step(self) -> int:
        return self.machine.cursor.step

    def run(self, last_step: int = _NEVER, deadline: float = math.inf) -> None:
        """Go on until it is over, or has made that many steps."""
        while not self.is_over and self.step < last_step:
            self.run_round(last_step, deadline)

    def run_round(self, last_step: int = _NEVER, deadline: float = math.inf) -> None:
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
        counters, ended_early = self.counter.by_line(), machine.report.ended_early
        return Run(machine.job.name, device, stdout, findings, counters, trace, ended_early)


def run_side_by_side(launches: Sequence[Launch], deadline: float) -> None:
    """A round each in turn, so that they can wait for each other."""
    lulls = [launch.machine.activity.lull for launch in launches]
    for launch in launches:
        launch.machine.activity.lulls = lulls
    while running := [launch for launch in launches if not launch.is_over]:
        for launch in running:
            launch.run_round(deadline=deadline)
            if launch.is_over:
                lulls[:] = [each for each in lulls if each is not launch.machine.activity.lull]
