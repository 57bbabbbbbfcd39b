"""From Python's call stack to the lines in it that a user would look for."""

import linecache
import sys
import threading
from functools import cache, lru_cache, partial
from types import FrameType, TracebackType

from labkit.device.work import Where
from labkit.job import excerpt_of
from labkit.results import Site

_MOST_LINES = 4
_NOBODY = (0, 0, 0)
# These only pass a call on. Any other library's line is shown, since it may hold the mistake.
_GO_BETWEENS = {
    *"labkit torch triton numba numba_cuda cupy cupyx cutlass cuda numpy".split(),
    *"tilelang tvm tvm_ffi".split(),
    *sys.stdlib_module_names,
}
_RUNNERS = {"_pytest", "IPython"}  # what lies beyond these is not the program


def here() -> Where:
    """The innermost lines, which may be a library's, and the outermost, which is the program's."""
    lines = _lines_from(sys._getframe(1))
    # A thread that compiled code started, as for a large operator, works for the main one.
    if not lines and isinstance(threading.current_thread(), threading._DummyThread):
        lines = _lines_from(sys._current_frames().get(threading.main_thread().ident or 0))
    return partial(_sites, lines)


def _lines_from(frame: FrameType | None) -> tuple[tuple[str, int], ...]:
    lines = []
    while frame and (package := _package_of(frame.f_globals.get("__name__"))) not in _RUNNERS:
        is_generated = package == "None" and frame.f_code.co_filename == "<string>"
        if package not in _GO_BETWEENS and not is_generated:
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    del lines[_MOST_LINES - 1 : -1]
    return tuple(lines)


def end_at_program(traceback: TracebackType | None) -> None:
    """Cut off the frames that lie between the program's last line and the error."""
    last = None
    while traceback:
        if _package_of(traceback.tb_frame.f_globals.get("__name__")) not in _GO_BETWEENS:
            last = traceback
        traceback = traceback.tb_next
    if last:
        last.tb_next = None


@cache
def _package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


@lru_cache(maxsize=4096)  # since each new array asks
def _sites(lines: tuple[tuple[str, int], ...], note: str) -> tuple[Site, ...]:
    if not lines:
        return ()
    (file, line), *callers = lines
    source = linecache.getline(file, line).strip()
    excerpt = excerpt_of("".join(linecache.getlines(file)), line)
    return (
        Site(file, line, _NOBODY, _NOBODY, source, tuple(callers), note, excerpt, on_host=True),
    )
