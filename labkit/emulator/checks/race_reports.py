"""What to say of two accesses that nothing orders, and whether hardware tolerates them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit.emulator.checks.shadow import MOST_BYTES, Cells
from labkit.emulator.state.access import Form
from labkit.emulator.state.barriers import ArrivingWarp
from labkit.emulator.state.block import Block
from labkit.emulator.state.device import Region
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS, Operation
from labkit.emulator.state.ordering import CLUSTER_WIDE, GPU_WIDE
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import (
    THREAD_SHIFT,
    TIME,
    UNFENCED,
    Agent,
    agent_of,
    block_of,
    thread_of,
)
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
_FIXES = {
    "its own warp": "put __syncwarp() between the two, or use atomics",
    "another warp": "put __syncthreads() between the two, or use atomics",
    "another block of the cluster": "put a cluster barrier between the two, or use atomics",
    "another block": (
        "use atomics, or separate launches. To pass data by a flag, the writers need "
        "__threadfence() and a barrier before it is raised, and the readers a fence after"
    ),
    "multicast": (
        "a multicast overwrites the buffer of every block in its mask. So first wait until each "
        "of them has said that it is done with it, as by arriving on this block's mbarrier"
    ),
    "scope": (
        "give the arrival .release.cluster and the wait .acquire.cluster. An mbarrier's default "
        "is .cta even in another block, and a .relaxed cluster barrier publishes nothing"
    ),
}


@dataclass(frozen=True)
class Race:
    """Pairs of accesses: thread `ids[n]` meets the ticket `earlier[n]` at `offsets[n]`."""

    ids: np.ndarray
    earlier: np.ndarray
    offsets: np.ndarray  # into the region's data
    region: Region
    verb: str  # what the threads do
    past: str  # and what the others did
    operation: Operation | None  # if the threads do it through a unit
    pc: int  # of what they do

    def only(self, rows: Any) -> "Race":
        ids, earlier, offsets = self.ids[rows], self.earlier[rows], self.offsets[rows]
        return replace(self, ids=ids, earlier=earlier, offsets=offsets)


def _is_peek(*pair: Form) -> bool:
    return any(f.is_ordinary_load for f in pair) and any(f.is_conditional for f in pair)


class RaceReports(Listener):
    """The first pair to be seen is often in one warp, when the race is across the block."""

    def __init__(self, machine: Machine) -> None:
        self._ordering, self._report = machine.ordering, machine.report
        self._grid, self._memory, self._blocks = machine.grid, machine.memory, machine.blocks
        self.forms: dict[int, Form] = {}  # by instruction
        self._widths: dict[object, int] = {}  # of the pair that stands for each pair of lines
        self._holds_narrow_one = False

    def announce(self, race: Race) -> None:
        """An error for the pairs that hardware does not tolerate, or else warnings."""
        excuses = self._excuses(race)
        if not (excused := np.any(list(excuses.values()), axis=0)).all():
            for each in self._by_instruction(race.only(~excused)):
                self._announce_error(each)
        for excuse, rows in excuses.items():
            if rows.any() and not self._report.held:
                self._report.add(self._finding(race.only(rows), 0, excuse))

    def _by_instruction(self, race: Race) -> list[Race]:
        """A part for each instruction that made the earlier accesses, the widest first."""
        times, which = np.unique(race.earlier & TIME, return_inverse=True)
        pcs = np.array([self._ordering.pc_of(time) for time in times.tolist()])[which]
        parts = [race.only(pcs == pc) for pc in dict.fromkeys(pcs.tolist())]
        return sorted(parts, key=lambda part: -self._width(part).max())

    def _width(self, race: Race) -> np.ndarray:
        """For each pair: 0 in one warp, and otherwise the scope that holds both."""
        mine = self._ordering.known.identity[race.ids]
        in_one_warp = (race.earlier ^ mine) >> THREAD_SHIFT < WARP
        return np.where(in_one_warp, 0, self._ordering.scope_between(race.earlier, mine))

    def _announce_error(self, race: Race) -> None:
        report, widths = self._report, self._width(race)
        width, finding = int(widths.max()), self._finding(race, int(widths.argmax()))
        if report.goes_on or report.ignores(finding):
            report.add(finding)
            lines = frozenset((site.file, site.line) for site in finding.sites)
            if self._widths.setdefault(lines, width) < width:
                self._widths[lines] = width
                report.restate(finding)
            return
        if not report.held or (width and self._holds_narrow_one):
            self._holds_narrow_one = not width
            report.hold(finding)
        may_widen = not width and self._grid.stride > WARP
        if not (may_widen or self._blocks[race.ids[0] // self._grid.stride].barriers):
            report.stop()

    def barrier_opened(self, threads: Threads, arrivals: Sequence[ArrivingWarp]) -> None:
        if self._report.held:
            self._report.stop()

    def block_ended(self, block: Block) -> None:
        if self._report.held and not self._report.ended_early:
            self._report.stop()

    def check_noncoherent(
        self, threads: Threads, pieces: Pieces, written: np.ndarray, cells: Cells
    ) -> None:
        """Order does not help: that cache may keep what it read before the store."""
        tickets = written[cells.singly().firsts].reshape(len(cells.ids), -1).max(axis=1)
        if (count := int(np.count_nonzero(tickets))) and not self._report.held:
            row = int(np.flatnonzero(tickets)[0])
            place = self._place(pieces.region, int(pieces.offsets[row]))
            message = f"ld.global.nc may not see what this launch stored at {place}"
            store = self._ordering.site(int(tickets[row]), "stored it")
            fix = "use a plain load, with no __ldg and no `const __restrict__` on that pointer"
            reader = Threads(cells.ids[row : row + 1], threads.stride)
            self._report.warn("race", message, reader, 0, store, fix=fix, count=count)

    def give_up(self, region: Region, threads: Threads) -> None:
        message = (
            f"the launch has touched over {MOST_BYTES >> 20} MiB of {region.name}, so from here on "
            "that array is not checked for races"
        )
        self._report.warn("limit", message, threads, fix="check it at a smaller size")

    def _excuses(self, race: Race) -> dict[str, np.ndarray]:
        ordering, ids, earlier = self._ordering, race.ids, race.earlier
        converged = earlier & TIME < ordering.converged[ids]
        if converged.any():
            lanes = (ids[converged] // WARP * WARP)[:, None] + np.arange(WARP)
            unknown = ordering.unknown(lanes.ravel(), earlier[converged].repeat(WARP))
            converged[converged] = ~unknown.reshape(-1, WARP).all(axis=1)
        return {
            "unfenced": ordering.in_clocks(ids, earlier | UNFENCED),
            "converged": converged,
            "peek": self.forms_are(earlier, lambda form: _is_peek(self.forms[race.pc], form)),
        }

    def forms_are(self, tickets: np.ndarray, test: Callable[[Form], bool]) -> np.ndarray:
        """For each ticket, whether the instruction of its access passes the test."""
        times, which = np.unique(tickets & TIME, return_inverse=True)
        forms = (self.forms.get(self._ordering.pc_of(time)) for time in times.tolist())
        return np.array([form is not None and test(form) for form in forms])[which]

    def _finding(self, race: Race, row: int, excuse: str = "") -> Finding:
        ticket, thread = int(race.earlier[row]), int(race.ids[row])
        message, fix, note = self._describe(race, row, ticket, thread)
        if excuse:
            message, fix = f"{message}. {_TOLERATED[excuse][0]}", _TOLERATED[excuse][1]
        here = self._report.site(thread, race.pc, f"{race.verb} it")
        sites = here, self._ordering.site(ticket, note)
        count = len(np.unique(race.ids))
        return Finding("race", "warning" if excuse else "error", message, sites, fix, count)

    def _place(self, region: Region, offset: int) -> str:
        slot, address = divmod(offset, region.pitch) if region.pitch else (0, offset)
        place, size = self._memory.describe(region.base + address), self._grid.cluster_size
        return f"{place} in the block of rank {slot % size}" if region.pitch and size > 1 else place

    def _describe(self, race: Race, row: int, ticket: int, thread: int) -> tuple[str, str, str]:
        """The message, the fix, and a note for the other access."""
        place, verb, past = self._place(race.region, int(race.offsets[row])), race.verb, race.past
        mine, agent = self._ordering.known.identity.item(thread), agent_of(ticket)
        scope = self._ordering.scope_between(ticket, mine)
        is_copy = race.operation and race.operation.unit is Agent.BULK_LOAD
        owner = race.offsets[row] // race.region.pitch if race.region.pitch else None
        overwrites_a_peer = is_copy and owner not in (None, thread // self._grid.stride)
        if agent is not Agent.THREAD:
            operation = UNITS[agent].name
            done = "read" if verb == "reads" else "overwritten"
            doing = "reading" if past == "read" else "writing"
            message = f"{place} is {done} while a {operation} may still be {doing} it"
            fix = _FIXES["multicast"] if overwrites_a_peer else self._wait_for(ticket, thread)
            return message, fix, f"the {operation}"
        if scope == GPU_WIDE:
            who = "another block"
        elif scope == CLUSTER_WIDE:
            who = "another block of the cluster"
        else:
            who = "another warp" if thread_of(ticket ^ mine) >= WARP else "its own warp"
        if past == "read" and self.forms_are(np.array([ticket]), lambda f: f.verb == "store")[0]:
            past = "wrote"  # what was there already, which is kept track of as a read
        subject = "a bulk copy" if overwrites_a_peer else "one thread"
        message = f"{subject} {verb} {place}, which a thread of {who} {past}"
        if self._ordering.knows(thread, ticket):
            message += ". What orders them reaches only one block, so the value may be stale"
            return message, _FIXES["scope"], f"{past} it"
        fix = _FIXES["multicast" if overwrites_a_peer else who]
        return f"{message}, and nothing orders them", fix, f"{past} it"

    def _wait_for(self, ticket: int, thread: int) -> str:
        """A wait for a group tells only the threads that issued it."""
        unit, mine = UNITS[agent_of(ticket)], self._ordering.known.identity.item(thread)
        issuer = thread - thread_of(mine) + thread_of(ticket)
        is_local = block_of(ticket) == block_of(mine)
        if not (unit.issuer and is_local and issuer // unit.width != thread // unit.width):
            return f"it needs {unit.wait}"
        if self._ordering.knows(issuer, ticket):
            return (
                f"the {unit.issuer} that issued it has waited, but no other knows that: "
                "put __syncthreads() after the wait"
            )
        return f"it needs {unit.wait} in the {unit.issuer} that issued it, and then __syncthreads()"
