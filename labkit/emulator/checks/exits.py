"""What a block leaves behind when it exits: TMEM, or copies that it never waited for."""

import numpy as np

from labkit.emulator.state.block import Block
from labkit.emulator.state.events import Listener
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.emulator.state.tolerances import Tolerance, compiler_owns_on_chip_memory
from labkit.results import Finding


class Exits(Listener):
    def __init__(self, machine: Machine) -> None:
        self._grid, self._report = machine.grid, machine.report
        self._ordering, self._operations = machine.ordering, machine.operations
        self._has_waited = np.zeros(machine.grid.size, bool)  # by thread, for any bulk store
        is_users = not compiler_owns_on_chip_memory(machine.job)
        self._checks_copies = is_users and Tolerance.EXIT_UNDER_A_LOAD.warns

    def blocks_started(self, slots: np.ndarray) -> None:
        self._has_waited.reshape(-1, self._grid.stride)[slots] = False

    def operations_finished(self, unit: Agent, threads: Threads) -> None:
        if unit is Agent.BULK_READ:
            self._has_waited[threads.index] = True

    def block_ended(self, block: Block) -> None:
        if block.tmem and (allocations := block.tmem.allocations.values()):
            columns = sum(each.columns for each in allocations)
            message = f"the block exits with {columns} TMEM columns that it has not freed"
            sites = tuple(each.site for each in allocations)
            self._report.add_error(Finding("lifetime", "error", message, sites))
        if not self._operations.queues:
            return
        if Agent.BULK_READ in self._operations.queues:
            self._check_stores(block)
        if self._checks_copies and Agent.COPY in self._operations.queues:
            self._check_copies(block)

    def _check_copies(self, block: Block) -> None:
        """Another thread may have waited for a thread's copies, on an mbarrier."""
        threads = self._grid.threads_in(np.array([block.slot]))
        tickets = self._operations.unfinished(Agent.COPY, threads)
        if len(tickets) and not (done := self._ordering.follows(threads.ids, tickets)).all():
            message = "the block exits while a cp.async may still be writing its shared memory"
            site = self._ordering.site(tickets.item(done.argmin()), "the last copy")
            fix = "add cp.async.wait_all before the exit"
            self._report.add(Finding("lifetime", "warning", message, (site,), fix))

    def _check_stores(self, block: Block) -> None:
        threads = self._grid.threads_in(np.array([block.slot]))
        if not Tolerance.LAST_BULK_STORES.warns:
            threads = threads.where(~self._has_waited[threads.index])
        for ticket in self._operations.unfinished(Agent.BULK_READ, threads)[:1].tolist():
            message = "the block exits while a bulk store may still be reading its shared memory"
            site, wait = self._ordering.site(ticket, "the store"), UNITS[Agent.BULK_READ].wait
            self._report.add(Finding("lifetime", "warning", message, (site,), f"add {wait}"))
