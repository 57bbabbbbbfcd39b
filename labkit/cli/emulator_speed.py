"""`labkit bench emulator`: the emulator, with its checks on, beside numba's CUDA simulator."""

import json
import os
import subprocess
import sys
import tracemalloc
from collections.abc import Callable

import numpy as np

from labkit.cli import speed_kernels
from labkit.cli.speed_kernels import Workload
from labkit.core.module import compile
from labkit.core.numba_kernels import from_numba
from labkit.core.timing import Timing, benchmark, cpu_name
from labkit.support.paths import KERNELS

PIPELINE_TILES, PIPELINE_CONSUMERS = 64, 96


def _emulated(work: Workload) -> Callable[..., object]:
    kernel = from_numba(work.function)
    return lambda *args: kernel(work.grid, work.block, args, check=True)


def _ms(timing: Timing) -> str:
    return f"{timing.median * 1000:9.1f} ms (spread {timing.spread * 1000:.1f})"


def _beside_the_simulator() -> None:
    # The simulator replaces numba's compiler, so it needs a process of its own.
    output = subprocess.check_output(
        [sys.executable, "-m", speed_kernels.__name__],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
    )
    for name, samples in json.loads(output).items():
        work = speed_kernels.WORKLOADS[name]
        ours = work.time(_emulated(work), samples=20, warmup=3)
        theirs = Timing(tuple(samples), ours.device, ours.method)
        print(f"\n{name}\n  emulator  {_ms(ours)}\n  simulator {_ms(theirs)}")
        print(f"  ratio     {theirs.median / ours.median:9.0f} times")


def _pipeline(blocks: int) -> Timing:
    kernel = compile(KERNELS / "benchmarks" / "pipeline.cu", "sm_90a")["pipeline"]
    shape = (blocks, PIPELINE_TILES, PIPELINE_CONSUMERS)
    tiles = np.random.default_rng(0).integers(100, size=shape).astype(np.float32)
    sums = np.zeros((blocks, PIPELINE_CONSUMERS), np.float32)
    timing = benchmark(
        lambda: kernel(blocks, 128, (tiles, sums, PIPELINE_TILES), check=True),
        method="host",
        samples=5,
        warmup=1,
    )
    np.testing.assert_array_equal(sums, tiles.sum(axis=1))
    return timing


def _peak_bytes(launch: Callable[..., object], shape: tuple[int, ...]) -> int:
    """Beyond the arguments."""
    args = np.zeros((3, *shape), np.float32)
    tracemalloc.start()
    launch(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report() -> int:
    print(f"Medians on {cpu_name()}, {os.cpu_count()} cores. Compiling is not timed.")
    _beside_the_simulator()
    print(f"\nproducer and consumer warps spinning on mbarriers, {PIPELINE_TILES} tiles a block")
    for blocks in (1, 16):
        print(f"  {blocks:6} blocks {_ms(_pipeline(blocks))}")
    print("\nvector add as the grid grows")
    for blocks in (256, 1024, 4096, 16384):
        work = speed_kernels.vector_workload(blocks)
        launch = _emulated(work)
        timing = work.time(launch, samples=5, warmup=1)
        print(
            f"  {blocks:6} blocks {_ms(timing)}, {timing.median / blocks * 1e6:.0f} µs a block, "
            f"peak memory {_peak_bytes(launch, work.shape) / 2**20:.1f} MiB"
        )
    return 0
