"""The ticket of the wgmma, if any, whose result each register holds."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.clocks import WAITS, Agent
from labkit.emulator.threads import Threads
from labkit.ptx.syntax import Register

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine


class Accumulators:
    def __init__(self, machine: Machine) -> None:
        self.tickets: dict[Register, np.ndarray] = defaultdict(
            lambda: np.zeros(machine.size, np.int64)
        )
        self.waited_for = np.zeros(machine.size, np.int64)  # by each thread

    def reset(self, threads: Threads) -> None:
        for tickets in (*self.tickets.values(), self.waited_for):
            tickets[threads.index] = 0

    def check(self, register: Register, threads: Threads) -> None:
        tickets = self.tickets[register][threads.index]
        if (early := tickets > self.waited_for[threads.index]).any():
            machine, row = threads.machine, int(early.argmax())
            message = f"the accumulator {register.name} is read before a wait for its wgmma"
            wgmma = machine.ordering.site(int(tickets[row]), "the wgmma")
            fix = f"it needs {WAITS[Agent.WGMMA][1]}"
            machine.report.fail("race", message, threads, row, wgmma, fix=fix)
