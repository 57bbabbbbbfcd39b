"""Figures, widgets and exercises for notebooks."""

from labkit.views.exercises import check_answer
from labkit.views.explorer import Explorer
from labkit.views.source import show_source

__all__ = ["Explorer", "check_answer", "show_source"]
