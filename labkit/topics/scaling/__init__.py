"""Block-scaled MMA: what `09_block_scaled_mma` runs and draws. See docs/scaling.md."""

from labkit.topics.scaling import exercises
from labkit.topics.scaling.charts import plot_errors, plot_mistakes
from labkit.topics.scaling.comparison import compare, draw_scores
from labkit.topics.scaling.exploring import look_up, scale_explorer
from labkit.topics.scaling.following import follow, map_tile
from labkit.topics.scaling.formats import FORMATS
from labkit.topics.scaling.kernels import SOURCES, multiply, quantize, read_back
from labkit.topics.scaling.mistakes import try_mistakes
from labkit.topics.scaling.pictures import draw_group, draw_journey, draw_tile
from labkit.topics.scaling.samples import sample_activations, sample_weights

__all__ = [
    "FORMATS",
    "SOURCES",
    "compare",
    "draw_group",
    "draw_journey",
    "draw_scores",
    "draw_tile",
    "exercises",
    "follow",
    "look_up",
    "map_tile",
    "multiply",
    "plot_errors",
    "plot_mistakes",
    "quantize",
    "read_back",
    "sample_activations",
    "sample_weights",
    "scale_explorer",
    "try_mistakes",
]
