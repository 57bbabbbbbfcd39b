"""Which bytes a launch has touched, read from the tickets that its race check keeps anyway."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from labkit.emulator.schedule.launch import Launch
from labkit.emulator.state.tickets import TIME
from labkit.emulator.state.touches import STRONG, UNCHANGED, WRITES, Touches
from labkit.job import Binary
from labkit.ptx.syntax import Instruction
from labkit.results import Site
from labkit.support.loops import inner_loop

_NOBODY = (0, 0, 0)


def touches_since(launch: Launch, time: int) -> Iterator[Touches]:
    """For each region, the latest write of each byte and then the latest read, after that time."""
    machine, races = launch.machine, launch.races
    instructions, strengths = machine.ordering.history()
    is_store = np.zeros(len(machine.program.instructions), bool)
    is_store[[pc for pc, form in races.forms.items() if form.verb == "store"]] = True
    is_atomic = np.zeros_like(is_store)
    is_atomic[[pc for pc, form in races.forms.items() if form.verb == "atomic"]] = True
    # These four tables are by time.
    stores, atomics, is_strong = is_store[instructions], is_atomic[instructions], strengths > 0
    signals = is_strong & (stores | atomics)
    epochs = signals.cumsum() - signals
    kinds = epochs * len(is_store) + instructions  # a run has one epoch and one instruction
    site_of = partial(_site, launch.plan.binary, machine.program.instructions)
    for region, shadow in races.global_shadows():
        for tickets, are_writes in ((shadow.written[0], True), (shadow.reads[0], False)):
            first, end = shadow.cells_in_use()
            count = _find_runs(tickets[first:end], time, kinds, np.empty((0, 3), np.int64))
            if not count:
                continue
            _find_runs(tickets[first:end], time, kinds, runs := np.empty((count, 3), np.int64))
            starts, ends, rows = shadow.spans_of(runs[:, 0] + first, runs[:, 1] + first)
            times = runs[rows, 2]
            # The race check keeps a store among the reads if it did not change the value.
            modes = WRITES if are_writes else stores[times] * (WRITES | UNCHANGED)
            columns = modes | is_strong[times] * STRONG, epochs[times], instructions[times]
            yield Touches(region.name, region.base, starts, ends, *columns, site_of)


@inner_loop
def _find_runs(tickets: np.ndarray, since: int, kinds: np.ndarray, runs: np.ndarray) -> int:
    """Count the runs. If `runs` has room, give each its first cell, its end and a time."""
    count, previous = 0, -1
    for cell in range(len(tickets)):
        time = tickets[cell] & TIME
        kind = kinds[time] if time > since else -1
        if kind >= 0 and kind != previous:
            count += 1
            if len(runs):
                runs[count - 1, 0], runs[count - 1, 2] = cell, time
        if kind >= 0 and len(runs):
            runs[count - 1, 1] = cell + 1
        previous = kind
    return count


def _site(binary: Binary, instructions: Sequence[Instruction], pc: int, note: str) -> Site:
    (file, line), *callers = binary.locate(instructions[pc])
    source, excerpt = binary.source_line(file, line), binary.excerpt(file, line)
    return Site(file, line, _NOBODY, _NOBODY, source, tuple(callers), note, excerpt, in_kernel=True)
