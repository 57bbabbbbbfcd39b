"""The emulator: PTX executed with NumPy, many threads at a time. See docs/architecture.md."""

from collections.abc import Container, Sequence

import numpy as np

from labkit.emulator import isa  # noqa: F401  (importing it registers the instructions)
from labkit.emulator.blanks import Trial, investigate
from labkit.emulator.machine import Machine
from labkit.emulator.program import load, program_for
from labkit.emulator.report import Fault
from labkit.emulator.scheduler import Scheduler
from labkit.job import Binary, Job
from labkit.results import Device, Run


def device(arch: str) -> Device:
    return Device("CPU emulator", arch, emulated=True)


def variable_bytes(binary: Binary, symbol: str) -> np.ndarray:
    """The memory of a `__device__` or `__constant__` variable, to read or write in place."""
    return next(region.data for region in load(binary)[0].regions if region.name == symbol)


def run(
    launches: Sequence[tuple[Binary, Job]], traced_blocks: Container[int] | None, seed: int
) -> list[Run]:
    """Several launches run side by side, a round each in turn, and so can wait for each other."""
    machines = _execute(launches, traced_blocks, seed)
    if len(machines) == 1:
        finding = investigate(machines[0], lambda trial: _execute(launches, None, seed, trial)[0])
        findings = machines[0].report.findings
        if finding:  # ahead of any error, which is then its consequence
            findings.insert(sum(each.severity == "warning" for each in findings), finding)
    return list(map(_result, machines))


def _execute(
    launches: Sequence[tuple[Binary, Job]],
    traced_blocks: Container[int] | None,
    seed: int,
    trial: Trial | None = None,
) -> list[Machine]:
    machines = [
        Machine(binary, program_for(binary, job.entry), job, traced_blocks, seed, trial)
        for binary, job in launches
    ]
    running = {machine.progress: Scheduler(machine) for machine in machines}
    for machine in machines:
        machine.progress.company = running.keys()
    with np.errstate(all="ignore"):  # overflow and NaN are results here, not accidents
        while running:
            for progress, scheduler in list(running.items()):
                if not _advance(scheduler):
                    del running[progress]
    return machines


def _advance(scheduler: Scheduler) -> bool:
    try:
        return scheduler.advance()
    except Fault:
        for block in scheduler.machine.blocks.values():
            scheduler.machine.recorder.snapshot(block)
        return False


def _result(machine: Machine) -> Run:
    return Run(
        machine.job.name,
        device(machine.binary.arch),
        machine.stdout.decode(errors="replace"),
        machine.report.findings,
        machine.recorder.counters(),
        machine.recorder.trace(),
    )
