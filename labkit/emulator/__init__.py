"""The emulator: PTX executed with NumPy, many threads at a time. See docs/architecture.md."""

import time
from collections.abc import Container, Sequence
from contextlib import ExitStack
from weakref import WeakKeyDictionary

import numpy as np

from labkit.emulator.isa import families  # noqa: F401  (importing it registers the instructions)
from labkit.emulator.isa.decode import Code
from labkit.emulator.schedule.launch import Launch, Plan, run_side_by_side
from labkit.emulator.schedule.reruns import investigate
from labkit.emulator.state.device import DeviceMemory, Statics
from labkit.emulator.state.program import Program
from labkit.job import Binary, Job
from labkit.results import CompileError, Device, Run

_memory = DeviceMemory()
_decoded: WeakKeyDictionary[Binary, dict[str, Code]] = WeakKeyDictionary()


def device(arch: str) -> Device:
    return Device("CPU emulator", arch, emulated=True)


def variable_bytes(binary: Binary, symbol: str) -> np.ndarray:
    """The memory of a `__device__` or `__constant__` variable, to read or write in place."""
    return _statics(binary).regions[symbol].data


def plan(binary: Binary, job: Job, seed: int = 0) -> Plan:
    """For a `Launch` that is to be stepped, where `run` would run it to its end."""
    kernels = _decoded.setdefault(binary, {})
    if job.entry not in kernels:
        module = binary.syntax
        kernels[job.entry] = Code(Program(module, module.kernels[job.entry], _statics(binary)))
    return Plan(_memory, binary, kernels[job.entry], job, seed)


def run(
    jobs: Sequence[tuple[Binary, Job]], traced_blocks: Container[int] | None, seed: int
) -> list[Run]:
    """Several launches run side by side, and so can wait for each other."""
    deadline = time.monotonic() + max(job.timeout for _, job in jobs)
    with ExitStack() as stack:
        launches = [stack.enter_context(Launch(plan(*each, seed), traced_blocks)) for each in jobs]
        run_side_by_side(launches, deadline)
        if len(launches) == 1 and (finding := investigate(launches[0], deadline)):
            findings = launches[0].machine.report.findings
            # Ahead of any error, which is then its consequence.
            findings.insert(sum(each.severity == "warning" for each in findings), finding)
        return [launch.result(device(launch.plan.binary.arch)) for launch in launches]


def _statics(binary: Binary) -> Statics:
    try:
        return _memory.load(binary)
    except NotImplementedError as gap:
        raise CompileError(f"the emulator does not support {gap}") from None
