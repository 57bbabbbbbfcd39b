"""Figures, widgets and exercises for notebooks."""

from labkit.views.accesses import draw_accesses
from labkit.views.banks import draw_banks, draw_counters
from labkit.views.exercises import check_answer
from labkit.views.explorer import Explorer
from labkit.views.findings import explain
from labkit.views.mbarriers import draw_mbarriers, mbarrier_explorer
from labkit.views.source import show_source
from labkit.views.timeline import draw_streams, draw_timeline, timeline_explorer

__all__ = [
    "Explorer",
    "check_answer",
    "draw_accesses",
    "draw_banks",
    "draw_counters",
    "draw_mbarriers",
    "draw_streams",
    "draw_timeline",
    "explain",
    "mbarrier_explorer",
    "show_source",
    "timeline_explorer",
]
