"""Launching a probe, and reading its clocks. The emulator runs and checks it, but gives no time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit import gpu
from labkit.core.launch import Kernel, default_arch, gpu_for
from labkit.core.module import Module, compile
from labkit.core.options import default_backend
from labkit.hardware.targets import WARP, Target
from labkit.results import Run
from labkit.support.paths import KERNELS
from labkit.views.picture import BadInput

SOURCES = KERNELS / "probes"
_EMULATED_SMS, _EMULATED_L2 = 2, 2**16
_GPU_SECONDS = 20  # for one launch

# A table's name, a series in it, a point along that, and its value: NaN on the emulator.
Figures = Iterator[tuple[str, str, int, float]]


class Refused(BadInput):
    """This cannot be timed, or not on this card."""


@dataclass(frozen=True)
class Timed:
    cycles: float  # of one round, on the SM that took longest
    gigahertz: float
    rounds: int  # of one launch, the warm-up's too
    launches: int
    run: Run


@dataclass
class Stopwatch:
    """Where probes run: on the GPU if it can run `arch`, and otherwise on the emulator."""

    arch: str = field(default_factory=default_arch)
    backend: str = field(default_factory=default_backend)
    runs: list[Run] = field(default_factory=list, repr=False)

    @property
    def on_gpu(self) -> bool:
        return gpu_for(self.arch, self.backend) is not None

    @property
    def target(self) -> Target:
        return Target.parse(self.arch)

    @property
    def multiprocessors(self) -> int:
        return gpu.multiprocessors() if self.on_gpu else _EMULATED_SMS

    @property
    def l2_bytes(self) -> int:
        return gpu.l2_bytes() if self.on_gpu else _EMULATED_L2

    def resident(self, array: np.ndarray) -> Any:
        """The array where the probes run, so that it stays in its place from launch to launch."""
        if not self.on_gpu:
            return array
        import cupy

        return cupy.asarray(array)

    def require(self, is_there: bool, what: str) -> None:
        if not is_there:
            raise Refused(f"{self.arch} has no {what}")

    def compile(
        self, file: str, macros: Mapping[str, object] | None = None, kernels: Sequence[str] = ()
    ) -> Module:
        lines = [f"#define {name} {text}" for name, text in (macros or {}).items()]
        source = "\n".join([*lines, f'#include "probes/{file}"'])
        return compile(source, self.arch, instantiate=kernels)

    def launch(self, kernel: Kernel, *arguments: Any) -> Run:
        timeout = _GPU_SECONDS if self.on_gpu else None
        self.runs.append(kernel(*arguments, backend=self.backend, timeout=timeout))
        return self.runs[-1]

    def time(
        self,
        kernel: Kernel,
        threads: int,
        args: Sequence[Any],
        rounds: int,
        *,
        warm_rounds: int | None = None,
        blocks: int = 1,
        shared_mem: int = 0,
        emulated_rounds: int = 1,
        launches: int = 3,  # of which the median is taken
    ) -> Timed:
        """For a kernel that starts with the arguments of `time_rounds` in stopwatch.cuh."""
        warm_rounds = rounds if warm_rounds is None else warm_rounds
        if not self.on_gpu:
            warm_rounds = rounds = emulated_rounds
        laps = np.zeros((blocks, math.ceil(threads / WARP), 4), np.int64)
        samples = []
        for _ in range(launches if self.on_gpu else 1):
            all_args = laps, warm_rounds, rounds, *args
            run = self.launch(kernel, blocks, threads, all_args, shared_mem)
            samples.append(longest(laps, run))
        cycles, nanoseconds = sorted(samples)[len(samples) // 2]
        gigahertz = cycles / max(nanoseconds, 1)
        return Timed(cycles / rounds, gigahertz, warm_rounds + rounds, len(samples), run)


def longest(laps: np.ndarray, run: Run) -> tuple[float, float]:
    """Cycles and nanoseconds from a block's first start to its last end, in the slowest block."""
    if run.device.emulated:
        return math.nan, math.nan
    spans = laps[..., 1::2].max(axis=1) - laps[..., ::2].min(axis=1)
    cycles, nanoseconds = spans[spans[:, 0].argmax()].tolist()
    return cycles, nanoseconds


def check(what: str, got: Any, expected: Any) -> None:
    if not (got == expected).all():
        raise RuntimeError(f"the probe of {what} gave a wrong result, so its time means nothing")
