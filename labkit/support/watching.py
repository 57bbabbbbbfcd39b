"""Results that are kept for as long as the files that they were made from stay as they are."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Stamps = dict[str, tuple[int, int] | None]  # by path: the time of its last change, and its size

_noted: ContextVar[Stamps | None] = ContextVar("noted", default=None)


def read_source(path: Path) -> str:
    """A source file's text. Whichever kept result is being made now depends on it."""
    _note({str(path): _stamp(str(path))})
    return path.read_text(encoding="utf-8-sig", errors="replace")


def kept_until_edited(make: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `functools.cache`, until a file that `make` read with `read_source` changes."""
    kept: dict[Any, tuple[Result, Stamps]] = {}

    @wraps(make)
    def result(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = args, tuple(kwargs.items())
        if key not in kept or any(_stamp(path) != was for path, was in kept[key][1].items()):
            stamps: Stamps = {}
            outer = _noted.set(stamps)
            try:
                kept[key] = make(*args, **kwargs), stamps
            finally:
                _noted.reset(outer)
        _note(kept[key][1])
        return kept[key][0]

    return result


def _note(stamps: Stamps) -> None:
    if (noted := _noted.get()) is not None:
        noted.update(stamps)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size
