"""A launch that is over, run again in another way, to see whether its result is the same."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from labkit.emulator.schedule.deadline import Deadline
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.state.region import Region
from labkit.emulator.state.report import NEVER
from labkit.results import Site


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Difference:
    what: Callable[[], str]  # a difference may be harmless, and naming it may ask the compiler
    stores: tuple[Site, ...] = ()  # where it was stored
    # Where only memory differs: which bytes do, and what the other run left in the region.
    memory: dict[Region, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True)
class Reruns:
    first: Launch
    results: dict[int, np.ndarray]  # what it made of memory
    deadline: Deadline

    def compare(self, other: Launch, last_step: int = NEVER) -> Difference | None:
        """With a `last_step`, it is a difference too if the other runs for much longer."""
        first = self.first
        with other:
            try:
                other.run(last_step, self.deadline)
            finally:
                others = other.originals.undo()
        timed_out = other.scheduler.timed_out
        if timed_out and (last_step == NEVER or other.step <= first.step):
            raise OutOfTime
        if timed_out or not other.is_over:
            return Difference(lambda: "how long the launch runs")
        ours, theirs = first.machine.report, other.machine.report
        if {each.kind for each in ours.errors} != {each.kind for each in theirs.errors}:
            return Difference(lambda: "whether the launch fails")
        if ours.ended_early or theirs.ended_early:
            return None
        memory = self._differing(other, others)
        same_output = first.machine.stdout == other.machine.stdout
        for region, (differs, _) in memory.items():
            offset = int(differs.argmax())
            stores = [each.races.latest_store(region.base, offset) for each in (first, other)]
            store, size = tuple(filter(None, stores))[:1], int(np.count_nonzero(differs))
            place = partial(first.machine.memory.places.amount, region, offset, size)
            return Difference(place, store, memory if same_output else {})
        return None if same_output else Difference(lambda: "what the kernel prints")

    def _differing(
        self, other: Launch, others: dict[int, np.ndarray]
    ) -> dict[Region, tuple[np.ndarray, np.ndarray]]:
        memory = {}
        for base, region in (self.first.originals.regions | other.originals.regions).items():
            if region.is_heap and other.plan.seed != self.first.plan.seed:
                continue  # the order of the threads decides where each allocation lies
            theirs = others.get(base, region.data)
            differs = self.results.get(base, region.data) != theirs
            if marks := other.unwritten.doubted.get(region):
                differs &= marks.data == 0  # a trial's own fill is no result
            if differs.any():
                memory[region] = differs, theirs
        return memory


@contextmanager
def rewound(first: Launch, deadline: Deadline) -> Iterator[Reruns]:
    """Inside, memory is as the launch found it. Afterwards, it is as the launch left it."""
    # The host must not see a rerun's values, nor lose its own stores, so those runs get copies.
    reached = (*first.machine.memory.arrays.values(), *first.machine.memory.regions.values())
    mapped = {region: region.data for region in reached if region.is_mapped}
    for region, data in mapped.items():
        region.move_to(data.copy())
    results = first.originals.undo()
    try:
        yield Reruns(first, results, deadline)
    finally:
        first.originals.redo(results)
        for region, data in mapped.items():
            region.move_to(data)
