"""`labkit bench emulator`: the emulator, with its checks on, beside the peers that can run it."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from labkit.cli.speed import attention, numba_work
from labkit.cli.speed.work import Work, whole_numbers
from labkit.core.launch import Kernel
from labkit.core.module import compile, load_ptx
from labkit.core.numba_kernels import from_numba
from labkit.core.timing import Timing, cpu_name
from labkit.support.paths import KERNELS
from labkit.topics import qk

SAMPLES = 3
RING_BLOCKS, RING_TILES, RING_CONSUMERS = 16, 64, 96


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


ATTENTION = f"Triton's attention, {attention.QUERIES} x {attention.KEYS}"
WORK: dict[str, Callable[[], Timing]] = {
    **{name: partial(_numba, *each) for name, each in numba_work.WITH_A_PEER.items()},
    ATTENTION: _attention,
    "QK by tcgen05, 512 x 512 x 128": partial(_scores, "sm_100a"),
    "QK by wgmma, 512 x 512 x 128": partial(_scores, "sm_90a"),
    f"a ring of mbarriers, {RING_BLOCKS} blocks": _ring,
    **{name: partial(_numba, *each) for name, each in numba_work.TOO_LARGE_FOR_THE_PEER.items()},
}


def _peers() -> Iterator[tuple[str, tuple[str, list[float]]]]:
    """Each replaces its own compiler, and so needs a process of its own."""

    def samples(module: str, switch: str) -> Any:
        command = [sys.executable, "-m", f"{__package__}.{module}"]
        return json.loads(subprocess.check_output(command, env=os.environ | {switch: "1"}))

    for name, times in samples("numba_work", "NUMBA_ENABLE_CUDASIM").items():
        yield name, ("numba's simulator", times)
    if find_spec("triton") and find_spec("torch"):
        yield ATTENTION, ("Triton's interpreter", samples("triton_work", "TRITON_INTERPRET"))
    else:
        print("Triton's interpreter is left out, because it needs triton and torch.")


def _seconds(timing: Timing) -> str:
    return f"{timing.median:7.3f} s ({timing.spread:.3f})"


def report() -> int:
    print(f"Medians of {SAMPLES} and their spreads, on {cpu_name()} with {os.cpu_count()} cores.")
    print(
        "Compiling is not timed. The peers go first, and all of it takes a few minutes.", flush=True
    )
    peers = dict(_peers())
    for name, measure in WORK.items():
        ours = measure()
        line = f"{name:<33}{_seconds(ours)}"
        if name in peers:
            peer, times = peers[name]
            theirs = Timing(tuple(times), ours.device, ours.method)
            line += f"   {peer:<21}{_seconds(theirs)}   speed-up {theirs.median / ours.median:.3g}"
        print(line, flush=True)
    return 0
