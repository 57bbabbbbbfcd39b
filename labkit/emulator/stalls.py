"""Who waits for what, when a launch cannot go on or runs out of time."""

from dataclasses import replace

import numpy as np

from labkit.emulator import memory
from labkit.emulator.decode import Stall
from labkit.emulator.machine import Machine
from labkit.emulator.report import who
from labkit.emulator.threads import Threads
from labkit.results import Finding, Site
from labkit.results.findings import Kind

_SITES_SHOWN = 8
_SINGULAR = {"are": "is", "have": "has", "do": "does"}


def stuck(machine: Machine) -> Finding:
    stalls = [_stall(machine, pc, threads) for pc, threads in sorted(machine.waiting.items())]
    kind: Kind = "deadlock"
    message = "every thread is waiting, so none can go on"
    if not all(stall for _, stall in stalls):
        kind, message = "limit", "a runaway loop: it repeats without change, so it can never end"
    if any(stall and stall.missing and not stall.held_up for _, stall in stalls):
        kind, message = "divergence", "a collective is missing threads that will never come"
    could_be_helped = any(stall and stall.on_other_blocks for _, stall in stalls)
    if could_be_helped and machine.admitted < machine.grid_blocks:
        kind = "limit"
        message = (
            f"all {machine.slots} blocks that the emulator keeps resident are waiting, so blocks "
            f"from {machine.admitted} on have not started. Unless the wait is for those, which a "
            "smaller grid would show, this is a deadlock"
        )
    return Finding(kind, "error", message, tuple(site for site, _ in stalls)[:_SITES_SHOWN])


def timed_out(machine: Machine) -> Finding:
    message = (
        f"still running after the time-out of {machine.job.timeout:g} s, with {machine.admitted} "
        f"of {machine.grid_blocks} blocks started: a runaway loop, or work that needs more time"
    )
    return Finding("limit", "error", message, stuck(machine).sites)


def _stall(machine: Machine, pc: int, threads: Threads) -> tuple[Site, Stall | None]:
    """The first block's threads at `pc`, and what they wait for, if anything."""
    threads = threads.where(threads.slots == threads.slots[0])
    step, progress = machine.program.step(pc), machine.progress
    spinning = progress.spinning(threads)
    stall = None
    if spinning:
        threads, pc = spinning, int(progress.polled_at[spinning.first])
        stall = _spin(machine, threads)
    elif step.explain:
        stall = step.explain(threads)
    note = _sentence(threads.in_block.tolist(), stall.reason if stall else "are running here")
    if stall and stall.missing:
        note += _whereabouts(threads, stall)
        if machine.program.instructions[pc].name.startswith("bar"):
            stall = replace(stall, held_up=_all_spin(threads, stall))
    return machine.report.site(threads.first, pc, note), stall


def _all_spin(threads: Threads, stall: Stall) -> bool:
    machine = threads.machine
    spinning = [machine.progress.spinning(each).ids for each in machine.waiting.values()]
    missing = threads.block.slot * machine.stride + np.array(stall.missing)
    return bool(np.isin(missing, np.concatenate(spinning)).all())


def _spin(machine: Machine, threads: Threads) -> Stall:
    address = int(machine.progress.polled_address[threads.first])
    mbarrier = threads.block.mbarriers.get(address - memory.base(memory.SHARED))
    place = machine.memory.describe(address)
    if mbarrier:
        return Stall(f"wait on the mbarrier at {place}, {mbarrier}")
    is_global = address >> memory.WINDOW_BITS != memory.SHARED
    return Stall(f"spin on {place}, which no running thread changes", on_other_blocks=is_global)


def _whereabouts(threads: Threads, stall: Stall) -> str:
    machine = threads.machine
    fates: dict[str, list[int]] = {}
    for thread in stall.missing:
        if thread >= machine.block_threads:
            fate = "do not exist"
        elif machine.is_live(threads.block.slot * machine.stride + thread):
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
