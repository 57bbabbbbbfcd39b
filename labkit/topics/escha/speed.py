"""`labkit bench escha`: whole layers on a GPU, beside exllamav3 and cuBLAS."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from labkit import gpu
from labkit.core.timing import benchmark
from labkit.recordings.formats import Format, Measurements
from labkit.recordings.formats import origin as origin  # for lesson 03
from labkit.topics import measuring
from labkit.topics.escha import kernels, peers
from labkit.topics.escha.codec import TILE
from labkit.topics.escha.kernels import MAX_ROWS, RUN, Surroundings
from labkit.topics.escha.layer import forward, hadamard
from labkit.topics.measuring import Report, checked_time, speed_up, with_spread

RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
ROWS = (1, 8, 16, 64)
SHAPES = ((4096, 4096), (5120, 17408), (17408, 5120), (8192, 28672))
FORMATS = (("mcg", 2), ("mcg", 3), ("mul1", 2), ("mul1", 3), ("mul1", 4), ("mul1", 6))
TOLERANCE = 1e-3
PEER_TOLERANCE = 2e-2  # exllamav3 rounds one row of x to 8 bits, for mul1
STEPS_SHAPE = (5120, 17408)


class _Problem:
    """A random layer on the GPU, and what NumPy makes of it with the decoded weights."""

    def __init__(self, inputs: int, outputs: int, bits: int, codebook: str = "mcg") -> None:
        import cupy

        rng = np.random.default_rng(0)
        shape = (inputs // TILE, outputs // TILE, TILE * bits)
        self.code = cupy.asarray(rng.integers(-(2**15), 2**15, shape, np.int16))
        x = rng.normal(size=(MAX_ROWS, inputs)).astype(np.float16)
        scale_in, scale_out = (
            scale.astype(np.float16).astype(np.float32)  # as checkpoints store them
            for scale in (rng.normal(0, inputs**-0.5, inputs), rng.normal(size=outputs))
        )
        self.x, self.weights = cupy.asarray(x), kernels.run_decode(self.code, codebook).values
        arrivals = cupy.zeros(outputs // RUN, np.uint32)
        self.around = Surroundings(cupy.asarray(scale_in), cupy.asarray(scale_out), None, arrivals)
        weights = self.weights.astype(np.float32).get()
        self.product = x.astype(np.float32) @ weights
        rotated = hadamard(x * scale_in).astype(np.float16).astype(np.float32)
        self.output = hadamard(rotated @ weights) * scale_out


def _checked_time(
    compute: Callable[[Any], Any], weights: Any, expected: np.ndarray, tolerance: float = TOLERANCE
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
    what = f"a configuration with a relative error of {error:.1e}"
    return checked_time(what, error < tolerance, lambda: timing) | {"error": error}


def _cells(inputs: int, outputs: int, codebook: str, bits: int) -> Iterator[Measurements]:
    problem = _Problem(inputs, outputs, bits, codebook)
    code, around = problem.code, problem.around

    def layer(x: Any, code: Any) -> Any:
        return forward(x, code, around, codebook, backend="gpu").values

    for rows in ROWS:
        x, expected = problem.x[:rows], problem.output[:rows]
        cell: Measurements = {"inputs": inputs, "outputs": outputs, "codebook": codebook}
        cell |= {"bits": bits, "rows": rows, "cublas": None, "exllamav3": None}
        cell["labkit"] = _checked_time(partial(layer, x), code, expected)
        if measuring.has_torch():
            cell["cublas"] = _checked_time(
                *peers.cublas(x, problem.weights), problem.product[:rows]
            )
        if peers.exllamav3_version():
            theirs = peers.exllamav3(x, code, around.scale_in, around.scale_out, codebook)
            cell["exllamav3"] = _checked_time(*theirs, expected, PEER_TOLERANCE)
        yield cell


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
    blocks, repeats = 3 * gpu.multiprocessors(), 200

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


def measure(shapes: Sequence[tuple[int, int]] = SHAPES) -> Measurements:
    return FORMAT.heading() | {
        "exllamav3": peers.exllamav3_version(),
        "cells": [cell for shape in shapes for form in FORMATS for cell in _cells(*shape, *form)],
        "steps": _steps(),
        "ceilings": _ceilings(),
    }


def _from_version_1(measurements: Measurements) -> Measurements:
    """It had only mcg, and took exllamav3's times from another run."""
    cells = [
        cell | {"codebook": "mcg", "exllamav3": {"us": cell["exllamav3_recorded_us"]}}
        for cell in measurements["cells"]
    ]
    peer = "1.6.5 (from another run)"
    return measurements | {"exllamav3": peer, "cells": cells}


