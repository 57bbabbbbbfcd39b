"""Why a kernel is slow, and how far to trust an estimate: notebook 13. See docs/profiling.md."""

from labkit.topics.tuning import accuracy, exercises
from labkit.topics.tuning.accuracy import plot_accuracy
from labkit.topics.tuning.opening import check_parameters, draw_parts
from labkit.topics.tuning.steps import SOURCES, plot_steps, print_times, recorded_seconds
from labkit.topics.tuning.transposes import block_explorer

__all__ = [
    "SOURCES",
    "accuracy",
    "block_explorer",
    "check_parameters",
    "draw_parts",
    "exercises",
    "plot_accuracy",
    "plot_steps",
    "print_times",
    "recorded_seconds",
]
