"""The emulator: PTX executed with NumPy, many threads at a time. See docs/architecture.md."""

from collections.abc import Container, Sequence

import numpy as np

from labkit.emulator import isa  # noqa: F401  (importing it registers the instructions)
from labkit.emulator.machine import Machine
from labkit.emulator.program import program_for
from labkit.emulator.report import Fault
from labkit.emulator.scheduler import Scheduler
from labkit.job import Binary, Job
from labkit.results import Device, Run


def device(arch: str) -> Device:
    return Device("CPU emulator", arch, emulated=True)


def run(
    launches: Sequence[tuple[Binary, Job]], traced_blocks: Container[int] | None, seed: int
) -> list[Run]:
    """Several launches run side by side, a round each in turn, and so can wait for each other."""
    machines = [
        Machine(binary, program_for(binary, job.entry), job, traced_blocks, seed)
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
    return list(map(_result, machines))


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