def speed_ups(
    measurements: Measurements, most_rows: int = MAX_ROWS, codebook: str | None = None
) -> np.ndarray:
    """exllamav3's time over ours, in each cell where it was timed."""
    return np.array(
        [
            cell["exllamav3"]["us"] / cell["labkit"]["us"]
            for cell in upgraded(measurements)["cells"]
            if cell["exllamav3"] and cell["rows"] <= most_rows
            if codebook in (None, cell["codebook"])
        ]
    )


def summary(measurements: Measurements) -> str:
    if not (version := upgraded(measurements)["exllamav3"]):
        return "exllamav3 is not installed, so it was not timed."
    lines = [
        f"How many times as fast as exllamav3 {version} the layer is, for each codebook.",
        "Each figure is a geometric mean over the cases, and the worst case is in brackets.",
    ]
    for codebook in ("mcg", "mul1"):
        groups = {"M = 1": 1, "M up to 16": 16, "any M": MAX_ROWS}
        ratios = {name: speed_ups(measurements, rows, codebook) for name, rows in groups.items()}
        if len(ratios["any M"]):
            parts = (
                f"{geometric_mean(each):.2f} ({each.min():.2f}) with {name}"
                for name, each in ratios.items()
            )
            lines.append(f"  {codebook}: {', '.join(parts)}")
    return "\n".join(lines)


def table(measurements: Measurements) -> str:
    report = Report(measurements, "Times are in µs. A peer that is not installed has a dash.")
    rows = [
        [
            "IC x OC",
            "codebook",
            "bits",
            "M",
            "labkit (spread)",
            "exllamav3",
            "speed-up",
            "cuBLAS fp16",
            "error",
        ]
    ]
    for cell in upgraded(measurements)["cells"]:
        ours, peer = cell["labkit"], cell["exllamav3"]
        case = "{inputs} x {outputs}".format(**cell), cell["codebook"], cell["bits"], cell["rows"]
        theirs, cublas = (f"{each['us']:.1f}" if each else "-" for each in (peer, cell["cublas"]))
        rows.append(
            [*case, with_spread(ours), theirs, speed_up(ours, peer), cublas, f"{ours['error']:.1e}"]
        )
    report.add_table("", rows)
    report.add(summary(measurements))
    steps = [[name, f"{step['us']:.1f}"] for name, step in measurements["steps"].items()]
    report.add_table("Steps, at {} x {}, 2 bits, M = 1:".format(*STEPS_SHAPE), steps)
    ceilings = measurements["ceilings"]
    lines = [f"Memory ceiling: {ceilings['bytes_per_second'] / 1e12:.2f} TB/s"]
    for bits, rates in ceilings["weights_per_second"].items():
        listed = ", ".join(f"{rate / 1e12:.2f} {way}" for way, rate in rates.items())
        lines.append(f"ALU ceiling at {bits} bits, in T weights/s: {listed}")
    report.add(*lines)
    return str(report)


FORMAT = Format(
    "labkit bench escha",
    RECORDING,
    {"cells": list, "steps": dict, "ceilings": dict},
    version=2,
    upgrades={1: _from_version_1},
    check=table,
)
recorded, read, upgraded = FORMAT.recorded, FORMAT.read, FORMAT.upgraded
