"""`labkit bench hardware`: every probe on the card that is present."""

import math
from typing import TextIO

from labkit import gpu
from labkit.recordings.cards import (
    FORMAT,
    RECORDINGS,
    TABLES,
    instruction_costs,
    levels,
    plateaus,
    recorded,
    series,
)
from labkit.recordings.formats import Measurements, origin
from labkit.topics.measuring import Report
from labkit.topics.probes.stopwatch import Stopwatch
from labkit.topics.probes.survey import survey

__all__ = [
    "FORMAT",
    "RECORDINGS",
    "TABLES",
    "figure",
    "instruction_costs",
    "levels",
    "measure",
    "origin",
    "plateaus",
    "read",
    "recorded",
    "series",
    "table",
]

read = FORMAT.read
_POINTS_IN_A_ROW = 4


def measure(progress: TextIO | None = None) -> Measurements:
    """The progress bar goes to standard error, unless `progress` is another file."""
    measurements = FORMAT.heading()
    watch = Stopwatch(backend="gpu")
    tables, skipped = survey(watch, progress)
    rounded = {
        table: {
            series: {str(point): round(value, 3) for point, value in points.items()}
            for series, points in all_series.items()
        }
        for table, all_series in tables.items()
    }
    sizes = {
        "arch": watch.arch,
        "multiprocessors": gpu.multiprocessors(),
        "l2_bytes": watch.l2_bytes,
    }
    return measurements | sizes | {"tables": rounded, "skipped": skipped}


def figure(value: float) -> str:
    return f"{value:,.{max(0, 2 - math.floor(math.log10(max(value, 1))))}f}"


def table(measurements: Measurements) -> str:
    report = Report(measurements)
    for name in measurements["tables"]:
        rows = []
        for label, points in series(measurements, name).items():
            cells = [f"{point:,}: {figure(value)}" for point, value in points.items()]
            for first in range(0, len(cells), _POINTS_IN_A_ROW):
                rows.append(["" if first else label, *cells[first : first + _POINTS_IN_A_ROW]])
        report.add_table("{}: {}, by {}".format(name, *TABLES[name]), rows)
    report.add(*(f"Skipped {name}: {why}" for name, why in measurements["skipped"].items()))
    return str(report)
