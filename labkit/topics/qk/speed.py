"""`labkit bench qk`: the pipeline beside cuBLAS, and each step on the way to it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labkit.core.timing import benchmark
from labkit.hardware.numbers import BF16
from labkit.recordings.formats import Format, Measurements
from labkit.topics import measuring
from labkit.topics.measuring import Report, checked_time, speed_up, with_spread
from labkit.topics.qk.batched import STEPS, batched_scores
from labkit.topics.qk.gates import ERROR_PER_STEP, K_STEP

RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
Shape = tuple[int, int, int, int]  # batch, queries, keys, head
SHAPES = ((64, 128, 4096, 64), (64, 128, 4096, 128), (32, 2048, 2048, 128), (2048, 1, 4096, 64))
STEPS_SHAPE, STEPS_TILES = SHAPES[2], 4  # so that the ring goes round
TILE_COUNTS = (1, 2, 4, 8, 16, 32)
TENSOR_PEAK = 989e12  # the H100 SXM's nominal dense bf16 FLOP/s; nothing here comes near it

_REFERENCE = """
    const size_t row = i / keys, key = row / queries * keys + i % keys;
    double sum = 0, size = 0;
    for (int c = 0; c < head; ++c) {
      const double product = double(__uint_as_float(q[row * head + c] << 16)) *
                             __uint_as_float(k[key * head + c] << 16);
      sum += product, size += fabs(product);
    }
    right = fabs(s - scale * sum) <= tolerance * scale * size;
"""


def bytes_and_flops(shape: Sequence[int]) -> tuple[int, int]:
    """The least that must move: each operand read once, and each score written once."""
    batch, queries, keys, head = shape
    scores = batch * queries * keys
    return 2 * batch * (queries + keys) * head + 4 * scores, 2 * scores * head


def _operands(shape: Shape) -> list[Any]:
    import cupy

    batch, queries, keys, head = shape
    # A prime number of random values, repeated, so that no two rows are alike.
    pool = np.random.default_rng(0).standard_normal(16_777_259, np.float32).astype(BF16.dtype)
    bits = cupy.asarray(pool.view(np.uint16))
    return [
        cupy.resize(source, (batch, rows, head)).view(BF16.dtype)
        for source, rows in ((bits[::-1], queries), (bits, keys))
    ]


def _checked_time(compute: Callable[..., Any], operands: list[Any], scale: float) -> Measurements:
    """Every element is compared with float64, within the element gate's bound."""
    import cupy

    (_, queries, head), keys = operands[0].shape, operands[1].shape[1]
    compute(*operands).fill(np.nan)  # the next call gets this memory
    is_right = cupy.ElementwiseKernel(
        "float32 s, raw uint16 q, raw uint16 k, int64 queries, int64 keys, int32 head, "
        "float64 scale, float64 tolerance",
        "bool right",
        _REFERENCE,
    )
    bits = (each.view(np.uint16) for each in operands)
    tolerance = head // K_STEP * ERROR_PER_STEP
    verdicts = is_right(compute(*operands), *bits, queries, keys, head, scale, tolerance)
    what = f"the kernel for {operands[0].shape} by {keys} keys"
    return checked_time(what, verdicts.all(), partial(benchmark, compute, operands))


def _ours(q: Any, k: Any, **choices: Any) -> Any:
    return batched_scores(q, k, backend="gpu", **choices).values


def _cublas(q: Any, k: Any) -> Any:
    """It is not asked to scale."""
    import cupy
    import torch

    with measuring.torch_on_current_stream():
        a, b = (
            torch.as_tensor(x.view(np.int16), device="cuda").view(torch.bfloat16) for x in (q, k)
        )
        return cupy.asarray(torch.bmm(a, b.mT, out_dtype=torch.float32))


def _shape(shape: Shape) -> Measurements:
    operands, scale = _operands(shape), 1 / math.sqrt(shape[3])
    figures = {
        "shape": shape,
        "labkit": _checked_time(_ours, operands, scale),
        "cublas": _checked_time(_cublas, operands, 1.0) if measuring.has_torch() else None,
    }
    if shape == STEPS_SHAPE:
        figures["steps"] = {
            name: _checked_time(
                partial(_ours, step=step, tiles_per_block=STEPS_TILES), operands, scale
            )
            for step, name in enumerate(STEPS)
        }
    if shape[1] > 1:
        figures["by_tiles"] = {
            str(tiles): _checked_time(partial(_ours, tiles_per_block=tiles), operands, scale)
            for tiles in TILE_COUNTS
        }
    return figures


def measure() -> Measurements:
    measurements = FORMAT.heading()
    measurements["shapes"] = [_shape(shape) for shape in SHAPES]
    return measurements | {"ceiling": measuring.streaming_ceiling()}


def step_times(measurements: Measurements) -> dict[str, float]:
    steps = next(each["steps"] for each in measurements["shapes"] if "steps" in each)
    return {name: time["us"] for name, time in steps.items()}


def shape_in_words(shape: Sequence[int]) -> str:
    return "{:,} products of {:,} queries by {:,} keys, with head size {}".format(*shape)


def table(measurements: Measurements) -> str:
    ceiling = measurements["ceiling"]
    roof = f"The memory roof is {ceiling / 1e12:.2f} TB/s, which is the speed of a plain copy."
    report = Report(measurements, roof, measuring.SPREAD_NOTE)
    rows = [
        [
            "products",
            "queries",
            "keys",
            "head size",
            "µs (spread)",
            "of the roof",
            "cuBLAS µs",
            "speed-up",
        ]
    ]
    for each in measurements["shapes"]:
        ours, peer = each["labkit"], each["cublas"]
        share = bytes_and_flops(each["shape"])[0] / ours["us"] * 1e6 / ceiling
        theirs = f"{peer['us']:.1f}" if peer else "torch is not installed"
        rows.append(
            [*each["shape"], with_spread(ours), f"{share:.0%}", theirs, speed_up(ours, peer)]
        )
    report.add_table("", rows)
    report.add_table(
        f"The time of each step in µs, for {shape_in_words(STEPS_SHAPE)}.\n"
        f"From the step called stages on, each block takes {STEPS_TILES} tiles of keys.",
        [[name, f"{us:.1f}"] for name, us in step_times(measurements).items()],
    )
    return str(report)


FORMAT = Format("labkit bench qk", RECORDING, {"shapes": list, "ceiling": float}, check=table)
recorded, read = FORMAT.recorded, FORMAT.read
is_hopper = measuring.is_hopper
