"""Collectives over the threads that a mask names: shuffles, votes, matches and reductions.

ISA: "Parallel Synchronization and Communication Instructions" (bar.warp.sync, vote.sync,
match.sync, activemask, redux.sync, elect.sync), and shfl.sync.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from labkit.emulator.isa.bits import LOGIC
from labkit.emulator.isa.decode import Decoder, Execute, Passes, Stall, Wait, instruction
from labkit.emulator.isa.operands import Reader, Writer
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.region import POISON
from labkit.emulator.state.threads import Threads, lane_masks, whole_warps
from labkit.hardware.numbers import F32
from labkit.hardware.targets import WARP

_EVERY_LANE = 2**WARP - 1


@dataclass
class Gathering:
    """The threads that take part. Those of one warp that gave the same mask form a team."""

    machine: Machine
    threads: Threads
    team: np.ndarray
    present: np.ndarray  # for each thread, the lanes of its team
    is_full: bool  # every team is all 32 threads of a warp

    def table(self, values: np.ndarray, fill: int) -> np.ndarray:
        """The values by [team, lane]."""
        if self.is_full:
            return values.reshape(-1, WARP)
        table = np.full((self.team.max() + 1, WARP), fill).astype(values.dtype)
        table[self.team, self.threads.lanes] = values
        return table

    def ballot(self, votes: np.ndarray) -> np.ndarray:
        return lane_masks(self.team[votes], self.threads.lanes[votes], self.team.max() + 1)[
            self.team
        ]


@dataclass
class Meeting(Wait):
    """One collective instruction. It may meet its twin in another branch: the name must match."""

    pc: int
    read_mask: Reader
    readers: Sequence[Reader]
    writers: Sequence[Writer]
    compute: Callable[..., Sequence[np.ndarray]]
    twin_name: str = ""

    def attempt_with_twins(
        self, machine: Machine, parties: Sequence[tuple[Any, Threads]]
    ) -> Sequence[Passes]:
        operands = [
            [read(machine, group) for read in (party.read_mask, *party.readers)]
            for party, group in parties
        ]
        everyone, (masks, *inputs) = parties[0][1], operands[0]
        if len(parties) > 1:
            ids = np.concatenate([group.ids for _, group in parties])
            order = np.argsort(ids, kind="stable")
            everyone = Threads(ids[order], everyone.stride)
            masks, *inputs = (np.concatenate(each)[order] for each in zip(*operands, strict=True))

        if is_full := whole_warps(everyone.ids) and not np.count_nonzero(masks != _EVERY_LANE):
            team, present, complete = _full_teams(everyone.count)
        else:
            team, present, missing = _teams(machine, everyone, masks)
            complete = missing == 0
        passing = everyone.where(complete)
        if passing is not everyone:
            team, present, *inputs = (each[complete] for each in (team, present, *inputs))
        results: Sequence[np.ndarray] = []
        if passing:
            if self.writers:  # a shuffle or vote, since __syncwarp has no result
                machine.ordering.converged[passing.index] = machine.ordering.now + 1
            results = self.compute(Gathering(machine, passing, team, present, is_full), *inputs)
        if len(parties) == 1 and passing is everyone:
            self._write(machine, passing, results)
            return [None]

        verdicts = [complete[everyone.ids.searchsorted(group.ids)] for _, group in parties]
        for (party, group), passes in zip(parties, verdicts, strict=True):
            if leaving := group.where(passes):
                rows = passing.ids.searchsorted(leaving.ids)
                party._write(machine, leaving, [values[rows] for values in results])
        return verdicts

    def _write(self, machine: Machine, threads: Threads, results: Sequence[np.ndarray]) -> None:
        machine.cursor.pc = self.pc
        for write, values in zip(self.writers, results, strict=False):
            write(machine, threads, values)

    def explain(self, machine: Machine, threads: Threads) -> Stall:
        warp = threads.where(threads.warps == threads.warps[0])
        masks = self.read_mask(machine, warp)
        lacking = int(_teams(machine, warp, masks)[2][0])
        missing = [warp.warp_in_block * WARP + lane for lane in range(WARP) if lacking >> lane & 1]
        reason = f"wait at {self.twin_name} with the mask {masks[0]:#010x}"
        return Stall(reason, missing, held_up=not self.writers)


@lru_cache(16)
def _full_teams(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each thread of whole warps: its team, the team's lanes, and that it need not wait."""
    return np.arange(count) >> 5, np.full(count, _EVERY_LANE), np.ones(count, bool)


