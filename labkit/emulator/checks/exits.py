"""What a block leaves behind when it exits: TMEM, or a store that nothing can wait for."""

import numpy as np

from labkit.emulator.state.block import Block
from labkit.emulator.state.events import Listener
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.tickets import Agent
from labkit.results import Finding


class Exits(Listener):
    def __init__(self, machine: Machine) -> None:
        self._grid, self._report = machine.grid, machine.report
        self._ordering, self._operations = machine.ordering, machine.operations

    def block_ended(self, block: Block) -> None:
        if block.tmem and (allocations := block.tmem.allocations.values()):
            columns = sum(each.columns for each in allocations)
            message = f"the block exits with {columns} TMEM columns that it has not freed"
            sites = tuple(each.site for each in allocations)
            self._report.add_error(Finding("lifetime", "error", message, sites))
        if Agent.BULK_READ in self._operations.queues:
            self._check_stores(block)

    def _check_stores(self, block: Block) -> None:
        """CUTLASS leaves its last committed stores to the exit, and an H100 finishes them."""
        threads = self._grid.threads_in(np.array([block.slot]))
        for ticket in self._operations.uncommitted(Agent.BULK_READ, threads)[:1].tolist():
            message = "the block exits with a bulk store that was never committed"
            site, wait = self._ordering.site(ticket, "the store"), UNITS[Agent.BULK_READ].wait
            self._report.add_warning(
                Finding("lifetime", "warning", message, (site,), f"add {wait}")
            )
