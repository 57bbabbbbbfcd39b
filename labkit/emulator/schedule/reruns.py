"""A launch that is over, run again in a sandbox in another way, to see if its result changes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from labkit.emulator.schedule.deadline import Deadline
from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.schedule.touched import touches_since
from labkit.emulator.state.region import Region
from labkit.emulator.state.report import NEVER
from labkit.emulator.state.sandbox import Sandbox
from labkit.emulator.state.touches import Touches, stored_bytes
from labkit.results import Site


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Results:
    """What two runs of a launch left in one region."""

    first: Launch
    other: Launch
    region: Region  # the first one's
    copy: Region  # the other's

    def spans(self) -> list[slice]:
        """They hold all that either run has written."""
        ours = self.first.snapshot.pages_of(self.region)
        for span in self.other.snapshot.pages_of(self.copy).kept_spans():
            ours.keep(span)
        return ours.kept_spans()

    def compare(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """Which of those bytes differ, and what the other run left in them."""
        self.other.snapshot.pages_of(self.copy).touch(span)
        theirs = self.copy.data[span]
        differs = self.region.data[span] != theirs
        if self.copy.doubts is not None:
            differs &= self.copy.doubts[span] == 0  # a trial's own fill is no result
        if self.region.is_mapped and differs.any():  # nor is what the host has written meanwhile
            differs &= stored_bytes(self._touches, self.region.base, span)
        return differs, theirs

    def differing(self) -> tuple[int, int]:
        """The first byte that differs, and how many do."""
        offset, count = 0, 0
        for span in self.spans():
            differs, _ = self.compare(span)
            if not count:
                offset = span.start + int(differs.argmax())
            count += int(np.count_nonzero(differs))
        return offset, count

    @cached_property
    def _touches(self) -> list[Touches]:
        return [*touches_since(self.first, 0), *touches_since(self.other, 0)]


@dataclass(frozen=True)
class Difference:
    what: Callable[[], str]  # a difference may be harmless, and naming it may ask the compiler
    stores: tuple[Site, ...] = ()  # where it was stored
    memory: dict[Region, Results] = field(default_factory=dict)  # where only memory differs


def in_sandbox(first: Launch, plan: Plan) -> Plan:
    """On a copy of the memory that the first launch found."""
    return replace(plan, memory=Sandbox(first.snapshot))


def compare(
    first: Launch, other: Launch, deadline: Deadline, last_step: int = NEVER
) -> Difference | None:
    """Run the other. With a `last_step`, it is a difference too if that runs for much longer."""
    with other:
        other.run(last_step, deadline)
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
    same_output = first.machine.stdout == other.machine.stdout
    differing = {each: each.differing() for each in _results(first, other)}
    memory = {each.region: each for each, (_, size) in differing.items() if size}
    if not memory:
        return None if same_output else Difference(lambda: "what the kernel prints")
    region, results = next(iter(memory.items()))
    offset, size = differing[results]
    stores = [each.races.latest_store(region.base, offset) for each in (first, other)]
    place = partial(first.machine.memory.places.amount, region, offset, size)
    return Difference(place, tuple(filter(None, stores))[:1], memory if same_output else {})


def _results(first: Launch, other: Launch) -> Iterable[Results]:
    sandbox = other.plan.memory
    assert isinstance(sandbox, Sandbox)
    for pages in first.snapshot.lasting_pages():  # even those that only the other run touched
        region = pages.region
        if region.is_heap and other.plan.seed != first.plan.seed:
            continue  # the order of the threads decides where each allocation lies
        yield Results(first, other, region, sandbox.copy_of(region))
