"""What to say of two accesses that nothing orders, and whether hardware tolerates them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.clocks import (
    TIME,
    UNFENCED,
    WAITS,
    Agent,
    agent_of,
    block_of,
    thread_of,
)
from labkit.emulator.threads import Threads
from labkit.hardware.targets import WARP
from labkit.results import Finding

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

# Each of these is often preceded by a plain look, to see whether it is needed.
_TESTED_FIRST = re.compile(r"(atom|red)\b.*\.(cas|exch|min|max|and|or)\b")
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


def report(
    machine: Machine,
    ids: np.ndarray,
    earlier: np.ndarray,
    addresses: np.ndarray,
    verb: str,
    past: str,
) -> None:
    """An error for the first pair that hardware does not tolerate, or else warnings."""
    ordering = machine.ordering
    mine = ordering.agents[ids]
    lanes = (ids // WARP * WARP)[:, None] + np.arange(WARP)
    warp_knows = ~ordering.unknown(lanes.ravel(), earlier.repeat(WARP)).reshape(-1, WARP).all(1)
    times, which = np.unique(earlier & TIME, return_inverse=True)
    excuses = {
        "unfenced": ordering.in_clocks(ids, earlier | UNFENCED),
        "converged": warp_knows & (earlier & TIME < ordering.converged[ids]),
        "peek": np.array([_is_peek(machine, ordering.pc_of(t)) for t in times.tolist()])[which],
    }

    def finding(row: int, excuse: str = "") -> Finding:
        ticket, thread = int(earlier[row]), int(ids[row])
        place = machine.memory.describe(int(addresses[row]))
        message, fix, note = _describe(ticket, int(mine[row]), place, verb, past)
        if excuse:
            message, fix = f"{message}. {_TOLERATED[excuse][0]}", _TOLERATED[excuse][1]
        sites = machine.report.site(thread, note=f"{verb} it"), ordering.site(ticket, note)
        return Finding("race", "warning" if excuse else "error", message, sites, fix)

    if not (excused := np.any(list(excuses.values()), axis=0)).all():
        machine.report.stop(finding(int(excused.argmin())))
    for excuse, rows in excuses.items():
        if rows.any():
            machine.report.add_warning(finding(int(rows.argmax()), excuse))


def _is_peek(machine: Machine, other_pc: int) -> bool:
    load, atomic = sorted(
        (machine.program.instructions[pc].name for pc in (machine.pc, other_pc)),
        key=lambda name: not name.startswith("ld."),
    )
    return load.startswith("ld.") and bool(_TESTED_FIRST.match(atomic))


def _describe(ticket: int, mine: int, place: str, verb: str, past: str) -> tuple[str, str, str]:
    """The message, the fix, and a note for the other access."""
    agent = agent_of(ticket)
    if agent is not Agent.THREAD:
        operation, wait = WAITS[agent]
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


def no_proxy_fence(issuer: Threads, ticket: int, store: int) -> None:
    machine, operation = issuer.machine, WAITS[agent_of(ticket)][0]
    message = (
        f"the {operation} reads shared memory through the async proxy, and may not see an ordinary "
        "store, because no proxy fence follows that store"
    )
    fix = (
        "add fence.proxy.async after the stores, in each writer or in the issuer after the barrier"
    )
    machine.report.fail(
        "race", message, issuer, 0, machine.ordering.site(store, "the store"), fix=fix
    )
