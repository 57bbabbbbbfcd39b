"""A child process that launches for us.

A fault spoils a process's CUDA context for good, and only killing a process stops its kernel. So
the worker is replaced after any failure, and the reader's process is never the one that suffers.
"""

import atexit
import os
import subprocess
import sys
import threading
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from labkit.gpu import driver
from labkit.job import Job
from labkit.results import Finding

_START = (
    "import sys; sys.path.append(sys.argv[1]); from labkit.gpu import worker; "
    "worker.serve(int(sys.argv[2]))"
)


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        package_parent = Path(__file__).resolve().parents[2]
        self.process = subprocess.Popen(
            # -P: a file in the working directory must not pass for a library.
            [sys.executable, "-P", "-c", _START, str(package_parent), str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # interrupting a cell that is not launching spares it
        )
        theirs.close()


_worker: _Worker | None = None
_lock = threading.Lock()


def run(identity: str, cubin: bytes, job: Job) -> driver.Outcome:
    global _worker
    sent = replace(job, buffers=[replace(buffer, uploads={}) for buffer in job.buffers])
    with _lock:
        if _worker is None or _worker.process.poll() is not None:
            _worker = _Worker()
        try:
            _worker.connection.send((identity, cubin, sent))
            reply = _worker.connection.recv()
        except (EOFError, ConnectionError):
            reply = driver.Outcome("", [Finding("fault", "error", "the GPU worker died")]), []
        except BaseException:
            stop()
            raise
        if isinstance(reply, Exception):
            stop()
            raise reply
        outcome: driver.Outcome = reply[0]
        if outcome.findings:
            stop()
            return outcome
    for buffer, contents in zip(job.buffers, reply[1], strict=True):
        if buffer.writable and buffer.host is not None:
            buffer.host[:] = contents
    return outcome


@atexit.register
def stop() -> None:
    global _worker
    if _worker:
        _worker.process.kill()
        _worker.process.wait()
        _worker.connection.close()
        _worker = None


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    try:
        while True:
            identity, cubin, job = connection.recv()
            try:
                # Nothing is sent during a launch, so a readable connection means the parent is gone.
                outcome = driver.run(identity, cubin, job, lambda: not connection.poll())
            except Exception as error:
                connection.send(RuntimeError(f"the GPU launch failed: {error}"))
            else:
                connection.send((outcome, [buffer.host for buffer in job.buffers]))
    except (EOFError, ConnectionError):
        os._exit(0)  # an orderly exit would wait for a kernel that is still running
