"""CuPy's tools for timing. labkit times nothing, so they only run the code that they are given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.foreign.python.cupy.streams import emulation


@dataclass(repr=False)
class Times:
    name: str
    cpu_times: np.ndarray
    gpu_times: np.ndarray  # with a row for each device

    def to_str(self, show_gpu: bool = False) -> str:
        return f"{self.name}: not timed, because it ran on the emulator"

    __repr__ = to_str


def benchmark(
    func: Callable[..., Any],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    n_repeat: int = 1,
    *,
    name: str | None = None,
    n_warmup: int = 0,
    max_duration: float = np.inf,
    devices: tuple[int, ...] | None = None,
) -> Times:
    nan = emulation().untimed(lambda: func(*args, **(kwargs or {})))
    rows = len(devices) if devices else 1
    return Times(name or getattr(func, "__name__", "it"), np.full(1, nan), np.full((rows, 1), nan))


@contextmanager
def marked(*args: Any, **kwargs: Any) -> Iterator[None]:
    """A stretch of the program that a profiler would show."""
    yield
