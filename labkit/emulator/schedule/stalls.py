"""Who waits for what, when a launch cannot go on or runs out of time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labkit.emulator.isa.decode import Code, Stall, Wait
from labkit.emulator.schedule.queue import Queue
from labkit.emulator.state.device import SHARED_BASE
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.results import Finding, Site
from labkit.results.findings import Kind
from labkit.support.spans import who

_SITES_SHOWN = 8
_SINGULAR = {"are": "is", "have": "has", "do": "does"}


def stuck(machine: Machine, code: Code, waiting: Queue) -> Finding:
    grid = machine.grid
    stalls = [
        _stall(machine, waiting, pc, code[pc].wait, block)
        for pc, threads in sorted(waiting.items())
        for _, block in threads.split(threads.slots)
        if grid.first_slot(block.slot) == grid.first_slot(threads.slot)
    ]
    kind: Kind = "deadlock"
    message = "every thread is waiting, so none can go on"
    if not all(stall for _, stall in stalls):
        kind, message = "limit", "a runaway loop: it repeats without change, so it can never end"
    if any(stall and stall.missing and not stall.held_up for _, stall in stalls):
        kind, message = "divergence", "a collective is missing threads that will never come"
    could_be_helped = any(stall and stall.on_other_blocks for _, stall in stalls)
    if could_be_helped and grid.started < grid.blocks:
        kind = "limit"
        message = (
            f"all {grid.slots} blocks that the emulator keeps resident are waiting, so blocks "
            f"from {grid.started} on have not started. Unless the wait is for those, which a "
            "smaller grid or cooperative=True would show, this is a deadlock"
        )
    sites = tuple(site for site, _ in stalls)[:_SITES_SHOWN]
    return machine.report.stamped(Finding(kind, "error", message, sites))


def timed_out(machine: Machine, code: Code, waiting: Queue, running: Sequence[Queue]) -> Finding:
    message = (
        f"still running after the time-out of {machine.job.timeout:g} s, with "
        f"{machine.grid.started} of {machine.grid.blocks} blocks started: a runaway loop, or work "
        "that needs more time"
    )
    busy = Queue()
    for queue in running:
        for pc, threads in queue.items():
            busy.add(pc, threads)
    sites = [_stall(machine, waiting, pc, None, each)[0] for pc, each in sorted(busy.items())]
    sites += stuck(machine, code, waiting).sites
    return Finding("limit", "error", message, tuple(sites[:_SITES_SHOWN]))


def _stall(
    machine: Machine, waiting: Queue, pc: int, wait: Wait | None, threads: Threads
) -> tuple[Site, Stall | None]:
    """The first block's threads at `pc`, and what they wait for, if anything."""
    threads = threads.where(threads.slots == threads.slot)
    stall = None
    if spinning := machine.activity.spinning(threads):
        threads, pc = spinning, int(machine.activity.polled_at[spinning.first])
        stall = _spin(machine, threads)
    elif wait:
        stall = wait.explain(machine, threads)
    note = _sentence(threads.in_block.tolist(), stall.reason if stall else "are running here")
    if stall and stall.missing:
        note += _whereabouts(machine, threads, stall)
        held_up = stall.held_up and _all_spin(machine, waiting, threads, stall)
        stall = replace(stall, held_up=held_up)
    return machine.report.site(threads.first, pc, note), stall


def _all_spin(machine: Machine, waiting: Queue, threads: Threads, stall: Stall) -> bool:
    spinning = [machine.activity.spinning(each).ids for each in waiting.values()]
    missing = threads.slot * threads.stride + np.array(stall.missing)
    return bool(np.isin(missing, np.concatenate(spinning)).all())


def _spin(machine: Machine, threads: Threads) -> Stall:
    address, block = int(machine.activity.polled_address[threads.first]), machine.block_of(threads)
    place = machine.memory.describe(address)
    if barrier := block.mbarriers.get(address - SHARED_BASE):
        return Stall(f"wait on {machine.describe_mbarrier(barrier)}, {barrier}")
    region = machine.memory.region_at(address)
    is_global = not (region and region.space == "shared")
    return Stall(f"spin on {place}, which no running thread changes", on_other_blocks=is_global)


def _whereabouts(machine: Machine, threads: Threads, stall: Stall) -> str:
    fates: dict[str, list[int]] = {}
    for thread in stall.missing:
        if thread >= machine.grid.block_threads:
            fate = "do not exist"
        elif machine.grid.is_live(threads.slot * threads.stride + thread):
            fate = "are elsewhere"
        else:
            fate = "have exited"
        fates.setdefault(fate, []).append(thread)
    return "".join(f"; {_sentence(group, fate)}" for fate, group in fates.items())


def _sentence(threads: list[int], predicate: str) -> str:
    """`predicate` begins with a plural verb, which is made to agree with a lone thread."""
    verb, rest = predicate.split(" ", 1)
    if len(threads) == 1:
        verb = _SINGULAR.get(verb, verb + "s")
    return f"{who(threads)} {verb} {rest}"
