"""The flags in global memory that a launch looks at, which something outside it could raise."""

from collections.abc import Callable, Hashable

import numpy as np

from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.shortcuts import Shortcut

# Is told a region's address, and the starts and ends of the flags that are about to be read there.
OnPoll = Callable[[int, np.ndarray, np.ndarray], None]


def _polled(access: Access) -> Pieces | None:
    form, pieces = access.form, access.footprint
    is_look = form.semantics.strength and form.verb != "store" and form.returns_value
    return pieces if is_look and isinstance(pieces, Pieces) and pieces.space == "global" else None


class Polls(Listener):
    def __init__(self, machine: Machine, on_poll: OnPoll) -> None:
        self._activity, self._device, self._on_poll = machine.activity, machine.device, on_poll
        self._program, self._cursor = machine.program, machine.cursor
        self._has_fence = machine.program.has_any("membar", "fence.sc", "fence.acq")
        self.rounds = 0  # in which a thread has looked at a flag
        self._loaded: dict[Hashable, Hashable] = {}  # by instruction: who read what, in this round
        self._latest_round = 0
        self._looks: dict[Hashable, tuple[int, Pieces, np.ndarray]] = {}  # with round and values

    def before_access(self, access: Access) -> None:
        if (pieces := _polled(access)) and self._can_wait(access.form):
            self._on_poll(pieces.region.base, pieces.addresses, pieces.addresses + pieces.size)

    def _can_wait(self, form: Form) -> bool:
        """Two launches that merely add to one counter are in no order."""
        program = self._program
        if form.verb == "load" or form.semantics.acquires:
            return True
        if self._has_fence and form.names[0] in program.names_read:
            return True
        return program.instructions[self._cursor.pc] in program.instructions_that_end_loops

    def after_access(self, access: Access) -> None:
        if not (pieces := _polled(access)):
            return
        now = self._activity.round
        if now != self._latest_round:
            self.rounds, self._latest_round = self.rounds + 1, now
            self._looks, self._loaded = self._since_last_change(), {}
        if access.form.verb == "load":
            # A thread that reads two flags by turns never gives way, so its rounds are very long.
            load = access.threads.ids.item(0), pieces.region.base, pieces.extent
            self.rounds += self._loaded.get(access.form) == load
            self._loaded[access.form] = load
        if self._activity.lull.quiet_rounds:
            key = access.form, pieces.region.base, pieces.extent
            self._looks[key] = now, pieces, access.values.copy()

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        """Only weak accesses have one, and those are no polls."""

    def _since_last_change(self) -> dict[Hashable, tuple[int, Pieces, np.ndarray]]:
        last_change = self._activity.round - self._activity.lull.quiet_rounds
        return {key: look for key, look in self._looks.items() if look[0] > last_change}

    @property
    def is_waiting(self) -> bool:
        """Whether a thread has looked at a flag since the launch last changed anything."""
        return bool(self._since_last_change())

    def has_news(self) -> bool:
        """Whether one of those flags has another value now."""
        for _, pieces, values in self._since_last_change().values():
            self._device.bring(pieces.region, slice(*pieces.extent))
            if pieces.read(values.dtype).tobytes() != values.tobytes():
                return True
        return False
