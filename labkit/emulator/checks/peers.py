"""Another block of the cluster that is touched before it starts, or that exits too soon.

A cluster's blocks need not start together. So a thread must know that a block has started before
it touches it, and a block must know that all who touch it are done before it exits.
"""

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.block import Block
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.threads import Threads
from labkit.results import Finding


class Peers(Listener):
    spaces = ("shared", "tmem")

    def __init__(self, machine: Machine) -> None:
        self._machine, self._grid, self._ordering = machine, machine.grid, machine.ordering
        # For each thread and rank: whether it is known to know that that block has started.
        self._has_met = np.zeros((self._grid.size, self._grid.cluster_size), bool)
        self._visits: dict[int, Clock] = {}  # by slot: other blocks' accesses to it

    def blocks_started(self, slots: np.ndarray) -> None:
        self._has_met[self._grid.threads_in(slots).index] = False
        self._visits |= dict.fromkeys(slots.tolist(), NOTHING)

    def before_access(self, access: Access) -> None:
        footprint, threads = access.footprint, access.threads
        if isinstance(footprint, TmemTile):
            ids, slots = threads.ids[:1], np.array([footprint.slot])
        else:
            ids, slots = footprint.ids, footprint.slots
        is_remote = slots != ids // threads.stride
        for slot in np.unique(slots[is_remote]).tolist() if np.count_nonzero(is_remote) else ():
            visitors = np.unique(ids[is_remote & (slots == slot)])
            self._visit(Threads(visitors, threads.stride), slot, access.operation)

    def mbarrier_used(self, threads: Threads, barrier: MBarrier) -> None:
        if barrier.slot != threads.slot:
            self._visit(threads, barrier.slot)

    def operation_under_way(self, operation: Operation) -> None:
        assert operation.signal
        if (slot := operation.signal.barrier.slot) != operation.threads.slot:
            self._visit(operation.threads, slot, operation)

    def _visit(self, threads: Threads, slot: int, operation: Operation | None = None) -> None:
        self._machine.block_in(slot, threads)
        ordering, rank = self._ordering, slot % self._grid.cluster_size
        if not self._has_met[threads.index, rank].all():
            self._check_start(threads, slot)
            self._has_met[threads.index, rank] = True
        if operation:
            self._visits[slot] |= Clock.of(operation.ticket)
        else:
            self._visits[slot] |= Clock(ordering.known.identity[threads.index] | ordering.tick())

    def _check_start(self, threads: Threads, slot: int) -> None:
        ordering, first = self._ordering, slot * threads.stride
        start = ordering.known.identity.item(first) | ordering.started_at.item(first)
        if early := ordering.not_following(threads, start):
            rank = slot % self._grid.cluster_size
            message = (
                f"the block of rank {rank} is touched by another block of its cluster, but it may "
                "not have started yet"
            )
            fix = "put a cluster barrier before the first access to another block"
            self._machine.report.error("lifetime", message, early, fix=fix)

    def block_ended(self, block: Block) -> None:
        if not len(visits := self._visits[block.slot].tickets):
            return
        threads, report = self._grid.threads_in(np.array([block.slot])), self._machine.report
        for ticket in visits[~self._ordering.follows(threads.ids, visits)][:1].tolist():
            rank = block.slot % self._grid.cluster_size
            message = f"the block of rank {rank} exits while another block may still be touching it"
            sites = (
                self._ordering.site(ticket, "touches it"),
                report.site(threads.first, note="exits"),
            )
            fix = "put a cluster barrier before the end, or wait for all that other blocks send"
            report.add_error(Finding("lifetime", "error", message, sites, fix))