def _teams(
    machine: Machine, threads: Threads, masks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each thread: its team, the team's lanes, and the lanes that it still waits for."""
    if (outside := masks >> threads.lanes & 1 == 0).any():
        row = int(outside.argmax())
        message = (
            f"the mask {masks[row]:#010x} leaves out the thread that gives it, but a thread's own "
            "bit must be set"
        )
        machine.report.fail("divergence", message, threads, row)
    if masks.min() == masks.max():
        team = threads.warps - threads.warps[0]
    else:
        team = np.unique(threads.warps << 32 | masks, return_inverse=True)[1]
    present = lane_masks(team, threads.lanes)[team]
    return team, present, masks & machine.grid.live_lanes[threads.warps] & ~present


def _collective(
    d: Decoder,
    compute: Callable[..., Sequence[np.ndarray]],
    results: Sequence[str] = (),
    sources: Sequence[str] = (),
) -> Wait:
    """`d|p, sources..., mask`, with operands of these types."""
    d.one_of("sync")
    return Meeting(
        d.pc,
        d.source(d.operands[-1], "u32"),
        [d.source(1 + n, t) for n, t in enumerate(sources)],
        [d.target(name, t) for name, t in zip(d.items(0), results, strict=False)],
        compute,
        d.instruction.name,
    )


@instruction("bar.warp")
def synchronize(d: Decoder) -> Wait:
    def compute(g: Gathering) -> list[np.ndarray]:
        machine, threads = g.machine, g.threads
        whole = g.present == machine.grid.live_lanes[threads.warps]
        if whole.any():
            machine.ordering.synchronize_warps(threads.where(whole))
        for team in np.unique(g.team[~whole]):
            machine.ordering.synchronize(threads.ids[g.team == team])
        return []

    return _collective(d, compute)


_SHUFFLES: dict[str, Callable[..., np.ndarray]] = {
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}


def _is_same_in_each_warp(values: np.ndarray) -> bool:
    is_constant = values.strides == (0,)
    return is_constant or not np.count_nonzero(values[WARP:] != values[:-WARP])


@instruction("shfl")
def shuffle(d: Decoder) -> Wait:
    mode, t = d.one_of(*_SHUFFLES), d.type()

    def sources(lane: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lane that each thread reads, and whether that is the one that it asked for."""
        segment = c >> 8 & 31
        limit = lane & segment | c & 31 & ~segment
        source = _SHUFFLES[mode](lane, b & 31, segment)
        in_range = source >= limit if mode == "up" else source <= limit
        return np.where(in_range, source, lane), in_range

    def compute(g: Gathering, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> list[np.ndarray]:
        if g.is_full and _is_same_in_each_warp(b) and _is_same_in_each_warp(c):
            source, in_range = sources(g.threads.lanes[:WARP], b[:WARP], c[:WARP])
            values = a.reshape(-1, WARP).take(source, axis=1)
            return [values.ravel(), in_range[None].repeat(len(values), axis=0).ravel()]
        source, in_range = sources(g.threads.lanes, b, c)
        if (absent := g.present >> source & 1 == 0).any():
            row = int(absent.argmax())
            message = (
                f"a shuffle reads from thread {source[row]} of the warp, which is not taking part, "
                "so the value is undefined. That is harmless only if it goes unused"
            )
            g.machine.report.warn("divergence", message, g.threads, row, count=int(absent.sum()))
        return [g.table(a, POISON)[g.team, source], in_range]

    return _collective(d, compute, (t, "pred"), (t, "s32", "s32"))


@instruction("vote")
def vote(d: Decoder) -> Wait:
    mode, t = d.one_of("all", "any", "uni", "ballot"), d.type()

    def compute(g: Gathering, votes: np.ndarray) -> list[np.ndarray]:
        ballot = g.ballot(votes)
        everyone, anyone = ballot == g.present, ballot != 0
        return [{"all": everyone, "any": anyone, "uni": everyone | ~anyone, "ballot": ballot}[mode]]

    return _collective(d, compute, (t,), ("pred",))


@instruction("match")
def match(d: Decoder) -> Wait:
    mode, t = d.one_of("any", "all"), d.type()

    def compute(g: Gathering, values: np.ndarray) -> list[np.ndarray]:
        equal = g.table(values, 0)[g.team] == values[:, None]
        same = equal @ (1 << np.arange(WARP)) & g.present
        return [same] if mode == "any" else [same * (same == g.present), same == g.present]

    return _collective(d, compute, ("b32", "pred"), (t,))


@instruction("redux")
def reduce(d: Decoder) -> Wait:
    operations = {"add": np.add, "min": np.minimum, "max": np.maximum, **LOGIC}
    name, t = d.one_of(*operations), d.one_of("u32", "s32", "b32", "f32")
    if t == "f32":
        return _reduce_floats(d, name)

    def compute(g: Gathering, values: np.ndarray) -> list[np.ndarray]:
        limits = np.iinfo(values.dtype)
        neutral = {"min": limits.max, "max": limits.min, "and": -1}.get(name, 0)
        return [operations[name].reduce(g.table(values, neutral), axis=1)[g.team]]

    return _collective(d, compute, (t,), (t,))


def _reduce_floats(d: Decoder, name: str) -> Wait:
    absolute, keeps_nan = d.flag("abs"), d.flag("NaN")

    def compute(g: Gathering, values: np.ndarray) -> list[np.ndarray]:
        bits = (np.abs(values) if absolute else values).view(np.int32)
        sign = 1 if name == "max" else -1
        ranks = sign * (bits ^ bits >> 31 & 0x7FFF_FFFF).astype(np.int64)  # -0 is below +0
        ranks[np.isnan(values)] = 2**32 if keeps_nan else -(2**32)
        best = g.table(ranks, -(2**33)).argmax(axis=1)[g.team]
        return [F32.canonical(g.table(bits, 0)[g.team, best].view(np.float32))]

    return _collective(d, compute, ("f32",), ("f32",))


@instruction("elect")
def elect(d: Decoder) -> Wait:
    def compute(g: Gathering) -> list[np.ndarray]:
        lowest = np.bitwise_count((g.present & -g.present) - 1)
        return [lowest, g.threads.lanes == lowest]

    return _collective(d, compute, ("u32", "pred"))


@instruction("activemask")
def active_mask(d: Decoder) -> Execute:
    write = d.target(0, d.type())
    return lambda machine, threads: write(
        machine, threads, lane_masks(threads.warps, threads.lanes)[threads.warps]
    )
