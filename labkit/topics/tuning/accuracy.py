"""How the profiler's estimates compare with the times that a GPU took."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from labkit.recordings.cards import RECORDINGS
from labkit.recordings.formats import Format, Measurements, origin
from labkit.views.charts import new_figure

CLEAR_DIFFERENCE = 1.3  # between the times of two versions of one job


class Accuracy(NamedTuple):
    launches: int
    median_error: float  # as a share of the measured time
    within_factor_of_two: int
    pairs: int  # of versions of one job, whose times clearly differ
    pairs_in_order: int


def format_of(card: str, which: str) -> Format:
    """`which` is the set of launches: "fitted" or "held_out"."""
    path = Path(__file__).with_name("data") / f"{card.lower()}_{which}.json"
    return Format(f"python -m tools.estimates time {which}", path, {"launches": dict})


def recorded_cards() -> list[str]:
    return [card for card in RECORDINGS if format_of(card, "held_out").shipped.exists()]


def recorded(card: str, which: str) -> Measurements:
    return format_of(card, which).recorded()


def factor(launch: Measurements) -> float:
    """By which the estimate is too long or too short."""
    return max(launch["estimate"] / launch["us"], launch["us"] / launch["estimate"])


def accuracy_of(chosen: Measurements) -> Accuracy:
    rows = list(chosen.values())
    pairs = [
        (fast, slow)
        for fast, slow in itertools.permutations(rows, 2)
        if fast["job"] == slow["job"] and slow["us"] >= CLEAR_DIFFERENCE * fast["us"]
    ]
    return Accuracy(
        len(rows),
        float(np.median([abs(each["estimate"] / each["us"] - 1) for each in rows])),
        sum(factor(each) <= 2 for each in rows),
        len(pairs),
        sum(fast["estimate"] < slow["estimate"] for fast, slow in pairs),
    )


def plot_accuracy(card: str) -> Figure:
    recording = recorded(card, "held_out")
    figure, axes = new_figure(1, 1, (7, 5.2))
    rows, ends = recording["launches"].values(), np.array([15, 40_000])
    axes.loglog(ends, ends, color="gray", label="the estimate is right")
    axes.fill_between(
        ends, ends / 2, ends * 2, color="gray", alpha=0.15, label="within a factor of two"
    )
    for is_ours, style, label in (
        (True, "o", "the lab's kernels"),
        (False, "^", "other people's kernels"),
    ):
        points = [
            (each["us"], each["estimate"])
            for each in rows
            if (each["author"] == "labkit") == is_ours
        ]
        axes.plot(*zip(*points, strict=True), style, markersize=5, label=label)
    axes.set(xlabel="measured time in µs", ylabel="estimate in µs", xlim=ends, ylim=ends)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")  # an exponent would be too small to read
    axes.legend(loc="upper left")
    source = origin(recording).partition(", by")[0]
    figure.suptitle(f"{len(rows)} launches that the model was not fitted to\n{source}", fontsize=10)
    return figure
