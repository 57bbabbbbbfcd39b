"""Profiling every launch that a function or a whole program makes."""

import atexit
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from labkit.device.launches import profilers
from labkit.emulator import Plan
from labkit.profiling.cards import Card, card_named
from labkit.profiling.launch import profile_of
from labkit.profiling.profiles import Profile, Profiles
from labkit.results import KernelError

# A kernel's later launches with the same grid and block count as the last of these.
_MOST_OF_ONE_SHAPE = 4


@contextmanager
def before_each_launch(profiler: Callable[[Plan], bool]) -> Iterator[None]:
    """`profiler` returns whether the launch is still to run."""
    profilers.append(profiler)
    try:
        yield
    finally:
        profilers.remove(profiler)


class ProgramProfiler:
    """A program may launch a kernel thousands of times, so only the first few are profiled."""

    def __init__(self, card: Card, blocks: int | None = None) -> None:
        self._card, self._blocks = card, blocks
        self._by_shape: dict[Hashable, list[Profile]] = defaultdict(list)
        self.profiles = Profiles()

    def __call__(self, plan: Plan) -> bool:
        job = plan.job
        earlier = self._by_shape[
            plan.binary.identity, job.entry, job.blocks, job.block, job.shared_mem
        ]
        if len(earlier) == _MOST_OF_ONE_SHAPE:
            earlier[-1].launches += 1
            return True
        try:
            earlier.append(profile_of(plan, self._card, self._blocks))
            self.profiles.append(earlier[-1])
        except KernelError as error:  # the launch itself will report that, if it is a mistake
            self.note(f"{job.name} was not profiled: {error.findings[-1].message}")
        except ValueError as error:
            self.note(f"{job.name} was not profiled: {error}")
        return True

    def note(self, text: str) -> None:
        if text not in self.profiles.notes:
            self.profiles.notes.append(text)


def profile_this_process(card: str) -> None:
    """For a Python process under `labkit exec --profile`."""
    profiler = ProgramProfiler(card_named(card))
    profilers.append(profiler)

    @atexit.register
    def report() -> None:
        if profiler.profiles or profiler.profiles.notes:
            print(profiler.profiles, file=sys.stderr)
