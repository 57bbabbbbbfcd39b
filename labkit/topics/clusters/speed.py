"""`labkit bench clusters`: one kernel with multicast, and with each block loading for itself."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from labkit import gpu
from labkit.core.timing import benchmark
from labkit.topics import measuring
from labkit.topics.clusters.kernels import CLUSTER_SIZES, SUMS_HEAD, launch_sums
from labkit.topics.measuring import Measurements, microseconds, origin
from labkit.views.charts import new_figure

FORMAT_VERSION = 1
RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
QUERIES, KEYS = 8192, 8192  # ten waves of blocks on an H100, and 1 MiB of keys
WAYS = {"own loads": False, "multicast": True}
TOLERANCE = 2e-5  # float32 rounding. One wrong tile moves a sum by about a hundred times this


def is_hopper() -> bool:
    return getattr(gpu.device(), "arch", None) == "sm_90a"


def _checked_time(
    q: np.ndarray, k: np.ndarray, expected: np.ndarray, cluster: int, multicast: bool
) -> Measurements:
    launch = partial(launch_sums, cluster=cluster, multicast=multicast, backend="gpu")
    sums = np.zeros(len(q), np.float32)
    launch(q, k, sums)
    if not np.allclose(sums, expected, rtol=TOLERANCE, atol=0):
        raise RuntimeError(f"a timed kernel is wrong, with {cluster=} and {multicast=}")
    # The keys are meant to be in L2: it is the way from there that multicast spares.
    return microseconds(benchmark(launch, (q, k, sums), rotate=False))


def measure() -> Measurements:
    measurements = measuring.heading(FORMAT_VERSION) | {"queries": QUERIES, "keys": KEYS}
    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((rows, SUMS_HEAD), np.float32) for rows in (QUERIES, KEYS))
    scaled = k.T.astype(np.float64) / np.sqrt(SUMS_HEAD)
    expected = np.concatenate([np.exp(some @ scaled).sum(axis=1) for some in np.split(q, 32)])
    measurements["clusters"] = {
        str(size): {way: _checked_time(q, k, expected, size, on) for way, on in WAYS.items()}
        for size in CLUSTER_SIZES
    }
    return measurements


def recorded() -> Measurements:
    return measuring.read_recording(RECORDING, FORMAT_VERSION)


def times(measurements: Measurements, way: str) -> dict[int, float]:
    """In microseconds, by the size of the cluster."""
    return {int(size): ways[way]["us"] for size, ways in measurements["clusters"].items()}


def table(measurements: Measurements) -> str:
    delivered = measurements["queries"] * measurements["keys"] * SUMS_HEAD * 4
    lines = [
        "{}. {queries:,} queries, {keys:,} keys".format(origin(measurements), **measurements),
        "cluster  loads          µs (spread)  TB/s asked of L2  TB/s into shared memory",
    ]
    for size, ways in measurements["clusters"].items():
        for way, time in ways.items():
            rate = delivered / time["us"] / 1e6
            asked = rate / int(size) if WAYS[way] else rate
            lines.append(
                f"{size:>7}  {way:10}{time['us']:7.1f} ({time['spread']:6.2f})"
                f"{asked:18.2f}{rate:25.2f}"
            )
    return "\n".join(lines)


def plot(measurements: Measurements) -> Figure:
    figure, axes = new_figure(1, 1, (8.5, 3.4))
    for shift, hatch, way in zip((-0.2, 0.2), ("", "//"), WAYS, strict=True):
        by_size = times(measurements, way)
        places = np.arange(len(by_size))
        bars = axes.bar(places + shift, by_size.values(), 0.38, label=way, hatch=hatch, alpha=0.7)
        axes.bar_label(bars, fmt="{:,.0f}")
        axes.set_xticks(places, map(str, by_size))
    axes.set(xlabel="blocks in a cluster", ylabel="µs (lower is better)")
    axes.set_title(origin(measurements), fontsize=10)
    axes.margins(y=0.12)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle("The same sums, with and without multicast")
    return figure
