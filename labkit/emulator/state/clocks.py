"""Vector clocks: the latest ticket of each agent that someone knows of.

A clock is only a recipe until it is asked a question. Most are never asked: when 40,000 blocks add
to one counter, each learns of all before it, and only the last looks at what they wrote.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from labkit.emulator.state.tickets import (
    BLOCK_ONLY,
    KIND,
    KIND_SHIFT,
    MARKS,
    RELAXED,
    TIME,
    Agent,
    is_covered,
    mark_covered,
    recast,
)
from labkit.support.loops import inner_loop

_LONGEST = 2**16
_BACKLOG = 4096  # tickets that a recipe may gather, beyond what its ready parts hold
_DEEPEST = 32  # changes inside changes
_serials = itertools.count()
_NO_TICKETS = np.zeros(0, np.int64)


class Clock:
    """It never changes, so threads that know the same share one. `a | b` knows what either does."""

    __slots__ = (
        "_answers _backlog _change _depth _parts _size _tickets last_joined marks serial".split()
    )

    def __init__(
        self,
        *parts: Clock | np.ndarray,
        change: Callable[[np.ndarray], np.ndarray] | None = None,
        marks: int | None = None,
    ) -> None:
        """All the tickets of `parts`, after `change`, which leaves them with at most `marks`."""
        self.serial, self.last_joined = next(_serials), -1
        self._parts, self._change = parts, change
        self._tickets: np.ndarray | None = None
        self._answers: dict[int, bool] = {}
        own = inherited = backlog = size = depth = 0
        for part in parts:
            if isinstance(part, Clock):
                inherited |= part.marks
                if part._backlog > backlog:
                    backlog = part._backlog
                if part._size > size:
                    size = part._size
                if part._depth > depth:
                    depth = part._depth
            else:
                own += len(part)
        self.marks: int = inherited if marks is None else marks
        self._backlog: int = backlog + own + 8
        self._size: int = size
        self._depth: int = depth + (change is not None)
        if self._backlog > _BACKLOG + size or self._depth > _DEEPEST:
            self._work_out()

    @classmethod
    def of(cls, *tickets: int) -> Clock:
        return cls(np.array(tickets, np.int64))

    def __or__(self, other: Clock) -> Clock:
        if other is self or other is NOTHING or other.serial == self.last_joined:
            return self
        if self is NOTHING or self.serial == other.last_joined:
            return other
        joined = Clock(self, other)
        joined.last_joined = other.serial
        return joined

    @property
    def tickets(self) -> np.ndarray:
        """Sorted, with one for each agent."""
        return self._work_out() if self._tickets is None else self._tickets

    def covers(self, tickets: np.ndarray, visibly: bool = False) -> np.ndarray:
        """Which are known to be over. `visibly`, their stores must have been published too."""
        covered = np.empty(len(tickets), bool)
        mark_covered(tickets, self.tickets, covered)
        if self.marks & BLOCK_ONLY and not visibly:
            covered |= self.covers(tickets | BLOCK_ONLY, visibly=True)
        return covered

    def covers_one(self, ticket: int) -> bool:
        """The warps of a block share a clock, and often ask it about the same ticket."""
        if self is NOTHING:  # which outlives the launch, and so must not gather answers
            return False
        if (answer := self._answers.get(ticket)) is None:
            own = self.tickets.data  # a memory view, which gives Python's own integers
            answer = _has(own, ticket) if ticket & KIND else is_covered(own, ticket)
            if self.marks & BLOCK_ONLY and not answer:
                answer = is_covered(own, ticket | BLOCK_ONLY)
            self._answers[ticket] = answer
        return answer

    def unpublished(self) -> Clock:
        """As another block learns it at `.cta` scope: ordinary stores are over, but not visible."""

        def mark(tickets: np.ndarray) -> np.ndarray:
            return tickets | BLOCK_ONLY * _are_plain(tickets)

        return Clock(self, change=mark, marks=self.marks | BLOCK_ONLY)

    def relaxed(self) -> Clock:
        """As a `.relaxed` arrival passes it on: ordinary accesses are issued, but not ordered."""

        def mark(tickets: np.ndarray) -> np.ndarray:
            return tickets | RELAXED * _are_plain(tickets)

        return Clock(self, change=mark, marks=self.marks | RELAXED)

    def unmarked(self) -> Clock:
        """All that is known to have happened, whether or not its effect on memory can be seen."""
        return Clock(self, change=lambda tickets: tickets & ~MARKS, marks=0) if self.marks else self

    def _work_out(self) -> np.ndarray:
        arrays, pending, seen = [_NO_TICKETS], list(self._parts), set()
        while pending:
            part = pending.pop()
            if not isinstance(part, Clock):
                arrays.append(part)
            elif part.serial not in seen:
                seen.add(part.serial)
                # What is changed is usually shared, so it is worth working out for good.
                if part._tickets is not None or part._change or self._change:
                    arrays.append(part.tickets)
                else:
                    pending += part._parts
        merged = np.concatenate(arrays)
        if self._change:
            merged = self._change(merged)
            if self.marks & RELAXED:  # no other mark can weaken such a ticket further
                merged = np.where(merged & RELAXED, merged & ~MARKS | RELAXED, merged)
        merged = _latest(merged)
        if len(merged) > _LONGEST:  # forget which thread of a block: that can only hide a race
            merged = _latest(np.where(_are_plain(merged), recast(merged, Agent.BLOCK), merged))
        self._tickets, self._parts, self._change = merged, (), None
        self._size, self._backlog, self._depth = len(merged), 0, 0
        return merged


def _has(tickets: memoryview, ticket: int) -> bool:
    """Python's own binary search is quicker than to interpret the one that numba compiles."""
    place = bisect_left(tickets, ticket)
    return place < len(tickets) and tickets[place] ^ ticket <= TIME


def _are_plain(tickets: np.ndarray) -> np.ndarray:
    """Which are threads' own, and not a unit's."""
    return tickets & KIND <= Agent.BLOCK << KIND_SHIFT


def _latest(tickets: np.ndarray) -> np.ndarray:
    tickets.sort(kind="stable")  # which is quick on sorted runs
    return tickets[: _keep_latest(tickets)].copy()


@inner_loop
def _keep_latest(tickets: np.ndarray) -> int:
    """Move the last of each agent's sorted tickets to the front, and count them."""
    count = 0
    for n in range(len(tickets)):
        is_last = n + 1 == len(tickets) or tickets[n + 1] ^ tickets[n] > TIME
        if is_last and tickets[n] & TIME:
            tickets[count] = tickets[n]
            count += 1
    return count


NOTHING = Clock()  # its serial is 0
