"""Collectives over the threads that a mask names: shuffles, votes, matches and reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labkit.emulator.decode import Decoder, Execute, Moves, Stall, Step, instruction
from labkit.emulator.isa.bits import LOGIC
from labkit.emulator.memory import POISON
from labkit.emulator.operands import Reader, Writer
from labkit.emulator.threads import Threads, lane_masks
from labkit.hardware.numbers import F32
from labkit.hardware.targets import WARP


@dataclass
class Gathering:
    """The threads that take part. Those of one warp that gave the same mask form a team."""

    threads: Threads
    team: np.ndarray
    present: np.ndarray  # for each thread, the lanes of its team

    def table(self, values: np.ndarray, fill: int) -> np.ndarray:
        """The values by [team, lane]."""
        table = np.full((self.team.max() + 1, WARP), fill).astype(values.dtype)
        table[self.team, self.threads.lanes] = values
        return table

    def ballot(self, votes: np.ndarray) -> np.ndarray:
        return lane_masks(self.team[votes], self.threads.lanes[votes], self.team.max() + 1)[
            self.team
        ]


@dataclass
class _Meeting:
    """One collective instruction. It may meet its twin in another branch: the name must match."""

    pc: int
    name: str
    read_mask: Reader
    readers: Sequence[Reader]
    writers: Sequence[Writer]
    compute: Callable[..., Sequence[np.ndarray]]

    def route(self, here: Threads) -> Moves:
        machine = here.machine
        parties = [(self, here)]
        for pc in list(machine.waiting):
            twin = machine.program.step(pc).meeting
            if twin and twin.name == self.name and not machine.program.step(pc).guard:
                parties.append((twin, machine.waiting.pop(pc)))
        ids = np.concatenate([group.ids for _, group in parties])
        order = np.argsort(ids, kind="stable")
        everyone = Threads(machine, ids[order]) if len(parties) > 1 else here

        operands = [[read(group) for read in (p.read_mask, *p.readers)] for p, group in parties]
        masks, *inputs = (np.concatenate(parts)[order] for parts in zip(*operands, strict=True))

        team, present, missing = _teams(everyone, masks)
        complete = missing == 0
        passing = everyone.where(complete)
        results: Sequence[np.ndarray] = []
        if passing:
            gathering = Gathering(passing, team[complete], present[complete])
            if self.writers:  # a shuffle or vote, since __syncwarp has no result
                machine.ordering.converged[passing.index] = machine.ordering.now + 1
            results = self.compute(gathering, *(values[complete] for values in inputs))

        moves = []
        for party, group in parties:
            passes = complete[np.searchsorted(everyone.ids, group.ids)]
            if leaving := group.where(passes):
                rows = np.searchsorted(passing.ids, leaving.ids)
                machine.pc = party.pc
                for write, values in zip(party.writers, results, strict=False):
                    write(leaving, values[rows])
            machine.waiting.add(party.pc, group.where(~passes))
            moves.append((party.pc + 1, leaving))
        return moves

    def explain(self, threads: Threads) -> Stall:
        warp = threads.where(threads.warps == threads.warps[0])
        masks = self.read_mask(warp)
        lacking = int(_teams(warp, masks)[2][0])
        missing = [warp.warp_in_block * WARP + lane for lane in range(WARP) if lacking >> lane & 1]
        return Stall(f"wait at {self.name} with the mask {masks[0]:#010x}", missing)


def _teams(threads: Threads, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each thread: its team, the team's lanes, and the lanes that it still waits for."""
    if (outside := masks >> threads.lanes & 1 == 0).any():
        row = int(outside.argmax())
        message = f"the mask {masks[row]:#010x} leaves out the thread that gives it"
        threads.machine.report.fail("divergence", message, threads, row)
    if masks.min() == masks.max():
        team = threads.warps - threads.warps[0]
    else:
        team = np.unique(threads.warps << 32 | masks, return_inverse=True)[1]
    present = lane_masks(team, threads.lanes)[team]
    return team, present, masks & threads.machine.live_lanes[threads.warps] & ~present


