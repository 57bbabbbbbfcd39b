"""Finding a GPU, and launching on it from the current process."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import IO, Any

import numpy as np

from labkit.gpu.calls import encode, launch
from labkit.job import Buffer, Job
from labkit.results import Device, Finding
from labkit.results.findings import Kind
from labkit.support.progress import Progress

_KIND_OF_ERROR: dict[int, Kind] = {
    700: "out-of-bounds",
    701: "limit",
    702: "limit",
    710: "trap",
    716: "misaligned",
    721: "lifetime",
}
_NOT_READY = 600
_why_set_aside = ""
_modules: dict[tuple[str, int], Any] = {}  # by binary and GPU


@dataclass
class Outcome:
    stdout: str = ""
    findings: list[Finding] = field(default_factory=list)


@cache
def _probe() -> Device | str:
    try:
        from cupy.cuda import runtime

        runtime.getDeviceCount()
        chip = runtime.getDeviceProperties(runtime.getDevice())
    except (ImportError, RuntimeError) as error:
        return f"no usable GPU was found ({error})"
    suffix = "a" if chip["major"] >= 9 else ""
    return Device(chip["name"].decode(), f"sm_{chip['major']}{chip['minor']}{suffix}", False)


@cache
def _has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def set_aside(why: str) -> None:
    """From now on there is no GPU, whatever the driver and CuPy may say."""
    global _why_set_aside
    _why_set_aside = why


def device() -> Device | None:
    found = not _why_set_aside and _has_driver() and _probe()  # CuPy is slow to import
    return found if isinstance(found, Device) else None


def why_absent() -> str:
    return _why_set_aside or str(_probe())


def multiprocessors() -> int:
    import cupy

    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


def l2_bytes() -> int:
    import cupy

    return int(cupy.cuda.Device().attributes["L2CacheSize"])


def driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).split()[0]


def needs_copies(job: Job) -> bool:
    return any(buffer.host is not None and not buffer.table for buffer in job.buffers)


def device_bytes(address: int, size: int) -> Any:
    import cupy

    memory = cupy.cuda.UnownedMemory(address, size, None)
    return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))


@contextmanager
def on_host(buffers: Sequence[Buffer]) -> Iterator[None]:
    """Give each device buffer a copy on the host for a while, and write it back afterwards."""
    on_device = [buffer for buffer in buffers if buffer.host is None]
    if on_device:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
    for buffer in on_device:
        buffer.host = (
            device_bytes(buffer.device_address, buffer.size).get()
            if buffer.size
            else np.empty(0, np.uint8)
        )
    try:
        yield
    finally:
        for buffer in on_device:
            if buffer.writable and buffer.size:
                device_bytes(buffer.device_address, buffer.size).set(buffer.host)


def _loaded(identity: str, cubin: bytes) -> Any:
    import cupy

    # RawKernel would recompile for plain sm_90, which has no wgmma, so the cubin is loaded as is.
    key = identity, cupy.cuda.runtime.getDevice()
    if key not in _modules:
        module = cupy.cuda.Module()
        module.load(cubin)
        _modules[key] = module
    return _modules[key]


def read_variable(identity: str, cubin: bytes, symbol: str, size: int) -> np.ndarray:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()  # a launch on any stream may still be writing it
    return device_bytes(_loaded(identity, cubin).get_global_var(symbol), size).get()


def write_variable(identity: str, cubin: bytes, symbol: str, data: np.ndarray) -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()  # earlier launches get the old value, on any stream
    device_bytes(_loaded(identity, cubin).get_global_var(symbol), data.size).set(data)
    cupy.cuda.runtime.deviceSynchronize()  # and later ones the new


def _launch(identity: str, cubin: bytes, job: Job, parameters: list[bytes], stream: Any) -> None:
    launch(_loaded(identity, cubin).get_function(job.entry).ptr, job, parameters, stream.ptr)


def enqueue(identity: str, cubin: bytes, job: Job, stream: Any) -> None:
    import cupy

    addresses = [buffer.device_address for buffer in job.buffers]
    job.link(addresses, encode)
    for position, buffer in enumerate(job.buffers):
        if buffer.host is not None:  # pointers or a tensor map, which must outlive this call
            contents = buffer.host.tobytes()
            if contents not in buffer.uploads:
                buffer.uploads[contents] = cupy.asarray(buffer.host, blocking=True)
            addresses[position] = buffer.uploads[contents].data.ptr
    _launch(identity, cubin, job, job.link(addresses, encode), _as_stream(stream))


def _as_stream(stream: Any) -> Any:
    import cupy

    if isinstance(stream, cupy.cuda.stream._BaseStream):
        return stream
    if not hasattr(stream, "__cuda_stream__"):
        raise TypeError(f"stream must be a CUDA stream, not a {type(stream).__name__}")
    return cupy.cuda.Stream.from_external(stream)


def run(identity: str, cubin: bytes, job: Job) -> Outcome:
    """Copy the host buffers in, launch and wait. They are copied back only if all went well."""
    import cupy

    stream = cupy.cuda.get_current_stream()
    outcome = Outcome()
    with tempfile.TemporaryFile() as printed:
        try:
            # One spare byte gives an empty array an address too.
            copies = {
                position: cupy.empty(buffer.skew + buffer.size + 1, np.uint8)
                for position, buffer in enumerate(job.buffers)
                if buffer.host is not None
            }
            parameters = job.link(
                [
                    copies[position].data.ptr + buffer.skew
                    if position in copies
                    else buffer.device_address
                    for position, buffer in enumerate(job.buffers)
                ],
                encode,
            )
            staged = [
                (job.buffers[i], copy[job.buffers[i].skew : -1]) for i, copy in copies.items()
            ]
            for buffer, copy in staged:
                copy.set(buffer.host)
            with _c_stdout_to(printed):
                _launch(identity, cubin, job, parameters, stream)
                finished = _wait(stream, job)
            if finished:
                outcome.findings = _copy_back(staged)
            else:
                message = f"the kernel was still running after the time-out of {job.timeout:g} s"
                outcome.findings = [Finding("limit", "error", message)]
        except (cupy.cuda.driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError) as error:
            message = f"{error}. Launch with check=True to find the line and the thread"
            outcome.findings = [
                Finding(_KIND_OF_ERROR.get(error.status, "fault"), "error", message)
            ]
        printed.seek(0)
        outcome.stdout = printed.read().decode(errors="replace")
    return outcome


def run_in_place(identity: str, cubin: bytes, job: Job) -> Outcome:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()  # the arrays may have been filled on any stream
    outcome = run(identity, cubin, job)
    advice = ". It used device arrays, so this process may have lost the GPU until it restarts"
    outcome.findings = [replace(each, message=each.message + advice) for each in outcome.findings]
    return outcome


def _wait(stream: Any, job: Job) -> bool:
    """Poll, because a blocking wait could be neither timed out nor interrupted."""
    from cupy.cuda import runtime

    started = time.monotonic()
    outlook = f"A GPU gives no estimate. The time-out is {job.timeout:g} s."
    with Progress(f"running {job.name} on the GPU") as progress:
        # `stream.done` is false after a fault too.
        while runtime.streamQuery(stream.ptr) == _NOT_READY:
            waited = time.monotonic() - started
            if waited > job.timeout:
                return False
            progress.update(waited, outlook)
            time.sleep(min(waited / 10, 0.01))
    stream.synchronize()  # this raises a fault, and writes out device printf
    return True


def _copy_back(staged: list[tuple[Buffer, Any]]) -> list[Finding]:
    for buffer, copy in staged:
        if not buffer.writable and not np.array_equal(copy.get(), np.asarray(buffer.host)):
            message = f"the kernel wrote to {buffer.name}, which is read-only"
            return [Finding("out-of-bounds", "error", message)]
    for buffer, copy in staged:
        if buffer.writable and buffer.size:
            copy.get(out=buffer.host)
    return []


@contextmanager
def _c_stdout_to(file: IO[bytes]) -> Iterator[None]:
    """Device printf goes to the C library's stdout, which `sys.stdout` never sees."""
    flush = ctypes.CDLL(None).fflush
    sys.stdout.flush()
    flush(None)
    original = os.dup(1)
    os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        flush(None)
        os.dup2(original, 1)
        os.close(original)
