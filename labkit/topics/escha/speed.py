"""`labkit bench escha`: whole layers on a GPU, beside cuBLAS and exllamav3's recorded times."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labkit.core.timing import benchmark
from labkit.topics import measuring
from labkit.topics.escha import kernels
from labkit.topics.escha.codec import TILE
from labkit.topics.escha.kernels import MAX_ROWS, RUN, Surroundings
from labkit.topics.escha.layer import forward, hadamard
from labkit.topics.measuring import Measurements, origin

FORMAT_VERSION = 1
RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
ROWS = (1, 8, 16, 64)
TOLERANCE = 1e-3
STEPS_SHAPE = (5120, 17408)
# Microseconds for each of ROWS: exllamav3 1.6.5 on an H100 80GB HBM3 with driver 580, the whole
# layer with MCG, at the best of its kernels and grids, by graph replay over rotated weights.
EXLLAMAV3 = {
    (4096, 4096): {2: (13.7, 14.0, 23.1, 33.6), 3: (14.6, 15.0, 22.3, 36.5)},
    (5120, 17408): {2: (50.6, 52.8, 55.5, 99.7), 3: (53.6, 55.9, 58.7, 105.7)},
    (17408, 5120): {2: (58.5, 60.2, 63.7, 106.7), 3: (62.2, 63.9, 67.5, 113.6)},
    (8192, 28672): {2: (115.8, 117.5, 121.1, 245.8), 3: (121.7, 123.5, 125.7, 255.9)},
}


class _Problem:
    """A random layer on the GPU, and what NumPy makes of it with the decoded weights."""

    def __init__(self, inputs: int, outputs: int, bits: int) -> None:
        import cupy

        rng = np.random.default_rng(0)
        shape = (inputs // TILE, outputs // TILE, TILE * bits)
        self.code = cupy.asarray(rng.integers(-(2**15), 2**15, shape, np.int16))
        x = rng.normal(size=(MAX_ROWS, inputs)).astype(np.float16)
        scale_in = rng.normal(0, inputs**-0.5, inputs).astype(np.float32)
        scale_out = rng.normal(size=outputs).astype(np.float32)
        self.x, self.weights = cupy.asarray(x), kernels.run_decode(self.code).values
        arrivals = cupy.zeros(outputs // RUN, np.uint32)
        self.around = Surroundings(cupy.asarray(scale_in), cupy.asarray(scale_out), None, arrivals)
        weights = self.weights.astype(np.float32).get()
        self.product = x.astype(np.float32) @ weights
        rotated = hadamard(x * scale_in).astype(np.float16).astype(np.float32)
        self.output = hadamard(rotated @ weights) * scale_out


def _checked_time(
    compute: Callable[[Any], Any], weights: Any, expected: np.ndarray
) -> Measurements:
    """Times `compute(weights)`, and checks what the last of the timed calls produced."""
    import cupy

    latest = [None]

    def call(rotated_copy: Any) -> None:
        latest[0] = None  # frees its memory for this call, as a graph cannot allocate
        latest[0] = compute(rotated_copy)

    timing = benchmark(call, (weights,))
    values = cupy.asarray(latest[0]).get().astype(np.float64)
    error = float(np.linalg.norm(values - expected) / np.linalg.norm(expected))
    if not error < TOLERANCE:
        raise RuntimeError(f"a timed configuration is wrong: its relative error is {error:.1e}")
    return measuring.microseconds(timing) | {"error": error}


def _cublas(problem: _Problem, rows: int) -> Measurements | None:
    """Unquantised fp16 weights, with no rotations, through torch if that is installed."""
    if not measuring.has_torch():
        return None
    import torch

    x = torch.as_tensor(problem.x[:rows], device="cuda")
    out = torch.empty((rows, problem.weights.shape[1]), dtype=torch.float16, device="cuda")

    def multiply(weights: Any) -> Any:
        with measuring.torch_on_current_stream():
            return torch.matmul(x, weights.T, out=out)

    as_linear = torch.as_tensor(problem.weights, device="cuda").T.contiguous()
    return _checked_time(multiply, as_linear, problem.product[:rows])


def _cells(inputs: int, outputs: int, bits: int) -> list[Measurements]:
    problem = _Problem(inputs, outputs, bits)

    def layer(rows: int, code: Any) -> Any:
        return forward(problem.x[:rows], code, problem.around, backend="gpu").values

    return [
        {
            "inputs": inputs,
            "outputs": outputs,
            "bits": bits,
            "rows": rows,
            "labkit": _checked_time(partial(layer, rows), problem.code, problem.output[:rows]),
            "cublas": _cublas(problem, rows),
            "exllamav3_recorded_us": recorded,
        }
        for rows, recorded in zip(ROWS, EXLLAMAV3[inputs, outputs][bits], strict=True)
    ]


def _steps() -> dict[str, Measurements]:
    """From the plain kernel to the whole layer, at 2 bits and one row."""
    import cupy

    problem, (inputs, outputs) = _Problem(*STEPS_SHAPE, 2), STEPS_SHAPE
    x, y = problem.x[:1], cupy.empty((1, outputs), np.float32)
    counted = Surroundings(arrivals=problem.around.arrivals)

    def plain(code: Any) -> Any:
        kernels.module("lessons.cu")["plain_gemm<2>"](outputs // TILE, 32, (x, code, y, 1, inputs))
        return y

    def gemm(code: Any, **tuning: Any) -> Any:
        return kernels.run_gemm(x, code, out_dtype=np.float32, around=counted, **tuning).values

    def layer(code: Any, **tuning: Any) -> Any:
        return forward(x, code, problem.around, **tuning).values

    products: dict[str, Callable[[Any], Any]] = {
        "plain: a warp a tile": plain,
        "a strip a thread": partial(gemm, splits=1, decoding="ONE_BY_ONE"),
        "IC split over blocks": partial(gemm, decoding="ONE_BY_ONE"),
        "shared shifts": gemm,
        "the tensor core adds": partial(gemm, decoding="UNSUMMED"),
        "4 tiles in flight (not kept)": partial(gemm, decoding="UNSUMMED", in_flight=4),
    }
    layers: dict[str, Callable[[Any], Any]] = {
        "whole layer, two launches": partial(layer, fused_rows=0),
        "whole layer, fused": layer,
    }
    return {
        name: _checked_time(compute, problem.code, expected[:1])
        for group, expected in ((products, problem.product), (layers, problem.output))
        for name, compute in group.items()
    }


def _ceilings() -> Measurements:
    import cupy

    words = np.random.default_rng(0).integers(2**32, size=2048, dtype=np.uint32)
    blocks, repeats = 3 * cupy.cuda.Device().attributes["MultiProcessorCount"], 200

    def decode_rate(bits: int, decoding: str) -> float:
        kernel = kernels.module("lessons.cu")[f"decode_only<{bits}, {decoding}>"]
        timing = benchmark(lambda w: kernel(blocks, 256, (w, repeats)), (words,), rotate=False)
        return blocks * 256 * 64 * repeats / timing.median

    source = cupy.arange(2**26, dtype=np.float64)
    copy = benchmark(lambda a, b: cupy.negative(a, out=b), (source, source))
    return {
        "bytes_per_second": 2 * source.nbytes / copy.median,
        "weights_per_second": {
            str(bits): {way: decode_rate(bits, way) for way in kernels.DECODINGS[1:]}
            for bits in (2, 3)
        },
    }


def measure(shapes: Sequence[tuple[int, int]] = tuple(EXLLAMAV3)) -> Measurements:
    return measuring.heading(FORMAT_VERSION) | {
        "cells": [cell for shape in shapes for bits in (2, 3) for cell in _cells(*shape, bits)],
        "steps": _steps(),
        "ceilings": _ceilings(),
    }


def recorded() -> Measurements:
    return measuring.read_recording(RECORDING, FORMAT_VERSION)


def speed_ups(measurements: Measurements, most_rows: int = MAX_ROWS) -> np.ndarray:
    cells = [cell for cell in measurements["cells"] if cell["rows"] <= most_rows]
    return np.array([cell["exllamav3_recorded_us"] / cell["labkit"]["us"] for cell in cells])


def summary(measurements: Measurements) -> str:
    small, every = speed_ups(measurements, 16), speed_ups(measurements)
    mean = np.exp(np.log(small).mean())
    return (
        f"Against exllamav3's recorded H100 times: a geometric mean of {mean:.2f} times on the "
        f"{len(small)} cells with M up to 16, and {every.min():.2f} at worst over all {len(every)}."
    )


def table(measurements: Measurements) -> str:
    lines = [
        f"{origin(measurements)}. Microseconds; exllamav3's are recorded, not from this run.",
        "      IC x OC  bits   M  labkit (spread)  exllamav3  speed-up  cuBLAS fp16    error",
    ]
    for cell, ratio in zip(measurements["cells"], speed_ups(measurements), strict=True):
        ours, cublas = (
            cell["labkit"],
            f"{cell['cublas']['us']:.1f}" if cell["cublas"] else "no torch",
        )
        lines.append(
            "{inputs:5} x {outputs:5} {bits:5} {rows:3}".format(**cell)
            + f"{ours['us']:8.1f} ({ours['spread']:6.2f}) {cell['exllamav3_recorded_us']:10.1f} "
            f"{ratio:9.2f} {cublas:>12} {ours['error']:8.1e}"
        )
    lines += [summary(measurements), "", "Steps, at {} x {}, 2 bits, M = 1:".format(*STEPS_SHAPE)]
    lines += [f"  {name:30}{step['us']:7.1f}" for name, step in measurements["steps"].items()]
    ceilings = measurements["ceilings"]
    lines.append(f"\nMemory ceiling: {ceilings['bytes_per_second'] / 1e12:.2f} TB/s")
    for bits, rates in ceilings["weights_per_second"].items():
        listed = ", ".join(f"{rate / 1e12:.2f} {way}" for way, rate in rates.items())
        lines.append(f"ALU ceiling at {bits} bits, in T weights/s: {listed}")
    return "\n".join(lines)
