"""How a launch is described, so that a GPU and the profiler get the same one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import labkit

HERE = Path(__file__).parent
M = 2**20


@dataclass(frozen=True)
class Random:
    """An array of numbers below `limit`, which is made only when it is needed."""

    count: int
    dtype: object = np.float32
    limit: float = 1

    def make(self):
        generator = np.random.default_rng(self.count)
        if np.issubdtype(self.dtype, np.integer):
            return generator.integers(self.limit, size=self.count, dtype=self.dtype)
        # Floats never decide an address here, so repeating them changes nothing but the wait.
        values = self.limit * generator.random(min(self.count, 2**16 + 1))
        return np.resize(values.astype(self.dtype), self.count)


@dataclass(frozen=True)
class Launch:
    job: str  # launches of one job compute the same thing
    name: str
    kernel: Callable  # compiles it
    grid: object
    block: object
    args: tuple
    shared_mem: int = 0
    author: str = "labkit"
    arrange: Callable = lambda *args: args  # makes the kernel's arguments from the arrays

    def arrays(self):
        return [each.make() if isinstance(each, Random) else each for each in self.args]


@functools.cache
def _module(path):
    return labkit.compile(path, "sm_90a")


def launches_of(path, **common):
    def launch(job, kernel, grid, block, *args, note="", **options):
        name = f"{job}: {kernel} {note}".strip()
        return Launch(
            job, name, lambda: _module(path)[kernel], grid, block, args, **common | options
        )

    return launch


def ints(count, limit):
    return Random(count, np.int32, limit)
