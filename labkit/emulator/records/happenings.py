"""The event log, as the order of accesses, signals and waits from which a timeline is drawn."""

from collections.abc import Iterator

import numpy as np

from labkit.emulator.records.log import EventLog
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.tickets import Agent
from labkit.hardware.targets import MAX_THREADS, WARP
from labkit.results.trace import Happening

# The others, such as a load from TMEM, count as the warp's own accesses.
UNIT_NAMES = {
    Agent.MMA: "tensor core",
    Agent.WGMMA: "tensor core",
    Agent.COPY: "cp.async",
    Agent.BULK_LOAD: "TMA",
    Agent.BULK_READ: "TMA",
    Agent.REMOTE_STORE: "st.async",
    Agent.CANCEL: "try_cancel",
}


def happenings(log: EventLog, machine: Machine) -> Iterator[Happening]:
    for event in log.events:
        details, action = event.details, event.kind
        unit, blocks = details.get("unit"), event.blocks
        if action == "access" and unit not in (*UNIT_NAMES, Agent.BULK_WRITE):
            action, details = details["access"], {"space": details["space"]}
        elif action in ("issue", "finish") and unit in UNIT_NAMES:
            details = details | {"unit": UNIT_NAMES[unit], "queue": int(unit)}
        elif action == "mbarrier":
            details = details | {"owner": int(blocks[0])}
            blocks = np.full(len(blocks), details["actor"])
        elif action != "barrier":
            continue
        keys = np.unique(blocks * MAX_THREADS + event.threads // WARP)
        warps = tuple(divmod(key, MAX_THREADS) for key in keys.tolist())
        file, line = machine.report.location(event.pc)
        source = machine.report.source_at(event.pc)
        yield Happening(event.step, action, warps, file, line, source, details)
