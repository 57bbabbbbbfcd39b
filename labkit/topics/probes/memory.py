"""Latency and bandwidth at each level of memory, and what a stride costs."""

from typing import Any

import numpy as np

from labkit.core.module import Module
from labkit.core.tensor_maps import tensor_map
from labkit.hardware.targets import WARP
from labkit.results.run import LineCounters
from labkit.topics.probes.sass import Sass
from labkit.topics.probes.stopwatch import Figures, Stopwatch, Timed, check, longest

KIB = 2**10
STRIDES = (1, 2, 4, 8, 16, 32, 33)  # in words of 4 bytes
# These are also in the kernels.
_HOPS, _LINE_BYTES = 16, 128
_THREADS, _GLOBAL_LOADS, _SHARED_LOADS, _SHARED_BYTES = 1024, 4, 16, 32 * KIB
_TILE_ELEMENTS = _THREADS * _GLOBAL_LOADS
_ROW_WORDS, _MOST_STAGES, _RING_BYTES = 32, 32, 96 * KIB
_READERS = (
    *("read_global<uint4, true>", "read_global<uint4, false>", "read_global<unsigned, false>"),
    *("read_shared<uint4>", "read_shared<unsigned>"),
)


def naive_sass(arch: str) -> Sass:
    return Sass.of(Stopwatch(arch).compile("latency.cu")["naive"].sass).timed()


def naive(watch: Stopwatch) -> Figures:
    lap, word, copy = (
        np.zeros((1, 1, 4), np.int64),
        np.full(1, 7, np.uint32),
        np.zeros(1, np.uint32),
    )
    run = watch.launch(watch.compile("latency.cu")["naive"], 1, 1, (lap, word, copy))
    check("one load", copy, word)
    yield "latency", "naive", word.nbytes, longest(lap, run)[0]


