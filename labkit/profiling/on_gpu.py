"""Timing a profiled launch on the GPU that is present, with copies of its arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from labkit import gpu
from labkit.core.launch import gpu_for, timed_stream
from labkit.core.timing import Timing, benchmark
from labkit.hardware.targets import Target
from labkit.job import Binary, Job
from labkit.profiling.launch import assembled_for


def timer_for(binary: Binary, job: Job, updates_in_place: bool) -> Callable[[], Timing] | None:
    """It copies the arrays now, and times later. A module's own variables cannot be copied."""
    device = gpu_for(binary.arch, "auto")
    has_variables = any(each.space in ("global", "const") for each in binary.syntax.variables)
    if not (device and job.buffers) or has_variables:
        return None
    import cupy

    cubin = assembled_for(binary, Target.parse(device.arch)).cubin
    program = gpu.Program(device, binary.identity, cubin, in_worker=False)
    originals = {
        number: cupy.asarray(np.pad(each.host, (each.skew, 0)))
        for number, each in enumerate(job.buffers)
        if each.host is not None and not each.table
    }

    def restore(*copies: Any) -> None:
        """Or a second launch would find the counters and flags that the first had left."""
        for copy, original in zip(copies, originals.values(), strict=True):
            copy[...] = original

    def launch(*copies: Any) -> None:
        if updates_in_place:
            restore(*copies)
        buffers = list(job.buffers)
        for number, copy in zip(originals, copies, strict=True):
            address = copy.data.ptr + buffers[number].skew
            buffers[number] = replace(buffers[number], host=None, device_address=address)
        program.run(replace(job, buffers=buffers), timed_stream.get())

    def timer() -> Timing:
        arrays = list(originals.values())
        timing = benchmark(launch, arrays, samples=5, warmup=1)
        extra = benchmark(restore, arrays, samples=5, warmup=1).median if updates_in_place else 0
        return replace(timing, samples=tuple(each - extra for each in timing.samples))

    return timer
