"""What the topics' benchmarks share: checked times, tables, bar charts, and torch as a peer."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from labkit import gpu
from labkit.core.timing import Timing, benchmark
from labkit.recordings.formats import Measurements, origin
from labkit.support.words import aligned

SPREAD_NOTE = (
    "Each time is a median. Its spread is the range that holds the middle half of the samples."
)
_HATCHES = ("", "..", "//", "xx")


def is_hopper() -> bool:
    return getattr(gpu.device(), "arch", None) == "sm_90a"


def checked_time(what: str, is_right: object, time: Callable[[], Timing]) -> Measurements:
    """A time in microseconds, which is never recorded for a wrong result."""
    if not is_right:
        raise RuntimeError(f"{what} is wrong, so its time would mean nothing")
    return microseconds(time())


def microseconds(timing: Timing) -> Measurements:
    return {"us": round(timing.median * 1e6, 2), "spread": round(timing.spread * 1e6, 2)}


def with_spread(time: Measurements) -> str:
    return "{us:.1f} ({spread:.2f})".format(**time)


def speed_up(ours: Measurements, peer: Measurements | None) -> str:
    return f"{peer['us'] / ours['us']:.2f}x" if peer else "-"


class Report:
    """Measurements as text: where they come from, some notes, and then tables."""

    def __init__(self, measurements: Measurements, *notes: str) -> None:
        self._paragraphs = ["\n".join([f"{origin(measurements)}.", *notes])]

    def add(self, *lines: str) -> None:
        self._paragraphs.append("\n".join(lines))

    def add_table(self, title: str, rows: Sequence[Sequence[object]]) -> None:
        self.add(*filter(None, [title, aligned(rows)]))

    def __str__(self) -> str:
        return "\n\n".join(filter(None, self._paragraphs))


def bars_side_by_side(
    axes: Any, groups: Sequence[str], heights: Mapping[str, Sequence[float]]
) -> None:
    """A bar in each group for each named series, with its figure on top."""
    width = 0.9 / len(heights)
    for number, (label, series) in enumerate(heights.items()):
        places = np.arange(len(groups)) + width * (number - (len(heights) - 1) / 2)
        style = {"label": label, "hatch": _HATCHES[number], "edgecolor": axes.get_facecolor()}
        axes.bar_label(axes.bar(places, series, width, **style), fmt="%.0f", fontsize=9)
    axes.set_xticks(range(len(groups)), groups)
    axes.margins(y=0.12)


def streaming_ceiling() -> float:
    """Bytes read and written a second, by the faster of two library ways to copy 1 GiB."""
    import cupy

    source = cupy.arange(2**27, dtype=np.float64)
    copies = (
        lambda a, b: b.data.copy_from_device_async(a.data, a.nbytes),
        lambda a, b: cupy.negative(a, out=b),
    )
    return 2 * source.nbytes / min(benchmark(copy, (source, source)).median for copy in copies)


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def torch_on_current_stream() -> Any:
    """A context in which torch's work goes where CuPy's does."""
    import cupy
    import torch

    handle = cupy.cuda.get_current_stream().ptr  # given 0, torch would make a new stream
    stream = torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
    return torch.cuda.stream(stream)
