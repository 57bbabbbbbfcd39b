"""The changes that are most worth making, ranked by what the model says that each would save."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from labkit.hardware.banks import SECTOR_BYTES
from labkit.profiling.caches import LINE_BYTES
from labkit.profiling.counts import Counts
from labkit.profiling.model import (
    ATOMICS,
    DRAM,
    ISSUE,
    L1,
    L2,
    LATENCY,
    STARTS,
    TENSOR,
    Costs,
    Model,
    pipe_unit,
)
from labkit.ptx.syntax import Location

MOST = 3
_LEAST_SAVING = 0.05
_WASTEFUL = 1.4  # times the ideal
_EXACT_DIVISION = re.compile(r"(div|rem|sqrt|rcp)\.(?!approx|full)")


@dataclass(frozen=True)
class Advice:
    kind: str
    file: str
    line: int
    text: str
    saving: float | None  # an estimate of the share of the time that would go

    def __str__(self) -> str:
        gain = f" That may save about {self.saving:.0%} of the time." if self.saving else ""
        return f"{self.file}:{self.line}: {self.text}{gain}"


@dataclass(frozen=True)
class _Change:
    kind: str
    text: str
    remaining: Mapping[str, float]  # by unit: the share of its cost that would be left
    positions: Sequence[int] | None = None  # of the PTX instructions that it changes, if not all


def advice_for(model: Model, costs: Costs, lines: Mapping[Location, Sequence[int]]) -> list[Advice]:
    """`lines` has the positions of each line's PTX instructions."""
    units = {unit: sum(by_pc.values()) for unit, by_pc in costs.items()}
    seconds = model.seconds(units)

    def cost(unit: str, positions: Sequence[int]) -> float:
        return sum(costs.get(unit, {}).get(pc, 0) for pc in positions)

    def costliest(unit: str) -> Location:
        return max(lines, key=lambda place: cost(unit, lines[place]))

    def judged(place: Location, change: _Change) -> Advice:
        after = dict(units)
        for unit in change.remaining.keys() & units.keys():
            affected = units[unit] if change.positions is None else cost(unit, change.positions)
            after[unit] -= affected * (1 - min(change.remaining[unit], 1))
        return Advice(change.kind, *place, change.text, 1 - model.seconds(after) / seconds)

    found = [
        judged(place, change)
        for place, positions in lines.items()
        for change in _changes_of_line(model, positions)
    ]
    found += [judged(costliest(unit), change) for unit, change in _changes_of_kernel(model, units)]
    found.sort(key=lambda each: -(each.saving or 0))
    if best := [each for each in found if (each.saving or 0) >= _LEAST_SAVING]:
        return best[:MOST]

    bound = max(units, key=units.__getitem__)
    text = f"No waste stands out. The limit is {bound}, and this line uses most of it."
    text += " Only less of that work can help, for example a smaller type or a fused kernel."
    return [Advice("at the limit", *costliest(bound), text, None)]


def _changes_of_line(model: Model, positions: Sequence[int]) -> Iterator[_Change]:
    work = model.work

    def those(is_wasteful: Callable[[Counts], object]) -> tuple[list[int], Counts]:
        """A line's good accesses must not hide its bad ones, so each is judged by itself."""
        chosen = [pc for pc in positions if is_wasteful(work.counts[pc])]
        return chosen, Counts.total(work.counts[pc] for pc in chosen)

    chosen, counts = those(lambda c: c.sectors > _WASTEFUL * c.ideal_sectors and not c.atomics)
    if chosen:
        actual = counts.sectors / counts.global_requests
        ideal = counts.ideal_sectors / counts.global_requests
        needed = counts.ideal_sectors * SECTOR_BYTES
        text = (
            f"A request touches {actual:.1f} sectors, where {ideal:.1f} would hold its data. Have "
            "neighbouring threads use neighbouring addresses, through shared memory if need be."
        )
        remaining = {
            L1: ideal / actual,
            L2: needed / max(counts.l2_bytes, 1),
            DRAM: needed / max(counts.dram_bytes, 1),
        }
        yield _Change("coalesce", text, remaining, chosen)

    chosen, counts = those(lambda c: c.shared_passes > _WASTEFUL * _without_conflicts(c))
    if chosen:
        text = (
            f"Bank conflicts add {counts.bank_conflicts / counts.shared_requests:.1f} passes to a "
            "request to shared memory. Pad the array's rows, or swizzle its indices."
        )
        left = _without_conflicts(counts) / counts.shared_passes
        yield _Change("bank conflicts", text, {L1: left, LATENCY: left}, chosen)

    chosen, counts = those(lambda c: c.atomics)
    if chosen:
        text = (
            f"It makes {counts.atomics:,.0f} atomic updates, and those of one address take turns. "
            "Combine them in a register, in the warp or in the block first."
        )
        yield _Change("atomics", text, dict.fromkeys((ATOMICS, L1, L2), 0.1), chosen)

    chosen, counts = those(lambda c: c.local_requests)
    if chosen:
        text = (
            "It uses local memory, for spilled registers or for an array whose index is not a "
            "constant. Unroll the loop over that array, or keep fewer values at once."
        )
        yield _Change("local memory", text, {L1: 0, L2: 0}, chosen)

    if chosen := [pc for pc in positions if _EXACT_DIVISION.match(work.ptx[pc].name)]:
        text = (
            "An exact division or square root takes many instructions. Divide by a constant, "
            "multiply by a reciprocal, or use an approximate form such as __fdividef."
        )
        yield _Change("division", text, dict.fromkeys([*_computing(model), LATENCY], 0.3), chosen)


