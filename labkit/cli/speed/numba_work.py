"""The numba kernels of `labkit bench emulator`. Run as a program, it times numba's simulator."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda, float32, int32

from labkit.cli.speed.work import SAMPLES, Work, whole_numbers

TILE, THREADS, BINS = 16, 256, 256
REPEATED_SIZE = 2**18


@cuda.jit
def vector_add(a: Any, b: Any, out: Any) -> None:
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


@cuda.jit
def count_values(values: Any, out: Any) -> None:
    i = cuda.grid(1)
    if i < values.size:
        cuda.atomic.add(out, values[i], 1)


@cuda.jit
def count_up(out: Any) -> None:
    out[cuda.threadIdx.x] += 1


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


@cuda.jit
def running_sum(values: Any, sums: Any, out: Any) -> None:
    total = int32(0)
    for i in range(values.size):
        total += values[i]
        sums[i] = total
    out[0] = total


@cuda.jit
def last_block_sum(values: Any, partial: Any, done: Any, out: Any) -> None:
    """Each block sums its part. The last to finish sums the parts."""
    sums = cuda.shared.array(THREADS, float32)
    is_last = cuda.shared.array(1, int32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    sums[t] = values[i] if i < values.size else float32(0)
    for finishing in range(2):
        half = THREADS // 2
        while half:
            cuda.syncthreads()
            if t < half:
                sums[t] += sums[t + half]
            half //= 2
        if t == 0 and finishing:
            out[0] = sums[0]
        elif t == 0:
            partial[cuda.blockIdx.x] = sums[0]
            cuda.threadfence()
            is_last[0] = cuda.atomic.add(done, 0, 1) == partial.size - 1
        cuda.syncthreads()
        if finishing or not is_last[0]:
            return
        cuda.threadfence()
        total = float32(0)
        for block in range(t, partial.size, THREADS):
            total += partial[block]
        sums[t] = total


def add(size: int) -> tuple[Any, Work]:
    a, b = whole_numbers(2, size)
    return vector_add, Work((-(-size // THREADS),), (THREADS,), (a, b), a + b)


def histogram(size: int) -> tuple[Any, Work]:
    values = np.random.default_rng(0).integers(BINS, size=size, dtype=np.int32)
    counts = np.bincount(values, minlength=BINS).astype(np.int32)
    return count_values, Work((-(-size // THREADS),), (THREADS,), (values,), counts, initial=0)


def small_launches(count: int) -> tuple[Any, Work]:
    return count_up, Work((1,), (32,), (), np.full(32, count, np.int32), initial=0, launches=count)


def repeats(count: int) -> tuple[Any, Work]:
    kernel, work = add(REPEATED_SIZE)
    return kernel, replace(work, launches=count)


def matmul(size: int) -> tuple[Any, Work]:
    a, b = whole_numbers(2, size, size)
    return tiled_matmul, Work((size // TILE,) * 2, (TILE, TILE), (a, b), a @ b)


def serial(rounds: int) -> tuple[Any, Work]:
    values = whole_numbers(rounds).astype(np.int32)
    total = values.sum(keepdims=True).astype(np.float32)
    return running_sum, Work((1,), (1,), (values, np.zeros_like(values)), total)


def reduction(size: int) -> tuple[Any, Work]:
    values, blocks = whole_numbers(size), -(-size // THREADS)
    inputs = values, np.zeros(blocks, np.float32), np.zeros(1, np.int32)
    return last_block_sum, Work((blocks,), (THREADS,), inputs, values.sum(keepdims=True))


Maker = Callable[[int], tuple[Any, Work]]
SERIAL, MATMUL = "one thread, 100,000 rounds", "tiled matmul, 512 cubed"
ADD, HISTOGRAM = "vector add of 10,000,000", "histogram of 2,000,000"
REPEATS = f"300 repeats of an add of {REPEATED_SIZE:,}"
# At sizes that the simulator finishes in seconds.
SIMULATED: dict[str, tuple[Maker, int]] = {
    "tiled matmul, 64 cubed": (matmul, 64),
    "vector add of 65,536": (add, 65_536),
    "reduction of 4,096": (reduction, 4096),
    "histogram of 4,096": (histogram, 4096),
    SERIAL: (serial, 100_000),
    "200 small launches from Python": (small_launches, 200),
}
TOO_LARGE_TO_SIMULATE: dict[str, tuple[Maker, int]] = {
    "2,000 small launches from Python": (small_launches, 2000),
    MATMUL: (matmul, 512),
    ADD: (add, 10**7),
    HISTOGRAM: (histogram, 2 * 10**6),
    REPEATS: (repeats, 300),
    "reduction of 1,000,000": (reduction, 10**6),
    "reduction of 10,000,000": (reduction, 10**7),
}

if __name__ == "__main__":
    works = {name: make(size) for name, (make, size) in SIMULATED.items()}
    timings = {
        name: work.time(kernel[work.grid, work.block], SAMPLES).samples
        for name, (kernel, work) in works.items()
    }
    print(json.dumps(timings))
