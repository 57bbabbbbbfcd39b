"""What to say of two accesses that nothing orders, and whether hardware tolerates them."""

from dataclasses import dataclass

import numpy as np

from labkit.emulator.state.access import Form
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.tickets import TIME, UNFENCED, Agent, agent_of, block_of, thread_of
from labkit.hardware.targets import WARP
from labkit.results import Finding

_TOLERATED = {
    "unfenced": (
        "The flag that orders them was read with no acquire, so a stale cached value is allowed",
        "add __threadfence() after reading the flag, or read it with acquire semantics",
    ),
    "converged": (
        "Only a shuffle or vote lies between them, and those do not promise to order memory",
        "add __syncwarp() between the two",
    ),
    "peek": (
        "The plain load may be stale, which is harmless only if an atomic then decides",
        "put a barrier between them, or if it is only a hint, make the load volatile",
    ),
}


@dataclass(frozen=True)
class Race:
    """Pairs of accesses: thread `ids[n]` meets the ticket `earlier[n]` at `addresses[n]`."""

    ids: np.ndarray
    earlier: np.ndarray
    addresses: np.ndarray
    verb: str  # what the threads do
    past: str  # and what the others did


class RaceReports:
    def __init__(self, machine: Machine) -> None:
        self._ordering, self._report = machine.ordering, machine.report
        self._cursor, self._memory = machine.cursor, machine.memory
        self.forms: dict[int, Form] = {}  # by instruction

    def announce(self, race: Race) -> None:
        """An error for the first pair that hardware does not tolerate, or else warnings."""
        excuses = self._excuses(race.ids, race.earlier)
        if not (excused := np.any(list(excuses.values()), axis=0)).all():
            self._report.stop(self._finding(race, int(excused.argmin())))
        for excuse, rows in excuses.items():
            if rows.any():
                self._report.add_warning(self._finding(race, int(rows.argmax()), excuse))

    def _excuses(self, ids: np.ndarray, earlier: np.ndarray) -> dict[str, np.ndarray]:
        ordering = self._ordering
        converged = earlier & TIME < ordering.converged[ids]
        if converged.any():
            lanes = (ids[converged] // WARP * WARP)[:, None] + np.arange(WARP)
            unknown = ordering.unknown(lanes.ravel(), earlier[converged].repeat(WARP))
            converged[converged] = ~unknown.reshape(-1, WARP).all(axis=1)
        times, which = np.unique(earlier & TIME, return_inverse=True)
        return {
            "unfenced": ordering.in_clocks(ids, earlier | UNFENCED),
            "converged": converged,
            "peek": np.array([self._is_peek(ordering.pc_of(t)) for t in times.tolist()])[which],
        }

    def _is_peek(self, other_pc: int) -> bool:
        pair = self.forms[self._cursor.pc], self.forms[other_pc]
        return any(f.is_ordinary_load for f in pair) and any(f.is_conditional for f in pair)

    def _finding(self, race: Race, row: int, excuse: str = "") -> Finding:
        ticket, thread = int(race.earlier[row]), int(race.ids[row])
        mine = self._ordering.known.identity.item(thread)
        place = self._memory.describe(int(race.addresses[row]))
        message, fix, note = _describe(ticket, mine, place, race.verb, race.past)
        if excuse:
            message, fix = f"{message}. {_TOLERATED[excuse][0]}", _TOLERATED[excuse][1]
        sites = self._report.site(thread, note=f"{race.verb} it"), self._ordering.site(ticket, note)
        return Finding("race", "warning" if excuse else "error", message, sites, fix)


def _describe(ticket: int, mine: int, place: str, verb: str, past: str) -> tuple[str, str, str]:
    """The message, the fix, and a note for the other access."""
    agent = agent_of(ticket)
    if agent is not Agent.THREAD:
        operation, wait = UNITS[agent].name, UNITS[agent].wait
        done = "read" if verb == "reads" else "overwritten"
        doing = "reading" if past == "read" else "writing"
        message = f"{place} is {done} while a {operation} may still be {doing} it"
        return message, f"it needs {wait}", f"the {operation}"
    if block_of(ticket) != block_of(mine):
        who, fix = (
            "another block",
            (
                "use atomics, or separate launches. To pass data by a flag, the writers need "
                "__threadfence() and a barrier before it is raised, and the readers a fence after"
            ),
        )
    elif thread_of(ticket ^ mine) >= WARP:
        who, fix = "another warp", "put __syncthreads() between the two, or use atomics"
    else:
        who, fix = "its own warp", "put __syncwarp() between the two, or use atomics"
    message = f"one thread {verb} {place}, which a thread of {who} {past}, and nothing orders them"
    return message, fix, f"{past} it"
