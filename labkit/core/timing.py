"""`benchmark`: the one way in which this project times anything."""

import itertools
import math
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from labkit import gpu
from labkit.core.buffers import is_array
from labkit.core.launch import Kernel, timed_stream
from labkit.core.module import compile
from labkit.core.options import whole_number
from labkit.support.paths import KERNELS

METHODS = ("graph", "events", "host")
L2_MULTIPLE = 3  # the rotated inputs cover the L2 cache this many times
MAX_COPIES = 512
MAX_HEAD_START = 0.2  # seconds
MIN_CALLS = 10  # in one sample, so that the events' own cost is spread thin


@dataclass(frozen=True)
class Timing:
    """Seconds for one call."""

    samples: tuple[float, ...]
    device: str
    method: str
    copies: int = 1  # sets of inputs that the calls rotated through
    past_l2: bool = False  # whether those sets were too large to stay in the cache

    @property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def spread(self) -> float:
        """The interquartile range."""
        low, high = np.percentile(self.samples, [25, 75])
        return float(high - low)

    def __repr__(self) -> str:
        unit, name = (1e-3, "ms") if self.median >= 1e-3 else (1e-6, "µs")
        cache = "" if self.past_l2 or self.method == "host" else ", inputs may be in L2"
        return (
            f"{self.median / unit:.2f} {name} (spread {self.spread / unit:.2f}) on {self.device}, "
            f"median of {len(self.samples)} by {self.method}{cache}"
        )


def benchmark(
    function: Callable[..., object],
    args: Sequence[Any] = (),
    *,
    method: str = "graph",
    samples: int = 20,
    warmup: int = 3,
    rotate: bool = True,
) -> Timing:
    """Time `function(*args)`.

    "graph" replays a CUDA graph of the calls, and "events" enqueues them from Python, for work
    that cannot be captured. Both pass device copies of the arrays in `args`, and send labkit's and
    CuPy's launches to their own stream. "host" reads this machine's clock around each call.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple such as (array,), not a {type(args).__name__}")
    samples, warmup = whole_number("samples", samples, least=1), whole_number("warmup", warmup)
    if method == "host":
        times = [_host_seconds(function, args) for _ in range(warmup + samples)]
        return Timing(tuple(times[warmup:]), cpu_name(), method)
    device = gpu.device()
    if not device:
        raise RuntimeError(
            f"method={method!r} times a GPU, but {gpu.why_absent()}. The emulator does not model "
            "time; method='host' times this machine"
        )
    import cupy

    size = sum(value.nbytes for value in args if is_array(value))
    wanted = L2_MULTIPLE * gpu.l2_bytes()
    copies = min(math.ceil(wanted / size), MAX_COPIES) if rotate and size else 1
    inputs = [[_device_copy(value) for value in args] for _ in range(copies)]
    cupy.cuda.runtime.deviceSynchronize()
    times = _gpu_seconds(function, inputs, method, warmup + samples)
    return Timing(tuple(times[warmup:]), device.name, method, copies, copies * size >= wanted)


def cpu_name() -> str:
    models = [
        line for line in Path("/proc/cpuinfo").read_text().split("\n") if "model name" in line
    ]
    return f"CPU ({models[0].partition(':')[2].strip() if models else platform.machine()})"


def _host_seconds(function: Callable[..., object], args: Sequence[Any]) -> float:
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def _device_copy(value: Any) -> Any:
    import cupy

    if not is_array(value):
        return value
    return value.clone() if hasattr(value, "clone") else cupy.array(value)  # torch stays torch


def _gpu_seconds(
    function: Callable[..., object], inputs: list[list[Any]], method: str, samples: int
) -> list[float]:
    import cupy

    calls = len(inputs) * math.ceil(MIN_CALLS / len(inputs))

    def enqueue_calls() -> None:
        for args in itertools.islice(itertools.cycle(inputs), calls):
            function(*args)

    # A blocking stream: work that strays to the default stream is still waited for by the events,
    # and fails a capture instead of leaving an empty graph that looks fast.
    with cupy.cuda.Stream() as stream:
        token = timed_stream.set(stream)
        try:
            enqueue_calls()  # compiling, loading and allocating cannot happen inside a capture
            one_sample = _captured(enqueue_calls, stream) if method == "graph" else enqueue_calls
            # The GPU is held while a sample is enqueued, so that it never waits for Python.
            head_start = min(2 * _host_seconds(one_sample, ()), MAX_HEAD_START)
            events = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(samples)]
            for start, end in events:
                _delay_kernel()(1, 1, (int(head_start * 1e9),), backend="gpu")
                start.record(stream)
                one_sample()
                end.record(stream)
            stream.synchronize()
        finally:
            timed_stream.reset(token)
    return [cupy.cuda.get_elapsed_time(start, end) / 1000 / calls for start, end in events]


@cache
def _delay_kernel() -> Kernel:
    return compile(KERNELS / "benchmarks" / "delay.cu")["delay"]


def _captured(enqueue: Callable[[], None], stream: Any) -> Callable[[], None]:
    try:
        stream.begin_capture()
        try:
            enqueue()
        finally:
            graph = stream.end_capture()
    except RuntimeError as error:
        raise RuntimeError(
            f"the function cannot be captured in a graph ({error}); use method='events'"
        ) from error
    return lambda: graph.launch(stream)
