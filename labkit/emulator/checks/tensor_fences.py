"""The fences that the ISA asks for around wgmma and tcgen05. Kernels often work without them."""

from collections import defaultdict

import numpy as np

from labkit.emulator.checks.tmem_races import TmemRaces
from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import TmemTile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.program import Program
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import TIME, Agent, agent_of, thread_of
from labkit.emulator.state.tolerances import Tolerance
from labkit.job import Binary
from labkit.ptx.syntax import Register
from labkit.results.languages import Language

_BEFORE, _AFTER = "tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync"


class WgmmaFences(Listener):
    """One must come before the first wgmma, and again after a wait and a read of results."""

    _FENCED, _WAITED, _OWED = range(3)

    def __init__(self, machine: Machine) -> None:
        self._report, self._stride = machine.report, machine.grid.stride
        self._states = np.zeros(machine.grid.size, np.int8)

    def blocks_started(self, slots: np.ndarray) -> None:
        self._states.reshape(-1, self._stride)[slots] = self._OWED

    def unit_fenced(self, threads: Threads, name: str) -> None:
        self._states[threads.index] = self._FENCED

    def operations_finished(self, unit: Agent, threads: Threads) -> None:
        if unit is Agent.WGMMA:
            self._states[threads.index] = np.maximum(self._states[threads.index], self._WAITED)

    def result_read(self, threads: Threads, register: Register) -> None:
        if self._states[threads.first] == self._WAITED:
            self._states[threads.index] = self._OWED

    def operation_issued(self, operation: Operation) -> None:
        if operation.unit is Agent.WGMMA and self._states[operation.threads.first] == self._OWED:
            message = "no wgmma.fence lies between this wgmma and the other uses of its registers"
            fix = "add wgmma.fence before it"
            tolerance = Tolerance.NO_WGMMA_FENCE
            self._report.tolerate(tolerance, "race", message, operation.threads, fix=fix)


class Tcgen05Fences(Listener):
    """CUTLASS and Triton have none at all, so only a kernel that is `written_by_hand` is told."""

    spaces = ("tmem",)

    def __init__(self, machine: Machine, races: TmemRaces) -> None:
        self._report, self._ordering, self._races = machine.report, machine.ordering, races
        size = machine.grid.size
        self._fenced_at: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(size, np.int64))

    def unit_fenced(self, threads: Threads, name: str) -> None:
        self._fenced_at[name][threads.index] = self._ordering.now

    def before_access(self, access: Access) -> None:
        tile, operation, thread = access.footprint, access.operation, access.threads.first
        if not (
            isinstance(tile, TmemTile)
            and operation
            and operation.unit in (Agent.MMA, Agent.TMEM_LOAD)
        ):
            return
        for ticket in self._races.writers_of(tile):
            if agent_of(ticket) is not Agent.MMA:
                continue
            issuer = tile.slot * access.threads.stride + thread_of(ticket)
            needed = [(_AFTER, thread, "here, after the wait or barrier")]
            if operation.unit is Agent.MMA:
                if thread_of(ticket) == thread_of(operation.ticket):
                    continue
                if not self._ordering.knows(thread, ticket):  # only their order in the pipeline
                    needed.append((_BEFORE, issuer, "in the other thread, before it signals"))
            for name, who, where in needed:
                if self._fenced_at[name][who] < ticket & TIME:
                    message = f"no {name} orders this after the tcgen05.mma whose result it uses"
                    other = self._ordering.site(ticket, "the tcgen05.mma")
                    tolerance, fix = Tolerance.NO_TCGEN05_FENCE, f"add it {where}"
                    self._report.tolerate(
                        tolerance, "race", message, access.threads, 0, other, fix=fix
                    )


def written_by_hand(binary: Binary, program: Program, language: Language) -> bool:
    """Whether C++ has tcgen05 in its main file, or has any of these fences."""
    own = (each for each in program.instructions if each.name.startswith(("tcgen05.ld", _AFTER)))
    main = list(binary.sources)[:1]
    return language == "cuda" and any(
        each.name == _AFTER or (each.locations and each.locations[0][0] in main) for each in own
    )
