"""The GPU back end, on CuPy."""

from typing import Any

from labkit.gpu import driver, worker
from labkit.gpu.driver import device, driver_version, needs_copies, on_host, why_absent
from labkit.job import Job
from labkit.results import Device, Run

__all__ = ["device", "driver_version", "needs_copies", "on_host", "run", "why_absent"]


def run(gpu: Device, identity: str, cubin: bytes, job: Job, stream: Any) -> Run:
    if stream is not None:
        driver.enqueue(identity, cubin, job, stream)
        return Run(job.name, gpu)
    # Device arrays belong to this process. Without them, a fault can be kept out of it.
    in_place = any(buffer.host is None for buffer in job.buffers)
    outcome = (driver.run_in_place if in_place else worker.run)(identity, cubin, job)
    return Run(job.name, gpu, outcome.stdout, outcome.findings)
