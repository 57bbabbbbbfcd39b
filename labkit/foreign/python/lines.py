"""From Python's call stack to the user's line in it."""

import linecache
import sys
import sysconfig
from functools import partial
from pathlib import Path
from types import FrameType

from labkit.device.work import Where
from labkit.job import excerpt_of
from labkit.results import Site

_CALLERS_SHOWN = 3
_NOBODY = (0, 0, 0)
_LABKIT = f"{Path(__file__).parents[2]}/"
_INSTALLED = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def here() -> Where:
    """The innermost lines that are not those of labkit or of an installed package."""
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame and len(lines) <= _CALLERS_SHOWN:
        if not frame.f_code.co_filename.startswith((_LABKIT, *_INSTALLED)):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return partial(_sites, lines)


def _sites(lines: list[tuple[str, int]], note: str) -> tuple[Site, ...]:
    if not lines:
        return ()
    (file, line), *callers = lines
    source = linecache.getline(file, line).strip()
    excerpt = excerpt_of("".join(linecache.getlines(file)), line)
    return (
        Site(file, line, _NOBODY, _NOBODY, source, tuple(callers), note, excerpt, on_host=True),
    )
