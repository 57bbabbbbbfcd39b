"""How much memory a piece of work takes, as Linux counts it."""

import gc
import re
from collections.abc import Callable
from pathlib import Path

from labkit.support.pages import libc

_RESET_PEAK = "5"


def peak_of(work: Callable[[], object]) -> int:
    """The most bytes that this process held during it, beyond those that it held before."""
    gc.collect()
    libc.malloc_trim(0)  # or the work could use memory that was freed earlier, unseen
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    before = _peak()
    work()
    return _peak() - before


def _peak() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
