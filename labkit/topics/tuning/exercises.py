"""The checks of the exercises in `13_why_is_it_slow`. They run only on the emulator."""

from typing import Any

import numpy as np

from labkit.core.module import Module, compile
from labkit.profiling import profile
from labkit.profiling.results import duration
from labkit.topics.tuning.steps import SOURCES
from labkit.topics.tuning.transposes import profile_with_block
from labkit.views.exercises import (
    WrongAnswer,
    as_whole_number,
    as_whole_numbers,
    expect,
    expect_equal,
)
from labkit.views.picture import BadInput

_BLOCKS, _THREADS, _EACH = 4, 256, 8


def halves_the_estimate(answer: Any) -> bool:
    """Of the direct transpose, compared with blocks of 32 by 32."""
    across, down = as_whole_numbers(answer, "x", "y")
    try:
        found = profile_with_block(across, down, "h100")
    except BadInput as refusal:
        raise WrongAnswer(f"{refusal}.") from None
    wanted = (profile_with_block(32, 32, "h100").seconds or 0) / 2
    assert found.seconds
    return expect(
        found.seconds <= wanted,
        f"its estimate is {duration(found.seconds)}, bound by {found.bound}, and the aim is "
        f"{duration(wanted)} or less.",
    )


def is_the_conflicts_at_width_40(answer: Any) -> bool:
    """Those of each request that reads a column of the tile."""
    guess = as_whole_number(answer)
    kernel = compile(SOURCES / "transpose.cu", "sm_90a")["tiled<40, 32>"]
    args = np.zeros(1024, np.float32), np.zeros(1024, np.float32), 32
    lines = profile(kernel, 1, (32, 32), args, backend="emulator").lines.values()
    reads = max((each.counts for each in lines), key=lambda counts: counts.bank_conflicts)
    conflicts = reads.bank_conflicts / reads.shared_requests
    expect(guess != conflicts + 1, "that is the number of passes, and the first is no conflict.")
    direction = "more" if guess < conflicts else "fewer"
    return expect(guess == conflicts, f"a request has {direction} conflicts than {guess}.")


def is_right_and_coalesced(answer: Any) -> bool:
    expect(isinstance(answer, Module), "give the module that the %%cuda cell makes.")
    values = np.arange(_BLOCKS * _THREADS * _EACH, dtype=np.float32)
    launch = _BLOCKS, _THREADS, (values, doubled := np.zeros_like(values))
    answer["twice"](*launch, check=True)
    expect_equal("out", doubled, 2 * values)
    counts = profile(answer["twice"], *launch, backend="emulator").counts
    return expect(
        counts.sectors == counts.ideal_sectors,
        f"its results are right, but it touches {counts.sectors / counts.ideal_sectors:.2g} times "
        "as many sectors as it needs.",
    )
