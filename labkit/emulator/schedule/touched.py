"""Which bytes a launch has touched, read from the tickets that its race check keeps anyway."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.ordering import GPU_WIDE
from labkit.emulator.state.program import Program
from labkit.emulator.state.tickets import TIME
from labkit.emulator.state.touches import STRONG, SYSTEM, UNCHANGED, UNFENCED, WRITES, Touches
from labkit.job import Binary
from labkit.ptx.syntax import Instruction
from labkit.results import Site
from labkit.support.loops import inner_loop

_NOBODY = (0, 0, 0)
_USUAL_RUNS = 16  # in one region. To find more takes a second pass
_REACHES_HOST = re.compile(r"\.(sys|volatile|mmio|cv|wt)\b")


def touches_since(launch: Launch, time: int) -> Iterator[Touches]:
    """For each region, the latest write of each byte and then the latest read, after that time."""
    machine, forms = launch.machine, launch.races.forms
    pcs = machine.ordering.pcs_by_time()  # this table and the next three are by time
    modes_by_pc = np.zeros(len(machine.program.instructions), np.int64)
    modes_by_pc[list(forms)] = [_mode(machine.program, pc, form) for pc, form in forms.items()]
    modes = modes_by_pc[pcs]
    epochs = _epochs(modes, machine.flags.release_times)
    kinds = np.where(epochs == UNFENCED, len(pcs), epochs) * len(modes_by_pc) + pcs
    site_of = site_finder(launch.plan)
    for region, shadow in launch.races.global_shadows():
        in_use = np.array(shadow.cells_in_use())
        for tickets, are_writes in ((shadow.written[0], True), (shadow.reads[0], False)):
            runs = _runs_in(tickets, in_use, time, kinds)
            if more := [each.runs(are_writes) for each in shadow.postponed if each.time > time]:
                runs = _joined(np.concatenate([runs, *more]), kinds)
            if not len(runs):
                continue
            starts, ends = shadow.offsets_of(runs[:, 0]), shadow.offsets_of(runs[:, 1])
            times = runs[:, 2]
            own_modes = modes[times]
            if not are_writes:  # the race check keeps a store here if it did not change the value
                own_modes[own_modes & WRITES != 0] |= UNCHANGED
            columns = own_modes, epochs[times], pcs[times]
            yield Touches(region.name, region.base, starts, ends, *columns, site_of)


def touches_of(launch: Launch, access: Access) -> Touches:
    """Of the access that is being made."""
    pieces, program, pc = access.footprint, launch.machine.program, launch.machine.cursor.pc
    assert isinstance(pieces, Pieces)
    region, starts, mode = (
        pieces.region,
        np.unique(pieces.addresses),
        _mode(program, pc, access.form),
    )
    touches = Touches.of_rows(region.name, region.base, starts, pieces.size, mode)
    site_of = site_finder(launch.plan)
    return replace(touches, instructions=np.full(len(starts), pc), site_of=site_of)


def _mode(program: Program, pc: int, form: Form) -> int:
    mode = 0 if form.verb == "load" else WRITES
    if form.semantics.strength < GPU_WIDE:
        return mode
    # By the letter, a plain atomic does not reach the host. After a system's fence, it works.
    has_fence = program.has_any("membar.sys", "fence.sc.sys", "fence.acq_rel.sys")
    if has_fence or _REACHES_HOST.search(program.instructions[pc].name):
        return mode | STRONG | SYSTEM
    return mode | STRONG


def _epochs(modes: np.ndarray, release_times: Sequence[int]) -> np.ndarray:
    """By time. An ordinary store counts as being made at the next fence, which publishes it."""
    is_flag = modes & (WRITES | STRONG) == WRITES | STRONG
    epochs = is_flag.cumsum() - is_flag
    stores = np.flatnonzero(modes & (WRITES | STRONG) == WRITES)
    at_releases = np.append(epochs[list(release_times)], UNFENCED)
    epochs[stores] = at_releases[np.searchsorted(release_times, stores)]
    return epochs


def _runs_in(tickets: np.ndarray, in_use: np.ndarray, since: int, kinds: np.ndarray) -> np.ndarray:
    """A row for each run of cells of one kind: its first cell, its end and a time."""
    first, end = in_use[0, 0], in_use[-1, 1]
    runs = np.empty((_USUAL_RUNS, 3), np.int64)
    count = _find_runs(tickets[first:end], first, in_use, since, kinds, runs)
    if count > len(runs):
        runs = np.empty((count, 3), np.int64)
        _find_runs(tickets[first:end], first, in_use, since, kinds, runs)
    return runs[:count]


def _joined(runs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """In order, with each series of neighbours of one kind as one run."""
    firsts, ends, times = runs[runs[:, 0].argsort(kind="stable")].T
    is_first = np.ones(len(runs), bool)
    is_first[1:] = (firsts[1:] != ends[:-1]) | (kinds[times[1:]] != kinds[times[:-1]])
    return np.column_stack([firsts[is_first], ends[np.roll(is_first, -1)], times[is_first]])


@inner_loop
def _find_runs(
    tickets: np.ndarray,
    first: int,
    in_use: np.ndarray,
    since: int,
    kinds: np.ndarray,
    runs: np.ndarray,
) -> int:
    """Count the runs, and fill in as many as there is room for. `tickets` begin at cell `first`."""
    count = 0
    for stretch in range(len(in_use)):
        previous = -1
        for cell in range(in_use[stretch, 0], in_use[stretch, 1]):
            time = tickets[cell - first] & TIME
            kind = kinds[time] if time > since else -1
            if kind >= 0 and kind != previous:
                count += 1
                if count <= len(runs):
                    runs[count - 1, 0], runs[count - 1, 2] = cell, time
            if kind >= 0 and count <= len(runs):
                runs[count - 1, 1] = cell + 1
            previous = kind
    return count


def site_finder(plan: Plan) -> Callable[[int, str], Site]:
    return partial(_site, plan.binary, plan.code.program.instructions)


def _site(binary: Binary, instructions: Sequence[Instruction], pc: int, note: str) -> Site:
    (file, line), *callers = binary.locate(instructions[pc])
    source, excerpt = binary.source_line(file, line), binary.excerpt(file, line)
    return Site(file, line, _NOBODY, _NOBODY, source, tuple(callers), note, excerpt, in_kernel=True)
