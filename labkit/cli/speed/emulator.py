"""`labkit bench emulator`: the emulator, with its checks on, beside the peers that can run it."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from labkit.cli.speed import attention, memory, numba_work, peers
from labkit.cli.speed.work import SAMPLES, Work, whole_numbers
from labkit.core.launch import Kernel
from labkit.core.module import compile, load_ptx
from labkit.core.numba_kernels import from_numba
from labkit.core.timing import Timing, benchmark, cpu_name
from labkit.foreign.build.tools import has_host_compiler
from labkit.support.paths import KERNELS
from labkit.topics import qk

RING_BLOCKS, RING_TILES, RING_CONSUMERS = 16, 64, 96
PROGRAM = KERNELS / "benchmarks" / "small_launches.cu"
_COMMAND = [sys.executable, "-c", "import sys, _labkit_command; sys.exit(_labkit_command.main())"]


def checked(kernel: Kernel, work: Work, *more: Any, shared_mem: int = 0) -> Callable[..., None]:
    def launch(*args: Any) -> None:
        run = kernel(work.grid, work.block, (*args, *more), shared_mem, check=True, timeout=3600)
        if run.findings:
            raise RuntimeError(f"a timed launch had findings: {run}")

    return launch


def _numba(make: numba_work.Maker, size: int) -> Timing:
    function, work = make(size)
    return work.time(checked(from_numba(function), work), SAMPLES, warmup=1)


def _scores(arch: str) -> Timing:
    q, k = whole_numbers(2, 512, 128)

    def launch(q: np.ndarray, k: np.ndarray, out: np.ndarray) -> None:
        out[:] = qk.scores(q, k, scale=1, arch=arch, check=True).values

    return Work((), (), (q, k), q @ k.T).time(launch, SAMPLES, warmup=1)


def _attention() -> Timing:
    kernel, work = load_ptx(attention.PTX)["attention"], attention.work()
    launch = checked(kernel, work, None, None, shared_mem=attention.SHARED_BYTES)
    return work.time(launch, SAMPLES, warmup=1)


def _ring() -> Timing:
    kernel = compile(KERNELS / "benchmarks" / "pipeline.cu", "sm_90a")["pipeline"]
    tiles = whole_numbers(RING_BLOCKS, RING_TILES, RING_CONSUMERS)
    work = Work((RING_BLOCKS,), (128,), (tiles,), tiles.sum(axis=1))
    return work.time(checked(kernel, work, RING_TILES), SAMPLES, warmup=1)


def _exec(launches: int, length: int) -> float:
    """The seconds of its launches alone, by the program's own clock."""
    options = [
        "--backend=emulator",
        "--arch=sm_90a",
        str(PROGRAM),
        "--",
        str(launches),
        str(length),
    ]
    return float(subprocess.check_output([*_COMMAND, "exec", *options]))


def _launches_of_a_program() -> Timing:
    return Timing(tuple(_exec(2000, 32) for _ in range(SAMPLES)), cpu_name(), "host")


def _whole_command(threads: int) -> Timing:
    return benchmark(_exec, (1, threads), method="host", samples=SAMPLES, warmup=1)


WORK: dict[str, Callable[[], Timing]] = {
    **{name: partial(_numba, *each) for name, each in numba_work.SIMULATED.items()},
    attention.NAME: _attention,
    "QK by tcgen05, 512 x 512 x 128": partial(_scores, "sm_100a"),
    "QK by wgmma, 512 x 512 x 128": partial(_scores, "sm_90a"),
    f"a ring of mbarriers, {RING_BLOCKS} blocks": _ring,
    **{name: partial(_numba, *each) for name, each in numba_work.TOO_LARGE_TO_SIMULATE.items()},
}
PROGRAMS: dict[str, Callable[[], Timing]] = {
    "2,000 small launches in C++": _launches_of_a_program,
    "all of labkit exec, 4,096 threads": partial(_whole_command, 4096),
    "all of labkit exec, 65,536 threads": partial(_whole_command, 65_536),
}
GROWING: dict[str, tuple[numba_work.Maker, int]] = {
    "vector add": (numba_work.add, 10**6),
    "histogram": (numba_work.histogram, 200_000),
    "reduction": (numba_work.reduction, 10**6),
    "one thread's rounds": (numba_work.serial, 10_000),
    "small launches": (numba_work.small_launches, 200),
    "repeats": (numba_work.repeats, 30),
}


def _seconds(timing: Timing) -> str:
    return f"{timing.median:7.3f} s ({timing.spread:.3f})"


def _memory(make: numba_work.Maker, size: int) -> str:
    function, work = make(size)
    arrays = [*work.inputs, np.full_like(work.expected, work.initial)]
    peak = memory.peak_of(partial(work.do, checked(from_numba(function), work), arrays))
    return (
        f"{size:>12,}: {peak / 2**20:5.0f} MiB beside {sum(a.nbytes for a in arrays) / 2**20:3.0f}"
    )


def report() -> int:
    print(f"Medians of {SAMPLES} and their spreads, on {cpu_name()} with {os.cpu_count()} cores.")
    print(
        "Compiling is not timed. The peers go first, and all of it takes a few minutes.", flush=True
    )
    of_peers = defaultdict(list)
    for name, peer, samples in peers.times():
        of_peers[name].append((peer, Timing(tuple(samples), cpu_name(), "host")))
    if not has_host_compiler():
        print("ThreadSanitizer and the C++ programs are left out, because they need g++.")
    for name, measure in (WORK | PROGRAMS if has_host_compiler() else WORK).items():
        ours = measure()
        start = f"{name:<36}{_seconds(ours)}"
        lines = [
            f"   {peer:<26}{_seconds(theirs)}   speed-up {theirs.median / ours.median:.3g}"
            for peer, theirs in of_peers[name]
        ]
        print(start + f"\n{' ' * len(start)}".join(lines), flush=True)
    print(
        "\nThe emulator's peak memory beside that of the arrays, at a size and at ten times that:"
    )
    for name, (make, size) in GROWING.items():
        print(f"{name:<20}{_memory(make, size)}{_memory(make, 10 * size)}", flush=True)
    return 0
