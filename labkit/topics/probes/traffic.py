"""What the whole card can serve: requests to L2, atomics, and new blocks."""

import math

import numpy as np

from labkit.core.timing import benchmark
from labkit.hardware.targets import WARP
from labkit.recordings.cards import BLOCKS_FOR_EACH_SM
from labkit.topics.probes.stopwatch import Figures, Stopwatch, check

# These are also in the kernels.
_THREADS, _REQUESTS, _ADDITIONS = 1024, 8, 4
_VERBS = {"load": "LOAD", "store": "STORE", "atomic": "ADD"}
_WARPS = _THREADS // WARP


def _sweep(watch: Stopwatch, verb: str, stride: int) -> float:
    """The cycles that an SM takes for a request."""
    blocks = watch.multiprocessors
    threads = min(_THREADS, 4 * _THREADS // stride)  # so that their words fit in L2
    tile_words = blocks * _REQUESTS * threads * stride
    tiles = max(1, round(watch.l2_bytes / 6 / (4 * tile_words)))
    words = watch.resident(np.ones(tiles * tile_words, np.uint32))
    sums = np.zeros(blocks * threads, np.uint32)
    kernel = watch.compile("traffic.cu")[f"sweep<{_VERBS[verb]}>"]
    rounds, args = tiles * math.ceil(64 / tiles), (words, stride, tiles, sums)
    timed = watch.time(kernel, threads, args, rounds, blocks=blocks, emulated_rounds=tiles)
    added = timed.launches * timed.rounds // tiles
    check(f"{verb} traffic", words[::stride], {"load": 1, "store": 2, "atomic": 1 + added}[verb])
    check(f"{verb} traffic", sums, timed.rounds * _REQUESTS)
    return timed.cycles / (_REQUESTS * threads / WARP)


def l2_requests(watch: Stopwatch) -> Figures:
    """With a stride of 1 a request fills one line, and with 32 it takes a word from each of 32."""
    for verb in _VERBS:
        for stride in (1, 2, 8, 32):
            yield "L2 request", verb, stride, _sweep(watch, verb, stride)


def _collide(watch: Stopwatch, space: str, number: str, count: int) -> float:
    dtype = np.float32 if number == "float" else np.int32
    blocks = watch.multiprocessors if space == "global" else 1
    words, seen = np.zeros(count, dtype), np.zeros(blocks * _THREADS, dtype)
    kernel = watch.compile("traffic.cu")[f"collide<{number}, {int(space == 'shared')}>"]
    timed = watch.time(kernel, _THREADS, (words, count, 1, seen), 8, blocks=blocks, launches=1)
    check(f"{space} atomics", words.sum(dtype=np.int64), timed.rounds * _ADDITIONS * seen.size)
    return timed.cycles / (_ADDITIONS * _WARPS)


def atomics(watch: Stopwatch) -> Figures:
    counts = {"global": (1, 8, 32, 4096, 2**16, 2**20), "shared": (1, 4, 32, 1024)}
    for space, number in (
        ("global", "int"),
        ("global", "float"),
        ("shared", "int"),
        ("shared", "float"),
    ):
        for count in counts[space]:
            yield "atomic", f"{space} {number}", count, _collide(watch, space, number, count)


def launches(watch: Stopwatch) -> Figures:
    kernel = watch.compile("traffic.cu")["nearly_empty"]
    for threads in (32, 256, 1024):
        for blocks in (1, BLOCKS_FOR_EACH_SM * watch.multiprocessors if watch.on_gpu else 2):
            last = watch.resident(np.zeros(1, np.uint32))
            watch.launch(kernel, blocks, threads, (last,))
            check("a launch", last, blocks)
            seconds = math.nan
            if watch.on_gpu:
                seconds = benchmark(kernel, (blocks, threads, (last,))).median
            yield "launch", f"blocks of {threads} threads", blocks, 1e6 * seconds
