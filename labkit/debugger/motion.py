"""The ways to move through a launch, as one warp sees it."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice, takewhile
from typing import Any, Self

from labkit import emulator
from labkit.core.options import whole_number
from labkit.debugger.lines import Lines
from labkit.hardware.targets import WARP
from labkit.ptx.syntax import Location
from labkit.results import Finding
from labkit.results.findings import linear_index

_UNITS = ("line", "instruction")
_Test = Callable[[emulator.Moment, bool], bool]  # with whether the warp has just come to that line


def linear(name: str, index: Any, shape: tuple[int, int, int]) -> int:
    """A thread or block, given as a number or as (x, y, z)."""
    sizes = shape if isinstance(index, tuple) else (math.prod(shape), 1, 1)
    given = [whole_number(name, n, -math.inf) for n in (index if sizes is shape else (index,))]
    nearest = [min(max(n, 0), size - 1) for n, size in zip(given, sizes, strict=False)]
    if nearest != given:
        shown = tuple(nearest) if isinstance(index, tuple) else nearest[0]
        raise ValueError(f"there is no {name} {index}. The nearest is {name} {shown}")
    return linear_index(given, sizes)


def position_name(number: int, shape: tuple[int, int, int]) -> str:
    width, height, _ = shape
    if math.prod(shape) == width:
        return str(number)
    return str((number % width, number // width % height, number // (width * height)))


class Motion:
    """The launch takes the course that its seed gives it, so other warps move meanwhile."""

    def __init__(
        self, replay: emulator.Replay, seed: int | None = None, optimised: bool = False
    ) -> None:
        """It steps through the debug build, unless `optimised` asks for the code as launched."""
        self._walk = walk = emulator.Walk(replay, seed, debug_build=not optimised)
        self._replay, self._seed, self._job, self._binary = replay, seed, walk.job, walk.binary
        self.has_names, self._lines = walk.is_debug_build, Lines(walk.binary, walk.instructions)
        self._all_findings: list[Finding] | None = None
        self.warp = 0
        self.message = ""  # why the latest move ended where it did, if that needs saying
        self.finding: Finding | None = None  # the one that it stands just before

    @property
    def block(self) -> int:
        return self._walk.block

    @property
    def block_name(self) -> str:
        """Its number, or in a grid of several dimensions its (x, y, z)."""
        return position_name(self.block, self._job.blocks)

    @property
    def steps(self) -> int:
        """The instructions that the launch has executed, each for any number of threads."""
        return self._walk.step

    @property
    def finished(self) -> bool:
        return self._walk.is_over

    @property
    def warp_count(self) -> int:
        return math.ceil(math.prod(self._job.block) / WARP)

    @property
    def is_resident(self) -> bool:
        """Whether the block has started, and has not made way for another."""
        return self._walk.slot is not None

    def warps(self) -> list[emulator.Place]:
        """Each part of each of the block's warps that has not exited."""
        return emulator.Look(self._walk).places() if self.is_resident else []

    @property
    def place(self) -> emulator.Place | None:
        """Of the chosen warp's parts, the one that goes next."""
        own, coming = [each for each in self.warps() if each.warp == self.warp], self._walk.moment()
        next_pc = coming[0].pc if coming and coming[0].lanes(self.warp) else None
        return min(own, key=lambda each: (each.pc != next_pc, bool(each.waiting)), default=None)

    def select(self, warp: int | None = None, block: Any = None) -> Self:
        """Choose what is stepped and shown. The launch does not move."""
        chosen = self.warp if warp is None else linear("warp", warp, (self.warp_count, 1, 1))
        if block is not None:
            self._walk.follow(linear("block", block, self._job.blocks))
        self.warp = chosen
        return self

    def step(self, by: str = "line") -> Self:
        """Until the warp comes to another line, or to its next instruction."""
        is_small = self._is_small(by)
        return self._advance(lambda _, is_new_line: is_small or is_new_line)

    def back(self, by: str = "line") -> Self:
        """To where the warp last came to a line, or to its last instruction."""
        is_small = self._is_small(by)
        moments = islice(self._past(self.warp), 1) if is_small else self._on_last_line(self.warp)
        return self.go_to(next((each.step for each in moments), 0))

    def go_to(self, step: int) -> Self:
        """To where the launch has executed that many instructions. 0 is its start."""
        self._begin_move()
        self._walk.go_to(whole_number("step", step))
        return self._end_move()

    def run_to_barrier(self) -> Self:
        """Until the warp comes to another barrier, or to a wait on an mbarrier."""
        coming = self._walk.moment()
        here = [*islice(self._past(self.warp), 1), *(coming[:1] if coming else ())]
        has_left = not any(self._lines.is_barrier[m.pc] and m.lanes(self.warp) for m in here)

        def is_there(moment: emulator.Moment, is_new_line: bool) -> bool:
            nonlocal has_left
            has_left |= is_new_line
            return has_left and self._lines.is_barrier[moment.pc]

        return self._advance(is_there)

    def run_to(self, line: int, file: str | None = None) -> Self:
        """Until the warp next comes to that line.

        If it never does, to where it was last there. Failing that, to the first warp that does.
        """
        goal, other = self._lines.chosen(line, file), None
        who, start = f"Warp {self.warp} of block {self.block_name}", self.steps
        is_there = bool(self.place and self._lines.of[self.place.pc] == goal)
        last_visit = self._last_visit(goal)
        self._begin_move()
        for moment, threads, is_new_line in self._onward(counts_first=not self.steps):
            if self._lines.of[moment.pc] == goal:
                if is_new_line and not self._returns_to(goal):
                    return self._end_move()
                if not (other or moment.lanes(self.warp)):
                    other = moment.step, *self._walk.first_of(threads)
            if (other or is_there or last_visit is not None) and self._walk.has_exited(self.warp):
                break
        if is_there:
            self._focus(start, self.block, self.warp * WARP)
            return self._end_move(f"{who} is at line {line} now, and does not come to it again.")
        if last_visit is not None:
            self._focus(last_visit, self.block, self.warp * WARP)
            return self._end_move(f"{who} had passed line {line}, so the launch has gone back.")
        if other:
            self._focus(*other)
            return self._end_move(f"{who} never comes to line {line}, so this is a warp that does.")
        if self.finished and not self._walk.ended_early:
            self._focus(start, self.block, self.warp * WARP)
        return self._end_move(f"No thread comes to line {line}.")

    def _last_visit(self, line: Location) -> int | None:
        """The step at which the warp last came to that line."""
        since = dropwhile(lambda each: self._lines.of[each.pc] != line, self._past(self.warp))
        steps = [m.step for m in takewhile(lambda each: self._lines.of[each.pc] == line, since)]
        return steps[-1] if steps else None

    def run_to_finding(self) -> Self:
        """To just before the next one. After the last, to the first again."""
        if self._all_findings is None:
            found = emulator.findings_of(self._replay, self._seed, self.has_names)
            self._all_findings = sorted(found, key=lambda each: each.step or math.inf)
        later = [f for f in self._all_findings if f.step is None or f.step > self.steps + 1]
        if chosen := [each for each in later if each is not self.finding] or self._all_findings:
            return self.go_before(chosen[0])
        message = "The launch ran to its end with no finding."
        # Some mistakes, such as an early use of an MMA's registers, show only in the real code.
        if self.has_names and (hidden := emulator.findings_of(self._replay, self._seed, False)):
            message = f"Only the optimised code has a finding, so use optimised=True: {hidden[0]}"
        return self._advance(lambda *_: False, message, stops_at_exit=False)

    def go_before(self, finding: Finding) -> Self:
        """To just before one of this launch's findings, with its thread's warp chosen."""
        self._begin_move()
        block, thread = self.block, self.warp * WARP
        if site := next(iter(finding.sites), None):
            block = linear("block", site.block, self._job.blocks)
            thread = linear("thread", site.thread, self._job.block)
        self._focus(max((finding.step or 0) - 1, 0), block, thread)
        if site and finding.step is None and (site.file, site.line) in self._lines.of:
            self.run_to(site.line, site.file)
        self.finding = finding
        return self

    def _returns_to(self, line: Location) -> bool:
        """Whether the warp is only coming back from a function that the line called."""
        latest = (self._lines.instructions[each.pc] for each in islice(self._past(self.warp), 1))
        return any(each.name.startswith("ret") or line in each.locations for each in latest)

    def _focus(self, step: int, block: int, thread: int) -> None:
        if block != self.block:
            self._walk.go_to(0)
            self._walk.follow(block)
        self._walk.go_to(step)
        self.warp = thread // WARP

    def _is_small(self, by: str) -> bool:
        if by not in _UNITS:
            raise ValueError(f"a step is by 'line' or by 'instruction', not {by!r}")
        return by == "instruction"

    def _past(self, warp: int) -> Iterator[emulator.Moment]:
        """That warp's moments, the latest first."""
        return (each for each in reversed(self._walk.history) if each.lanes(warp))

    def _last_line(self, warp: int) -> Location | None:
        return next(filter(None, (self._lines.of[each.pc] for each in self._past(warp))), None)

    def _on_last_line(self, warp: int) -> list[emulator.Moment]:
        """Its moments since it last came to a new line, in order."""
        line = self._last_line(warp)
        own = takewhile(lambda each: self._lines.of[each.pc] in (None, line), self._past(warp))
        return list(dropwhile(lambda each: not self._lines.of[each.pc], reversed(list(own))))

    def _onward(self, counts_first: bool = False) -> Iterator[tuple[emulator.Moment, Any, bool]]:
        """Also whether the warp comes to a new line. Its first moment is where it stands now."""
        line, has_moved = self._last_line(self.warp), counts_first
        deadline = time.monotonic() + self._job.timeout
        for moment, threads in self._walk.onward(deadline=deadline):
            is_own, here = bool(moment.lanes(self.warp)), self._lines.of[moment.pc]
            yield moment, threads, is_own and has_moved and here not in (None, line)
            line, has_moved = (here or line, True) if is_own else (line, has_moved)
        if not self.finished:
            self.message = f"The move stopped at the time-out of {self._job.timeout:g} s."

    def _advance(self, is_there: _Test, otherwise: str = "", stops_at_exit: bool = True) -> Self:
        self._begin_move()
        has_moved = False
        for moment, _, is_new_line in self._onward():
            if moment.lanes(self.warp):
                if has_moved and is_there(moment, is_new_line):
                    return self._end_move()
                has_moved = True
            elif stops_at_exit and self._walk.has_exited(self.warp):
                return self._end_move("This warp has exited. Choose another warp, or go back.")
        return self._end_move(otherwise)

    def _begin_move(self) -> None:
        self.message, self.finding = "", None

    def _end_move(self, message: str = "") -> Self:
        """An error that ends the launch leaves it half way through a step, so that is undone."""
        if self._walk.ended_early:
            fatal = self._walk.findings[-1]
            self._walk.rewind(self.steps - 1)
            self.finding, message = fatal, "The launch cannot go on past this finding."
        self.message = self.message or message
        return self
