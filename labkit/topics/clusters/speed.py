"""`labkit bench clusters`: one kernel with multicast, and with each block loading for itself."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from labkit.core.timing import benchmark
from labkit.recordings.formats import Format, Measurements, origin
from labkit.support.words import counted
from labkit.topics import measuring
from labkit.topics.clusters.kernels import CLUSTER_SIZES, SUMS_HEAD, launch_sums
from labkit.topics.measuring import Report, checked_time, with_spread
from labkit.views.charts import new_figure

RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
# Heads, queries a head, and keys. Both put 4 GiB into shared memory, in 8,192 blocks.
SHAPES = ((1024, 8, 4096), (1, 8192, 4096))
WAYS = {
    "own loads": {"multicast": False, "handshake": False},
    "own loads + handshake": {"multicast": False, "handshake": True},
    "multicast": {"multicast": True, "handshake": True},
}
TOLERANCE = 2e-5  # float32 rounding. One wrong tile moves a sum by about a hundred times this


def _checked_time(q: Any, k: Any, expected: np.ndarray, cluster: int, way: str) -> Measurements:
    import cupy

    options: dict[str, Any] = {"cluster": cluster, "backend": "gpu", **WAYS[way]}

    def launch(*arrays: Any) -> None:
        launch_sums(*arrays, **options)

    sums = cupy.zeros(expected.shape, np.float32)
    launch(q, k, sums)
    is_right = np.allclose(sums.get(), expected, rtol=TOLERANCE, atol=0)
    what = f"the kernel with {way} in clusters of {cluster}"
    return checked_time(what, is_right, partial(benchmark, launch, (q, k, sums)))


def _shape(heads: int, queries: int, keys: int) -> Measurements:
    import cupy

    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((heads, rows, SUMS_HEAD), np.float32) for rows in (queries, keys))
    scaled = q.astype(np.float64) / np.sqrt(SUMS_HEAD)
    expected = np.array([np.exp(a @ b.T).sum(axis=1) for a, b in zip(scaled, k, strict=True)])
    timed = partial(_checked_time, cupy.asarray(q), cupy.asarray(k), expected)
    clusters = {str(size): {way: timed(size, way) for way in WAYS} for size in CLUSTER_SIZES}
    return {"shape": [heads, queries, keys], "clusters": clusters}


def measure() -> Measurements:
    return FORMAT.heading() | {"shapes": [_shape(*shape) for shape in SHAPES]}


def times(measurements: Measurements, shape: int, way: str) -> dict[int, float]:
    """In microseconds, by the size of the cluster. `shape` is a place in `SHAPES`."""
    clusters = measurements["shapes"][shape]["clusters"]
    return {int(size): ways[way]["us"] for size, ways in clusters.items()}


def _name(shape: Sequence[int]) -> str:
    return f"{counted(shape[0], 'set')} of {shape[2]:,} keys, with {shape[1]:,} blocks per set"


def table(measurements: Measurements) -> str:
    report = Report(measurements, "The table gives µs (spread).", measuring.SPREAD_NOTE)
    for each in measurements["shapes"]:
        rows = [
            [size, *(with_spread(ways[way]) for way in WAYS)]
            for size, ways in each["clusters"].items()
        ]
        report.add_table(_name(each["shape"]), [["cluster size", *WAYS], *rows])
    return str(report)


def plot(measurements: Measurements) -> Figure:
    figure, panels = new_figure(1, len(measurements["shapes"]), (9, 3.9), sharey=True)
    for shape, axes in enumerate(panels):
        heights = {way: list(times(measurements, shape, way).values()) for way in WAYS}
        measuring.bars_side_by_side(axes, list(measurements["shapes"][shape]["clusters"]), heights)
        axes.set(xlabel="blocks in a cluster", title=_name(measurements["shapes"][shape]["shape"]))
    panels[0].set_ylabel("time in µs (lower is better)")
    panels[-1].legend()
    figure.suptitle(origin(measurements), fontsize=10)
    return figure


FORMAT = Format("labkit bench clusters", RECORDING, {"shapes": list}, check=table)
recorded, read = FORMAT.recorded, FORMAT.read
is_hopper = measuring.is_hopper
