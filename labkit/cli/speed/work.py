"""A piece of work to time, with the result that it must give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labkit.core.timing import Timing, benchmark
from labkit.core.variables import MACHINE

SAMPLES = 3


@dataclass(frozen=True)
class Work:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    inputs: tuple[np.ndarray, ...]
    expected: np.ndarray
    tolerance: np.ndarray | float = 0.0
    initial: float = np.nan  # what the output holds at first
    launches: int = 1  # in a row, on the same arrays

    def do(self, launch: Callable[..., object], arrays: Sequence[np.ndarray]) -> None:
        MACHINE.repeats.forget()  # or the emulator would skip all but the first few samples
        for _ in range(self.launches):
            launch(*arrays)

    def time(self, launch: Callable[..., object], samples: int, warmup: int = 0) -> Timing:
        """Time `launch(*inputs, out)`, and check what it wrote each time."""
        outputs = [np.full_like(self.expected, self.initial) for _ in range(warmup + samples)]
        fresh = iter([(*map(np.copy, self.inputs), out) for out in outputs])
        timing = benchmark(
            lambda: self.do(launch, next(fresh)), method="host", samples=samples, warmup=warmup
        )
        if not all((np.abs(out - self.expected) <= self.tolerance).all() for out in outputs):
            raise RuntimeError("a timed launch gave a wrong result")
        return timing


def whole_numbers(*shape: int) -> np.ndarray:
    """Small enough that these kernels' sums are exact in float32, in any order."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)