def _collective(
    d: Decoder,
    compute: Callable[..., Sequence[np.ndarray]],
    results: Sequence[str] = (),
    sources: Sequence[str] = (),
) -> Step:
    """`d|p, sources..., mask`, with operands of these types."""
    d.one_of("sync")
    meeting = _Meeting(
        d.pc,
        d.instruction.name,
        d.source(d.operands[-1], "u32"),
        [d.source(1 + n, t) for n, t in enumerate(sources)],
        [d.target(name, t) for name, t in zip(d.items(0), results, strict=False)],
        compute,
    )
    return Step(route=meeting.route, explain=meeting.explain, meeting=meeting)


@instruction("bar.warp")
def synchronize(d: Decoder) -> Step:
    def compute(g: Gathering) -> list[np.ndarray]:
        machine, threads = g.threads.machine, g.threads
        whole = g.present == machine.live_lanes[threads.warps]
        if whole.any():
            machine.ordering.synchronize_warps(threads.where(whole))
        for team in np.unique(g.team[~whole]):
            machine.ordering.synchronize(threads.ids[g.team == team])
            machine.ordering.has_news[threads.ids[g.team == team]] = True
        return []

    return _collective(d, compute)


@instruction("shfl")
def shuffle(d: Decoder) -> Step:
    mode, t = d.one_of("up", "down", "bfly", "idx"), d.type()

    def compute(g: Gathering, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> list[np.ndarray]:
        lane, b, segment = g.threads.lanes, b & 31, c >> 8 & 31
        limit = lane & segment | c & 31 & ~segment
        source = {
            "up": lane - b,
            "down": lane + b,
            "bfly": lane ^ b,
            "idx": lane & segment | b & ~segment,
        }[mode]
        in_range = source >= limit if mode == "up" else source <= limit
        source = np.where(in_range, source, lane)
        if (absent := g.present >> source & 1 == 0).any():
            row = int(absent.argmax())
            message = (
                f"a shuffle reads from thread {source[row]} of the warp, which is not taking part, "
                "so the value is undefined. That is harmless only if it goes unused"
            )
            g.threads.machine.report.warn("divergence", message, g.threads, row)
        return [g.table(a, POISON)[g.team, source], in_range]

    return _collective(d, compute, (t, "pred"), (t, "s32", "s32"))


@instruction("vote")
def vote(d: Decoder) -> Step:
    mode, t = d.one_of("all", "any", "uni", "ballot"), d.type()

    def compute(g: Gathering, votes: np.ndarray) -> list[np.ndarray]:
        ballot = g.ballot(votes)
        everyone, anyone = ballot == g.present, ballot != 0
        return [{"all": everyone, "any": anyone, "uni": everyone | ~anyone, "ballot": ballot}[mode]]

    return _collective(d, compute, (t,), ("pred",))


@instruction("match")
def match(d: Decoder) -> Step:
    mode, t = d.one_of("any", "all"), d.type()

    def compute(g: Gathering, values: np.ndarray) -> list[np.ndarray]:
        equal = g.table(values, 0)[g.team] == values[:, None]
        same = equal @ (1 << np.arange(WARP)) & g.present
        return [same] if mode == "any" else [same * (same == g.present), same == g.present]

    return _collective(d, compute, ("b32", "pred"), (t,))


@instruction("redux")
def reduce(d: Decoder) -> Step:
    operations = {"add": np.add, "min": np.minimum, "max": np.maximum, **LOGIC}
    name, t = d.one_of(*operations), d.one_of("u32", "s32", "b32", "f32")
    if t == "f32":
        return _reduce_floats(d, name)

    def compute(g: Gathering, values: np.ndarray) -> list[np.ndarray]:
        limits = np.iinfo(values.dtype)
        neutral = {"min": limits.max, "max": limits.min, "and": -1}.get(name, 0)
        return [operations[name].reduce(g.table(values, neutral), axis=1)[g.team]]

    return _collective(d, compute, (t,), (t,))


def _reduce_floats(d: Decoder, name: str) -> Step:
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
def elect(d: Decoder) -> Step:
    def compute(g: Gathering) -> list[np.ndarray]:
        lowest = np.bitwise_count((g.present & -g.present) - 1)
        return [lowest, g.threads.lanes == lowest]

    return _collective(d, compute, ("u32", "pred"))


@instruction("activemask")
def active_mask(d: Decoder) -> Execute:
    write = d.target(0, d.type())
    return lambda threads: write(threads, lane_masks(threads.warps, threads.lanes)[threads.warps])
