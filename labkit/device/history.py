"""Finding races between pieces of work: two touches of a byte, one a write, that nothing orders.

Whichever of the two runs later finds the other here, so the order in which they ran plays no part.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from labkit.device.work import Clock, Work, join
from labkit.emulator import SIGNAL, STRONG, SYSTEM, UNCHANGED, WRITES, Touches


@dataclass(frozen=True, eq=False)
class Record:
    work: Work
    touches: Touches
    earlier: Clock  # what was ordered before these touches

    def unknown_to(self, clock: Clock) -> Touches:
        """A launch that has not been waited for may still have announced some by a flag."""
        if self.work not in clock:
            return self.touches
        return self.touches.where(self.touches.epochs > clock[self.work])


@dataclass(frozen=True)
class Side:
    """One run of the bytes that a piece of work touched."""

    work: Work
    touches: Touches
    run: int

    @property
    def writes(self) -> bool:
        return bool(self.touches.modes[self.run] & WRITES)


class Remedy(Enum):
    WAIT = auto()
    FENCE = auto()  # the later work has seen a flag of the earlier, which had no fence before it
    DEPENDENCY_WAIT = auto()


@dataclass(frozen=True)
class Race:
    sides: tuple[Side, Side]  # the one that ran first, and then the other
    bytes: range  # that both touch, counted from the start of the region
    stores_same_values: bool  # two launches of one kernel do, as a benchmark's often will
    remedy: Remedy = Remedy.WAIT


def races_between(earlier: Work, these: Touches, later: Work, those: Touches) -> Iterator[Race]:
    """For two unordered pieces of work: one race for each pair of instructions."""
    if (
        not len(these.starts)
        or these.starts[0] >= those.ends[-1]
        or those.starts[0] >= these.ends[-1]
    ):
        return
    firsts, seconds = these.overlaps(those.starts, those.ends)
    one, other = these.modes[firsts], those.modes[seconds]
    strength = STRONG if later.lane else SYSTEM  # the host is outside a device's scope
    conflicts = ((one | other) & WRITES != 0) & (one & other & strength == 0)
    if later.lane and ((one | other) & SIGNAL).any():
        conflicts &= ~(_is_flag(one, other) | _is_flag(other, one))
    firsts, seconds = firsts[conflicts], seconds[conflicts]
    pairs = these.instructions[firsts].astype(np.int64) << 32 | those.instructions[seconds]
    for row in np.sort(np.unique(pairs, return_index=True)[1]):
        first, second = int(firsts[row]), int(seconds[row])
        start = max(these.starts[first], those.starts[second])
        end = min(these.ends[first], those.ends[second])
        is_same_store = earlier.task.name == later.task.name and (
            these.instructions[first] == those.instructions[second]
        )
        is_same = bool(is_same_store and those.modes[second] & UNCHANGED)
        lacks_fence = earlier in later.clock and not these.are_fenced[first]
        sides = Side(earlier, these, first), Side(later, those, second)
        yield Race(sides, range(start, end), is_same, Remedy.FENCE if lacks_fence else Remedy.WAIT)


def _is_flag(copies: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Given their modes: a small copy may write what a kernel polls, or read a volatile word."""
    only_polls = (kernels & STRONG != 0) & (kernels & (WRITES | UNCHANGED) != WRITES)
    is_allowed = np.where(copies & WRITES, only_polls, kernels & SYSTEM != 0)
    is_flag: np.ndarray = (copies & SIGNAL != 0) & is_allowed
    return is_flag


class History:
    """What each piece of work touched, for as long as later work could be unordered with it."""

    def __init__(self) -> None:
        # By region and then by lane, the oldest first. A record replaces one with the same key.
        self._records: dict[int, dict[Hashable, dict[Hashable, Record]]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._records)

    def unordered_with(self, clock: Clock, base: int) -> Iterator[Record]:
        """The records of the region at `base` whose work is not known to be over."""
        for records in self._records.get(base, {}).values():
            for record in reversed(records.values()):
                if record.work.is_known_to(clock):
                    break
                yield record

    def races_of(self, work: Work, touches: Touches) -> Iterator[Race]:
        for record in self.unordered_with(work.clock, touches.base):
            yield from races_between(record.work, record.unknown_to(work.clock), work, touches)

    def add(self, work: Work, touches: Touches) -> None:
        records = self._records[touches.base].setdefault(work.lane, {})
        # Whatever races with a lane's earlier touches also races with the same ones made later.
        key = touches.shape
        records.pop(key, None)
        records[key] = Record(work, touches, work.clock | {work.lane: work.number - 1})

    def announced(
        self, clock: Clock, base: int, starts: np.ndarray, ends: np.ndarray, strength: int = STRONG
    ) -> Clock:
        """What is new to one who has that clock, and who reads these bytes as flags."""
        news: Clock = {}
        for record in self.unordered_with(clock, base):
            touches = record.touches
            runs, _ = touches.overlaps(starts, ends)
            raised = runs[touches.modes[runs] & (WRITES | strength) == WRITES | strength]
            epoch = int(touches.epochs[raised].max(initial=-1))
            if epoch > clock.get(record.work, -1):
                join(news, record.earlier | {record.work: epoch})
            elif strength == STRONG and (touches.modes[runs] == WRITES | SIGNAL).any():
                join(news, record.earlier)  # but not the copy itself, with which an atomic races
        return {key: number for key, number in news.items() if number > clock.get(key, -1)}

    def forget_known(self, clock: Clock) -> None:
        """For a clock that all work from now on will have."""
        for base, lanes in list(self._records.items()):
            for lane, records in list(lanes.items()):
                while records and records[oldest := next(iter(records))].work.is_known_to(clock):
                    del records[oldest]
                if not records:
                    del lanes[lane]
            if not lanes:
                del self._records[base]

    def forget_region(self, base: int) -> None:
        self._records.pop(base, None)
