"""Launches in a child process.

A fault spoils a process's CUDA context for good, and only killing a process stops its kernel. So
the worker is replaced after any failure, and the reader's process is never the one that suffers.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from labkit.gpu import driver
from labkit.job import Job
from labkit.results import Finding
from labkit.support.child import Child, ChildDied

child = Child()


def run(identity: str, cubin: bytes, job: Job) -> driver.Outcome:
    try:
        outcome, contents = child.call(*request(identity, cubin, job))
    except ChildDied as death:
        return driver.Outcome("", [Finding("fault", "error", f"the GPU worker died ({death})")])
    if outcome.findings:
        child.stop()
    else:
        write_back(job, contents)
    return outcome


def request(identity: str, cubin: bytes, job: Job) -> tuple[Any, ...]:
    """The call that launches `job` in another process, and returns its outcome and host buffers."""
    sent = replace(job, buffers=[replace(buffer, owner=None, uploads={}) for buffer in job.buffers])
    return _run_and_return, identity, cubin, sent


def write_back(job: Job, contents: list[np.ndarray | None]) -> None:
    for buffer, data in zip(job.buffers, contents, strict=True):
        if buffer.writable and buffer.host is not None:
            buffer.host[:] = data


def _run_and_return(
    identity: str, cubin: bytes, job: Job
) -> tuple[driver.Outcome, list[np.ndarray | None]]:
    return driver.run(identity, cubin, job), [buffer.host for buffer in job.buffers]
