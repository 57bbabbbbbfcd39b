"""Matplotlib figures for a cell to return."""

from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure


def new_figure(
    rows: int, columns: int, size: tuple[float, float], **sharing: Any
) -> tuple[Figure, Any]:
    # Opaque, so that it reads the same on a dark page.
    figure, axes = pyplot.subplots(
        rows, columns, figsize=size, facecolor="white", layout="constrained", **sharing
    )
    pyplot.close(figure)  # the cell shows what is returned; pyplot would show it again
    return figure, axes
