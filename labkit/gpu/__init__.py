"""The GPU back end, on CuPy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit.gpu import driver, worker
from labkit.gpu.driver import (
    device,
    driver_version,
    l2_bytes,
    multiprocessors,
    needs_copies,
    on_host,
    set_aside,
    why_absent,
)
from labkit.job import Job
from labkit.results import Device, Run

__all__ = [
    "Program",
    "device",
    "driver_version",
    "l2_bytes",
    "multiprocessors",
    "needs_copies",
    "on_host",
    "set_aside",
    "why_absent",
]


@dataclass(frozen=True)
class Program:
    """Machine code, loaded in this process or in the worker."""

    gpu: Device
    identity: str
    cubin: bytes = field(repr=False, compare=False)
    in_worker: bool

    @classmethod
    def for_job(cls, gpu: Device, identity: str, cubin: bytes, job: Job, stream: Any) -> "Program":
        # Device arrays and streams belong to this process. Without them, a fault can be kept out.
        in_worker = stream is None and all(buffer.host is not None for buffer in job.buffers)
        return cls(gpu, identity, cubin, in_worker)

    def run(self, job: Job, stream: Any) -> Run:
        if stream is not None:
            driver.enqueue(self.identity, self.cubin, job, stream)
            return Run(job.name, self.gpu)
        launch = worker.run if self.in_worker else driver.run_in_place
        outcome = launch(self.identity, self.cubin, job)
        return Run(job.name, self.gpu, outcome.stdout, outcome.findings)

    def read(self, symbol: str, size: int) -> np.ndarray:
        return self._call(driver.read_variable, symbol, size)

    def write(self, symbol: str, data: np.ndarray) -> None:
        self._call(driver.write_variable, symbol, data)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        args = self.identity, self.cubin, *args
        return worker.child.call(function, *args) if self.in_worker else function(*args)
