"""Numbers in sentences."""

from collections.abc import Collection, Iterable

import numpy as np


def plural(count: int, one: str, many: str = "") -> str:
    """The form of a word that goes with `count`: `plural(n, "is", "are")`."""
    return one if count == 1 else many or f"{one}s"


def counted(count: int, one: str, many: str = "") -> str:
    """As in `1 variant` and `1,024 variants`."""
    return f"{count:,} {plural(count, one, many)}"


def spans(numbers: Iterable[int]) -> str:
    """[0, 1, 2, 7] as "0-2, 7", cut short after a few spans."""
    values = np.unique(list(numbers))
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(texts[:4]) + (", ..." if len(texts) > 4 else "")


def who(threads: Collection[int]) -> str:
    """As in `thread 3` and `threads 0-31`."""
    return f"{plural(len(set(threads)), 'thread')} {spans(threads)}"
