"""Moving through a launch. To go back is to run it again, since a seed always takes one course."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from labkit.emulator.debug.notes import Notes
from labkit.emulator.debug.replay import Replay
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.state.events import Listener
from labkit.emulator.state.threads import Threads
from labkit.hardware.targets import WARP
from labkit.results import Finding, Site

_REMEMBERED = 100_000  # of a block's moments. Those before are found by running it again


class Moment(NamedTuple):
    """Some threads are about to execute an instruction."""

    step: int  # how many the launch has done
    pc: int
    threads: int  # a bit for each of the followed block's

    def lanes(self, warp: int) -> int:
        return self.threads >> warp * WARP & 2**WARP - 1


class Walk:
    """It follows one block, whose moments so far are its `history`."""

    def __init__(self, replay: Replay, seed: int | None, debug_build: bool) -> None:
        """It takes the debug build only if that is asked for, and the emulator can run it."""
        self._replay, self._seed = replay, seed
        self.is_debug_build = debug_build and replay.debug_plan is not None
        self.block = 0
        self.history: deque[Moment] = deque(maxlen=_REMEMBERED)
        self._has_forgotten = False
        self.launch, self.notes = self._begin()
        plan = self.launch.plan
        self.binary, self.job = plan.binary, plan.job
        self.instructions = plan.code.program.instructions

    def _begin(self, *others: Callable[[Launch], Listener]) -> tuple[Launch, Notes]:
        launch = Launch(self._replay.plan(self._seed, self.is_debug_build))
        notes = Notes(launch.machine, notes_registers=self.is_debug_build)
        for listener in (*notes.listeners, *(make(launch) for make in others)):
            launch.machine.listeners.add(listener)
        for base in self._replay.images:  # so that each can be looked at before it is used
            launch.machine.memory.region_at(base)
        launch.upcoming()
        return launch, notes

    @property
    def step(self) -> int:
        return self.launch.step

    @property
    def is_over(self) -> bool:
        return self.launch.is_over

    @property
    def ended_early(self) -> bool:
        return self.launch.machine.report.ended_early

    @property
    def findings(self) -> list[Finding]:
        return self.launch.machine.report.findings

    @property
    def stdout(self) -> str:
        return self.launch.machine.stdout.decode(errors="replace")

    @property
    def is_too_large_for_debug_build(self) -> bool:
        return not self.launch.machine.report.names.is_quick

    @property
    def could_take_debug_build(self) -> bool:
        return self._replay.debug_plan is not None

    def site(self, thread: int, pc: int) -> Site:
        return self.launch.machine.report.site(thread, pc)

    def first_of(self, threads: Threads) -> tuple[int, int]:
        """Its block, and its number in that block."""
        return self.launch.machine.grid.block_numbers.item(threads.slot), threads.in_block.item(0)

    def has_exited(self, warp: int) -> bool:
        """For a warp of the followed block."""
        grid, slot = self.launch.machine.grid, self.slot
        if slot is None:
            return bool(self.history)
        return not grid.live_lanes[slot * grid.stride // WARP + warp]

    @property
    def slot(self) -> int | None:
        """Where the followed block is, or was if no other has taken its place."""
        grid = self.launch.machine.grid
        slots = np.flatnonzero((grid.block_numbers == self.block) & self.notes.used_slots)
        return int(slots[0]) if len(slots) else None

    def follow(self, block: int) -> None:
        if block != self.block:
            self.block = block
            self._retrace(self.step)

    def go_to(self, step: int) -> None:
        if step < self.step:
            self.rewind(step)
        for _ in self.onward(last_step=step):
            pass

    def rewind(self, step: int, *listeners: Callable[[Launch], Listener]) -> None:
        """Run it again, up to a step that it has passed."""
        while self.history and self.history[-1].step >= step:
            self.history.pop()
        self.launch.machine.listeners.clear()
        self.launch, self.notes = self._begin(*listeners)
        self.launch.run(step)
        self.launch.upcoming()
        if self._has_forgotten and len(self.history) < _REMEMBERED // 2:
            self._retrace(step)

    def _retrace(self, step: int) -> None:
        self.history.clear()
        self._has_forgotten = False
        self.rewind(0)
        self.go_to(step)

    def moment(self) -> tuple[Moment, Threads] | None:
        """The next one, with all of its threads in any block. None once the launch is over."""
        if not (upcoming := self.launch.upcoming()):
            return None
        (pc, threads), grid = upcoming, self.launch.machine.grid
        slot = self.slot
        bits = 0 if slot is None else threads.bits >> slot * grid.stride & (1 << grid.stride) - 1
        return Moment(self.step, pc, bits), threads

    def onward(
        self, last_step: float = np.inf, deadline: float = np.inf
    ) -> Iterator[tuple[Moment, Threads]]:
        """Each moment is given before it happens, so to leave the loop is to stop at it."""
        while (coming := self.moment()) and self.step < last_step and time.monotonic() < deadline:
            yield coming
            moment = coming[0]
            try:
                self.launch.run(moment.step + 1)
            except KeyboardInterrupt:  # it may have come in the middle of an instruction
                self.rewind(moment.step)
                raise
            if moment.threads:
                self._has_forgotten |= len(self.history) == _REMEMBERED
                self.history.append(moment)
