"""Sets of whole numbers, as runs of neighbours."""

import numpy as np
from numpy.typing import ArrayLike

from labkit.support.words import plural


def runs(numbers: ArrayLike) -> list[list[int]]:
    """[7, 0, 1, 1] as [[0, 1], [7]]."""
    ordered = np.unique(numbers)
    return [run.tolist() for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)]


def spans(numbers: ArrayLike, most: int | None = None) -> str:
    """[0, 1, 2, 7] as "0-2, 7", cut short after `most` runs."""
    texts = [f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs(numbers)]
    return ", ".join(texts[:most] + ["..."] * (texts[:most] != texts))


def who(threads: ArrayLike) -> str:
    """As in `thread 3` and `threads 0-31`."""
    return f"{plural(len(np.unique(threads)), 'thread')} {spans(threads, most=4)}"


def in_long_runs(mask: np.ndarray, length: int) -> np.ndarray:
    """The mask, without its runs of fewer than `length` neighbours."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    steps = np.zeros(len(mask) + 1, np.int8)
    steps[edges[edges[:, 1] - edges[:, 0] >= length]] = 1, -1
    return steps.cumsum(dtype=np.int8)[:-1] > 0
