"""The event log, as the trace that a reader gets."""

from itertools import accumulate
from typing import Any

import numpy as np

from labkit.emulator.records.happenings import happenings
from labkit.emulator.records.log import Event, EventLog
from labkit.emulator.state.machine import Machine
from labkit.results import Finding, Trace
from labkit.results.trace import COLUMNS, BarrierEvent, RegisterWrite

_ABSENT = {"buffer": "", "owner": -1, "address": -1, "lane": -1, "column": -1}
_ONE_FOR_AN_EVENT = ("step", "file", "line", "instruction", "space", "access", "buffer", "size")


def trace_of(log: EventLog, machine: Machine) -> Trace:
    report = machine.report

    def of_kind(kind: str) -> list[Event]:
        return [event for event in log.events if event.kind == kind]

    def register_write(event: Event) -> RegisterWrite:
        assert event.values is not None
        who = event.blocks, event.threads
        return RegisterWrite(*report.location(event.pc), event.details["name"], *who, event.values)

    def barrier_event(event: Event) -> BarrierEvent:
        block, details = int(event.blocks[0]), event.details
        site = report.site_in(details["actor"], int(event.threads[0]), event.pc)
        what = details["address"], details["action"], details["amount"]
        state = *details["state"], event.step
        return BarrierEvent(block, *what, event.threads, site, *state)

    return Trace(
        _columns(of_kind("access"), machine),
        machine.grid.block_threads,
        list(map(register_write, of_kind("register"))),
        log.snapshots,
        list(map(barrier_event, of_kind("mbarrier"))),
        {region.name: len(region.data) for region in machine.memory.arrays.values()},
        machine.program.shared_arrays(machine.job.shared_mem),
        _omission(log),
        list(happenings(log, machine)),
        {block: cluster for block, cluster in log.clusters.items() if block in log.snapshots},
        machine.grid.shape,
        machine.grid.block_shape,
    )


def _columns(accesses: list[Event], machine: Machine) -> dict[str, np.ndarray]:
    sizes = [event.values.size for event in accesses if event.values is not None]
    known = [_known(event, number, machine) for number, event in enumerate(accesses)]
    columns: dict[str, np.ndarray] = {}
    for name, dtype in COLUMNS.items():
        if name in _ONE_FOR_AN_EVENT:
            columns[name] = np.array([each[name] for each in known], dtype).repeat(sizes)
            continue
        column = columns[name] = np.empty(sum(sizes), dtype)
        for each, end, size in zip(known, accumulate(sizes), sizes, strict=True):
            column[end - size : end].reshape(each["value"].shape)[...] = each[name]
    return columns


def _known(event: Event, number: int, machine: Machine) -> dict[str, Any]:
    """The event's share of each column, as something that broadcasts against its values."""
    values = event.values
    assert values is not None
    file, line = machine.report.location(event.pc)
    per_thread = (slice(None), *[None] * (values.ndim - 1))
    return {
        **_ABSENT,
        **event.details,
        "step": number,
        "block": event.blocks[per_thread],
        "thread": event.threads[per_thread],
        "file": file,
        "line": line,
        "instruction": machine.program.instructions[event.pc].name,
        "size": values.itemsize,
        "value": values.view(f"u{values.itemsize}"),
    }


def _omission(log: EventLog) -> str:
    left_out = []
    if log.first_block_dropped is not None:
        left_out.append(f"the blocks from {log.first_block_dropped} on")
    if log.last_step is not None:
        left_out.append(f"all after the launch's first {log.last_step:,} instructions")
    return ", and ".join(left_out)


def omission_finding(trace: Trace) -> Finding:
    message = (
        f"the trace is past its limit of 1 GiB, and leaves out "
        f"{trace.left_out}. The launch itself ran and was checked to its end"
    )
    return Finding("limit", "warning", message, fix="name the blocks to keep, as in trace=[0]")
