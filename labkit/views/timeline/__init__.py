"""Who waited for whom: a row for each warp and unit, with arrows from signals to waits."""

from labkit.views.timeline.pictures import draw_timeline, timeline_explorer
from labkit.views.timeline.streams import draw_streams

__all__ = ["draw_streams", "draw_timeline", "timeline_explorer"]
