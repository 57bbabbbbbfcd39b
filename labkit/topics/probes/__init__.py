"""What each instruction and each level of memory costs: notebook 11. See docs/measuring.md."""

from labkit.topics.probes import exercises, speed
from labkit.topics.probes.charts import (
    draw_table,
    plot_latency,
    plot_strides,
    plot_tensor_cores,
    plot_tma,
    plot_warps,
    table_explorer,
)
from labkit.topics.probes.instructions import instruction
from labkit.topics.probes.memory import naive_sass
from labkit.topics.probes.stopwatch import SOURCES, Refused, Stopwatch

__all__ = [
    "SOURCES",
    "Refused",
    "Stopwatch",
    "draw_table",
    "exercises",
    "instruction",
    "naive_sass",
    "plot_latency",
    "plot_strides",
    "plot_tensor_cores",
    "plot_tma",
    "plot_warps",
    "speed",
    "table_explorer",
]
