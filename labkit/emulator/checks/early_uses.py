"""A result register or an mbarrier that is used before it is known to be ready."""

import numpy as np

from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.events import Listener
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import TIME, agent_of
from labkit.ptx.syntax import Register


class EarlyUses(Listener):
    def __init__(self, machine: Machine) -> None:
        self._ordering, self._report = machine.ordering, machine.report
        self._registers, self._operations = machine.registers, machine.operations
        self._describe = machine.describe_mbarrier

    def result_read(self, threads: Threads, register: Register) -> None:
        tickets = self._registers.owed(register)[threads.index]
        latest = int(tickets.max())
        ready = self._operations.are_finished(agent_of(latest), threads, tickets)
        if not ready.all():
            row, unit = int(ready.argmin()), UNITS[agent_of(latest)]
            message = f"the accumulator {register.name} is read before a wait for its {unit.name}"
            operation = self._ordering.site(int(tickets[row]), f"the {unit.name}")
            self._report.error(
                "race", message, threads, row, operation, fix=f"it needs {unit.wait}"
            )

    def mbarrier_used(self, threads: Threads, barrier: MBarrier) -> None:
        ordering = self._ordering
        is_own = barrier.slot == threads.slot
        if is_own and barrier.made & TIME <= ordering.known.block[threads.first]:
            return
        early = ordering.unknown(threads.ids, np.full(threads.count, barrier.made))
        if early.any():
            message = f"{self._describe(barrier)} may not be initialised yet"
            init = ordering.site(barrier.made, "its init")
            fix = f"put a {'' if is_own else 'cluster '}barrier after the init"
            self._report.error("race", message, threads, int(early.argmax()), init, fix=fix)
