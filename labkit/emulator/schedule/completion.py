"""When an operation that signals an mbarrier completes. Hardware may choose any moment."""

from collections.abc import Container

from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.events import Listener
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent

# A late MMA shows a wait with the wrong parity, which an early one would let through.
_LATE_UNITS = frozenset({Agent.MMA}), frozenset(Agent), frozenset[Agent]()


def late_units(seed: int) -> frozenset[Agent]:
    return _LATE_UNITS[seed % len(_LATE_UNITS)]


class Completion(Listener):
    """At once, or for the `late` units only when a wait cannot go on without it."""

    def __init__(self, machine: Machine, late: Container[Agent]) -> None:
        self._machine, self._late = machine, late

    def operation_under_way(self, operation: Operation) -> None:
        if operation.unit not in self._late:
            self._machine.complete(operation, self._machine.block_of(operation.threads).cluster)

    def mbarrier_awaited(self, threads: Threads, barrier: MBarrier) -> None:
        cluster, phase = self._machine.block_of(threads).cluster, barrier.phase
        in_flight = cluster.in_flight
        for needed in [
            each for each in in_flight if each.signal and each.signal.barrier is barrier
        ]:
            if barrier.phase != phase:
                return
            # A unit finishes one thread's operations in order.
            for each in in_flight[: in_flight.index(needed) + 1]:
                if (each.unit, each.threads.first) == (needed.unit, needed.threads.first):
                    self._machine.complete(each, cluster)
