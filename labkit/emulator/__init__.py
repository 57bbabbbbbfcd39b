"""The emulator: PTX executed with NumPy, many threads at a time. See docs/architecture.md."""

from collections.abc import Container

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


def run(binary: Binary, job: Job, traced_blocks: Container[int] | None, seed: int) -> Run:
    machine = Machine(binary, program_for(binary, job.entry), job, traced_blocks, seed)
    try:
        with np.errstate(all="ignore"):  # overflow and NaN are results here, not accidents
            Scheduler(machine).run()
    except Fault:
        for block in machine.blocks.values():
            machine.recorder.snapshot(block)
    return Run(
        job.name,
        device(binary.arch),
        machine.stdout.decode(errors="replace"),
        machine.report.findings,
        machine.recorder.counters(),
        machine.recorder.trace(),
    )
