"""The numba kernels of `labkit bench emulator`. Run as a program, it times numba's simulator."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda, float32

from labkit.core.timing import Timing, benchmark

TILE = 16


@cuda.jit
def vector_add(a: Any, b: Any, out: Any) -> None:
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


@cuda.jit
def tiled_matmul(a: Any, b: Any, out: Any) -> None:
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    out[row, column] = total


@dataclass(frozen=True)
class Workload:
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shape: tuple[int, ...]
    expected: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def time(self, launch: Callable[..., object], samples: int, warmup: int) -> Timing:
        """Time `launch(a, b, out)`, and make sure that it computed the right thing."""
        a, b = np.random.default_rng(0).random((2, *self.shape), np.float32)
        out = np.full(self.shape, np.nan, np.float32)
        timing = benchmark(launch, (a, b, out), method="host", samples=samples, warmup=warmup)
        np.testing.assert_allclose(out, self.expected(a, b), rtol=1e-5)
        return timing


def vector_workload(blocks: int) -> Workload:
    return Workload(vector_add, (blocks,), (256,), (256 * blocks,), np.add)


WORKLOADS = {
    "tiled matmul, 64x64x64": Workload(tiled_matmul, (4, 4), (TILE, TILE), (64, 64), np.matmul),
    "vector add of 65,536": vector_workload(256),
}

if __name__ == "__main__":
    timings = {
        name: work.time(work.function[work.grid, work.block], samples=3, warmup=0).samples
        for name, work in WORKLOADS.items()
    }
    print(json.dumps(timings))