def _tour(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A random order of all the places that starts at 0, and the place that follows each."""
    order = np.insert(1 + np.random.default_rng(0).permutation(count - 1), 0, 0).astype(np.uint32)
    following = np.empty_like(order)
    following[order] = np.roll(order, -1)
    return order, following


def _chased(watch: Stopwatch, kernel: Any, order: np.ndarray, *args: Any, **launch: int) -> float:
    """The warm-up goes once round the whole tour."""
    last, rounds = np.zeros(1, np.uint32), len(order) // _HOPS
    # One more round than a power of two, so that a chase does not end where it began.
    timed = watch.time(kernel, 1, (*args, last), 2049, warm_rounds=rounds, launches=1, **launch)
    check(kernel.name, last, order[timed.rounds * _HOPS % len(order)])
    return timed.cycles / _HOPS


def _footprints(l2_bytes: int) -> list[int]:
    sizes = (16 * KIB * half_steps << doublings for doublings in range(20) for half_steps in (2, 3))
    return [16 * KIB, *(size for size in sizes if size <= 4 * l2_bytes)]


def global_latency(watch: Stopwatch) -> Figures:
    module = watch.compile("latency.cu")
    for size in _footprints(watch.l2_bytes):
        order, following = _tour(size // _LINE_BYTES)
        lines, count = watch.resident(np.zeros(size, np.uint8)), len(order)
        watch.launch(module["link"], -(-count // 256), 256, (lines, following, count))
        for series, name in ("pointer", "chase"), ("index", "chase_by_index"):
            yield (
                "latency",
                f"global, by {series}",
                size,
                _chased(watch, module[name], order, lines),
            )


def _shared_latency(watch: Stopwatch, name: str, blocks: int) -> float:
    order, following = _tour(KIB // 4)
    kernel, size = watch.compile("latency.cu")[name], _size_for(watch, blocks, KIB)
    return _chased(watch, kernel, order, following, len(order), blocks=blocks, shared_mem=size)


def _size_for(watch: Stopwatch, blocks: int, needed: int) -> int:
    """Two blocks take all the shared memory that they can, so that they cannot share an SM."""
    return needed if blocks == 1 else watch.target.max_shared_bytes


def _words(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1)


def _bandwidth_module(watch: Stopwatch) -> Module:
    return watch.compile("bandwidth.cu", kernels=_READERS)


def _read_shared(watch: Stopwatch, name: str, width: int, stride: int, blocks: int = 1) -> Timed:
    """A thread's load is `width` words."""
    words, sums = _words(_SHARED_BYTES // 4), np.zeros(_THREADS, np.uint32)
    kernel, size = _bandwidth_module(watch)[name], _size_for(watch, blocks, _SHARED_BYTES)
    timed = watch.time(kernel, _THREADS, (words, stride, sums), 256, blocks=blocks, shared_mem=size)
    elements = words.reshape(-1, width).sum(axis=1, dtype=np.uint32)
    own = elements[np.arange(_THREADS) * stride % len(elements)]
    check(name, sums, own * np.uint32(timed.rounds * _SHARED_LOADS))
    return timed


def _read_global(
    watch: Stopwatch, name: str, width: int, stride: int = 1, blocks: int = 1, tiles: int = 1
) -> Timed:
    shape = blocks, tiles * _GLOBAL_LOADS, _THREADS, stride, width
    words, sums = _words(int(np.prod(shape))), np.zeros(shape[:3:2], np.uint32)
    kernel, args = _bandwidth_module(watch)[name], (watch.resident(words), stride, tiles, sums)
    rounds = tiles * -(-1024 // tiles)
    timed = watch.time(kernel, _THREADS, args, rounds, blocks=blocks, emulated_rounds=tiles)
    once = words.reshape(shape)[:, :, :, 0].sum(axis=1, dtype=np.uint32).sum(-1, dtype=np.uint32)
    check(name, sums, once * np.uint32(timed.rounds // tiles))
    return timed


def shared_memory(watch: Stopwatch) -> Figures:
    yield "latency", "shared", KIB, _shared_latency(watch, "chase_shared", 1)
    cycles = _read_shared(watch, "read_shared<uint4>", 4, 1).cycles
    yield "bandwidth", "shared", 1, 16 * _THREADS * _SHARED_LOADS / cycles


def neighbours_memory(watch: Stopwatch) -> Figures:
    watch.require(watch.target.max_cluster > 1, "clusters")
    yield "latency", "a neighbour's shared", KIB, _shared_latency(watch, "chase_neighbour", 2)
    cycles = _read_shared(watch, "read_neighbour", 4, 1, blocks=2).cycles
    yield "bandwidth", "a neighbour's shared", 1, 16 * _THREADS * _SHARED_LOADS / cycles


def global_bandwidth(watch: Stopwatch) -> Figures:
    sms, tile_bytes = watch.multiprocessors, 16 * _TILE_ELEMENTS
    cycles = _read_global(watch, "read_global<uint4, true>", 4).cycles
    yield "bandwidth", "L1", 1, tile_bytes / cycles
    for level, blocks, l2s in ("L2", 1, 1 / 3), ("L2", sms, 1 / 3), ("DRAM", sms, 10):
        tiles = max(1, round(l2s * watch.l2_bytes / (sms * tile_bytes)))
        timed = _read_global(watch, "read_global<uint4, false>", 4, blocks=blocks, tiles=tiles)
        yield "bandwidth", level, blocks, tile_bytes / timed.cycles
    yield "clock", "while reading DRAM", sms, timed.gigahertz


def _strided(watch: Stopwatch, space: str, stride: int) -> tuple[Timed, int]:
    """With the requests in a round."""
    if space == "shared":
        timed, loads = _read_shared(watch, "read_shared<unsigned>", 1, stride), _SHARED_LOADS
    else:
        timed, loads = _read_global(watch, "read_global<unsigned, false>", 1, stride), _GLOBAL_LOADS
    return timed, loads * _THREADS // WARP


def strides(watch: Stopwatch) -> Figures:
    for space in ("shared", "global"):
        for stride in STRIDES:
            timed, requests = _strided(watch, space, stride)
            yield "stride", space, stride, timed.cycles / requests


def counted(space: str, stride: int) -> float:
    """The emulator's count for a request of the timed kernel: passes over the banks, or sectors."""
    counters = _strided(Stopwatch("sm_90a", "emulator"), space, stride)[0].run.counters
    lines: list[LineCounters] = list((counters or {}).values())
    if space == "shared":
        loads = max(lines, key=lambda line: line.shared_requests)
        return 1 + loads.bank_conflicts / loads.shared_requests
    loads = max(lines, key=lambda line: line.global_requests)
    return loads.sectors / loads.global_requests


def _tma_cycles(watch: Stopwatch, rows: int, stages: int) -> float:
    tiles = 37  # more than the stages, and few enough to stay in L2
    words = _words(tiles * rows * _ROW_WORDS).reshape(-1, _ROW_WORDS)
    kept, kernel = np.zeros((stages, 4), np.uint32), watch.compile("tma.cu")["load_tiles"]
    args = tensor_map(watch.resident(words), (rows, _ROW_WORDS)), rows, tiles, stages, kept
    ring = {"shared_mem": stages * rows * _ROW_WORDS * 4, "emulated_rounds": stages}
    timed = watch.time(kernel, 1, args, 256 * stages, **ring)
    last = np.arange(timed.rounds - stages, timed.rounds) % tiles
    check("the TMA", kept, words.reshape(tiles, -1)[last, -4:])
    return timed.cycles


def tma(watch: Stopwatch) -> Figures:
    watch.require(watch.target.capability >= 90, "TMA")
    for rows in (8, 16, 32, 64, 128, 256):
        size = rows * _ROW_WORDS * 4
        yield "TMA latency", "load from L2", size, _tma_cycles(watch, rows, 1)
        stages = min(_MOST_STAGES, _RING_BYTES // size)
        yield "TMA rate", "load from L2", size, size / _tma_cycles(watch, rows, stages)
