"""A dependent launch, which may begin before the launch in front of it has ended.

It is still run afterwards. But each access that it makes before its `griddepcontrol.wait` is
checked against whatever could have been running then.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labkit.device.history import History, Race, Record, Remedy, races_between
from labkit.device.work import Work
from labkit.emulator import WRITES, Touches


def earliest_start(work: Work) -> int:
    """The number of the latest work in its lane that is over before any of its threads begins."""
    in_front = next((each for each in work.after if each.lane is work.lane), None)
    if not (in_front and in_front.trigger):
        return work.number - 1
    by_others = (each.clock.get(work.lane, 0) for each in work.after if each is not in_front)
    return max([in_front.trigger.follows, *by_others])


def early_races(history: History, work: Work, start: int, touches: Touches) -> Iterator[Race]:
    """`start` is the work's `earliest_start`."""
    for record in history.unordered_with(work.clock | {work.lane: start}, touches.base):
        if record.work.lane is work.lane and record.work is not work:
            for race in races_between(record.work, _unfinished(record), work, touches):
                yield replace(race, remedy=Remedy.DEPENDENCY_WAIT)


def _unfinished(record: Record) -> Touches:
    """When a launch lets the next begin, its loads so far are over. Its stores need a fence too."""
    trigger, touches = record.work.trigger, record.touches
    assert trigger
    is_late = np.isin(touches.instructions, list(trigger.late_instructions))
    return touches.where(is_late | ((touches.modes & WRITES != 0) & ~touches.are_fenced))
