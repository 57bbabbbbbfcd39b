"""The profile of one launch."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

from labkit.compiler.assembler import assemble
from labkit.emulator import Plan
from labkit.hardware.targets import Target
from labkit.job import Binary
from labkit.profiling.advice import advice_for
from labkit.profiling.cards import B200, Card, card_named
from labkit.profiling.counts import Counts
from labkit.profiling.model import DRAM, TENSOR, Model, pipe_unit, tensor_speed
from labkit.profiling.profiles import Profile
from labkit.profiling.results import Line
from labkit.profiling.workload import Workload, workload_of
from labkit.ptx.syntax import Location
from labkit.results import CompileError
from labkit.results.by_line import ByLine
from labkit.support.words import listed


def profile_of(plan: Plan, card: Card, blocks: int | None = None) -> Profile:
    binary, notes = plan.binary, []
    try:
        assembled = assembled_for(binary, card.target)
    except CompileError:
        if not Target.parse(binary.arch).runs_on(B200.target):
            raise ValueError(
                f"the {card.name} cannot run {plan.job.name}, which needs {binary.arch}"
            ) from None
        notes.append(
            f"The {card.name} cannot run this kernel, so the profile is for the B200. It was "
            f"compiled for {binary.arch}. For an estimate, try compiling it for {card.target}."
        )
        card, assembled = B200, assembled_for(binary, B200.target)
    if assembled is not binary:
        notes.append(
            f"Its PTX was made for {binary.arch}, and was assembled again for {card.target}."
        )
    if binary.syntax.has_debug_info:
        notes.append("It was compiled with -G, which turns optimisation off.")

    work = workload_of(plan, assembled, card, blocks)
    if work.excess_at_ends > 2 * work.unevenness:
        notes.append(
            f"The grid's first and last blocks do {work.excess_at_ends:,.0f} times as much as "
            "those that were counted, so these figures may be far too low. Raise `blocks`."
        )
    places: dict[Location, list[int]] = defaultdict(list)
    for pc in work.counts:
        places[binary.locate(work.ptx[pc])[0]].append(pc)
    # A card with no recording still gets advice, in the order that would suit the H100.
    rates = card.rates or card_named("h100").rates
    assert rates
    model = Model(work, card, rates)
    costs = model.costs()
    advice = advice_for(model, costs, places)
    if not card.rates:
        costs = _at_published_ceilings(work, card)
        advice = [replace(each, saving=None) for each in advice if each.saving]
    elif rates.borrowed:
        lenders = listed(sorted(set(rates.borrowed.values())))
        tables = listed([repr(each) for each in sorted(rates.borrowed)])
        notes.append(f"This card's recording lacks {tables}, so those of the {lenders} stand in.")

    units = {unit: sum(by_pc.values()) for unit, by_pc in costs.items()}
    units = dict(sorted(units.items(), key=lambda item: -item[1]))
    lines = {
        place: Line(
            binary.source_line(*place),
            Counts.total(work.counts[pc] for pc in positions),
            {unit: sum(by_pc.get(pc, 0) for pc in positions) for unit, by_pc in costs.items()},
        )
        for place, positions in places.items()
    }
    return Profile(
        kernel=plan.job.name,
        card=card,
        lines=ByLine.of(lines),
        counts=Counts.total(work.counts.values()),
        resources=work.resources,
        occupancy=work.occupancy,
        blocks=work.blocks,
        blocks_run=work.blocks_run,
        seconds=model.seconds(units) if card.rates else None,
        bound=next(iter(units)) if card.rates else None,
        units=units,
        advice=advice,
        notes=notes,
        updates_in_place=work.updates_in_place,
    )


@lru_cache(maxsize=4)
def _retargeted(ptx: str, target: Target) -> Binary:
    return assemble(re.sub(r"(\.target\s+)sm_\w+", rf"\g<1>{target}", ptx, count=1), str(target))


def assembled_for(binary: Binary, target: Target) -> Binary:
    if binary.cubin and Target.parse(binary.arch).capability == target.capability:
        return binary
    if binary.ptx_target.runs_on(target):
        return assemble(binary.ptx, str(target))
    return _retargeted(binary.ptx, target)


def _at_published_ceilings(work: Workload, card: Card) -> dict[str, dict[int, float]]:
    costs: dict[str, dict[int, float]] = {DRAM: {}, pipe_unit("fp32"): {}, TENSOR: {}}
    for pc, counts in work.counts.items():
        costs[DRAM][pc] = counts.dram_bytes / card.dram_bytes
        costs[pipe_unit("fp32")][pc] = 2 * 32 * counts.pipes["fp32"] / card.fp32_operations
        if counts.tensor_operations:
            ceiling = card.tensor_operations * tensor_speed(work.ptx[pc].name)
            costs[TENSOR][pc] = counts.tensor_operations / ceiling
    return costs