def _without_conflicts(counts: Counts) -> float:
    return max(counts.shared_passes - counts.bank_conflicts, counts.shared_requests)


def _computing(model: Model) -> list[str]:
    return [ISSUE, *map(pipe_unit, model.rates.pipe_cost)]


def _changes_of_kernel(model: Model, units: Mapping[str, float]) -> Iterator[tuple[str, _Change]]:
    """Each comes with a unit, and is shown at the line that uses most of that."""
    work, sms = model.work, model.card.multiprocessors
    counts, fit = Counts.total(work.counts.values()), work.occupancy
    computing = _computing(model)

    def change(kind: str, text: str, affected: Sequence[str], remaining: float) -> _Change:
        return _Change(kind, text, dict.fromkeys(affected, remaining))

    if counts.active_share < 1 / _WASTEFUL:
        text = (
            f"Only {counts.active_share:.0%} of a warp's threads are active, on average. Arrange "
            "the work so that the threads of a warp take the same branches and loop equally often."
        )
        yield ISSUE, change("divergence", text, computing, counts.active_share)
    if counts.pipes["fp64"]:
        text = "It computes in double. If float will do, use that, and write 1.0f and not 1.0."
        in_double = [pc for pc in work.counts if ".f64" in work.ptx[pc].name]
        pipes = map(pipe_unit, ("fp64", "special functions"))  # the second converts numbers
        yield pipe_unit("fp64"), _Change("fp64", text, dict.fromkeys(pipes, 0), in_double)
    reads = LINE_BYTES * counts.l1_passes / max(counts.dram_bytes, 1)
    if reads > 8 and counts.float_operations + counts.tensor_operations:
        text = (
            f"L1 and shared memory work as hard as if each byte were read {reads:,.0f} times. Have "
            "each thread compute several results, so that it reuses values from its registers."
        )
        yield L1, change("reuse in registers", text, [L1], 0.5)
    if (reads := counts.l2_read_bytes / max(counts.dram_read_bytes, 1)) > 4:
        text = f"Each byte is read from L2 {reads:,.0f} times. Give each block a larger tile."
        yield L2, change("larger tiles", text, [L2], 0.5)

    if work.blocks < sms:
        text = (
            f"The grid uses only {work.blocks} of the {sms} SMs. Split the work into more blocks."
        )
        on_an_sm = [*computing, L1, TENSOR, LATENCY]
        yield LATENCY, change("more blocks", text, on_an_sm, work.blocks / sms)
    else:
        limit = fit.limited_by if model.blocks_on_an_sm == fit.blocks else "the size of the grid"
        text = (
            f"The warps wait longest for this line, and an SM's {model.warps_on_an_sm} warps are "
            "too few to fill that time. Give each thread several independent loads or sums"
        )
        text += "." if limit == "threads" else f", or fit more warps, which are limited by {limit}."
        if units[LATENCY] > 0.5 * max(units.values()):
            yield LATENCY, change("latency", text, [LATENCY], 0.5)
    text = (
        f"An SM cannot start blocks of {work.threads} threads as fast as they finish. Use fewer "
        "blocks, with more threads or with more work for each thread."
    )
    yield ISSUE, change("fewer blocks", text, [STARTS], 0.25)
