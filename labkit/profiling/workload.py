"""All that a whole launch does, from the machine code and a sample of its blocks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labkit.compiler.assembler import Resources
from labkit.emulator import Plan
from labkit.hardware.occupancy import Occupancy, occupancy, reserved_shared_bytes
from labkit.job import Binary
from labkit.profiling.caches import LINE_BYTES, halves_of, lines_of
from labkit.profiling.cards import Card
from labkit.profiling.counts import Counts
from labkit.profiling.dram import dram_bytes
from labkit.profiling.machine_code import Executed, executed, pipe_of
from labkit.profiling.sampling import sampled
from labkit.profiling.tally import Tally, Traffic
from labkit.ptx.syntax import Instruction
from labkit.sass import MachineInstruction, instructions_of

_LEAST_L1_BYTES = 29 * 1024  # what is left when shared memory has all that it can
_SECTORS_OF_A_SLICE = 16  # so many in a row belong to one part of L2
_SHAPE = re.compile(r"\.m(\d+)n(\d+)k(\d+)")
_FLOAT_OPERATIONS = {"FADD": 1, "FMUL": 1, "FFMA": 2, "DADD": 1, "DMUL": 1, "DFMA": 2}
_FLOAT_OPERATIONS |= {"HADD2": 2, "HMUL2": 2, "HFMA2": 4, "FADD2": 2, "FMUL2": 2, "FFMA2": 4}


@dataclass(frozen=True)
class Workload:
    """The dictionaries are by a PTX instruction's position."""

    ptx: Sequence[Instruction]
    counts: dict[int, Counts]  # for the whole grid
    dram_line_bytes: dict[int, float]  # if every line that is touched were moved whole
    hottest_sector: float  # the turns that atomics take at the sector that has most
    hottest_slice: float
    # These are for the sample. Multiply by `scale` for the whole grid.
    code: list[Executed]
    traffic: dict[int, Traffic]
    scale: float
    blocks: int
    blocks_run: int
    threads: int  # of a block
    unevenness: float  # the work of the busiest block, over the average
    excess_at_ends: float  # the work of the grid's first and last blocks, over the average
    updates_in_place: bool  # whether it reads an array that it writes
    resources: Resources
    occupancy: Occupancy


def workload_of(plan: Plan, assembled: Binary, card: Card, blocks_to_run: int | None) -> Workload:
    """`assembled` has the same PTX as the plan, and machine code for the card."""
    job, resources = plan.job, Resources.from_log(assembled.log, plan.job.entry)
    blocks, threads = math.prod(job.blocks), math.prod(job.block)
    shared_bytes = resources.shared_bytes + job.shared_mem
    fit = occupancy(card.target, threads, resources.registers, shared_bytes)
    if not fit.blocks:
        raise ValueError(
            f"a block of {job.name} needs more {fit.limited_by} than the {card.name} has"
        )
    resident = min(fit.blocks, math.ceil(blocks / card.multiprocessors))
    l1_and_shared = card.target.max_shared_bytes + _LEAST_L1_BYTES
    l1_share = l1_and_shared / resident - shared_bytes - reserved_shared_bytes(card.target)
    l2_share = card.l2_bytes / min(blocks, resident * card.multiprocessors)
    others = assembled.syntax.kernels.keys() - {job.entry}
    code = [each for each in instructions_of(assembled.cubin) if each.section not in others]

    sample = sampled(plan, lambda each: Tally(each, code, l1_share, l2_share), blocks_to_run)
    tally, work = sample.spread, sample.spread.work_of_blocks()
    ran, scale = _count_instructions(tally, code), blocks / tally.blocks
    by_lines = dram_bytes(sample, scale, card.l2_bytes, lines_of)
    for pc, sizes in dram_bytes(sample, scale, card.l2_bytes, halves_of).items():
        tally.counts[pc].dram_read_bytes, tally.counts[pc].dram_write_bytes = sizes
    return Workload(
        ptx=tally.ptx,
        counts={pc: Counts.total([each], scale) for pc, each in sorted(tally.counts.items())},
        code=ran,
        traffic=tally.traffic,
        dram_line_bytes={pc: scale * sum(sizes) for pc, sizes in by_lines.items()},
        hottest_sector=_hottest(tally, scale, 1),
        hottest_slice=_hottest(tally, scale, _SECTORS_OF_A_SLICE),
        scale=scale,
        blocks=blocks,
        blocks_run=sample.blocks_run,
        threads=threads,
        unevenness=float(work.max() / work.mean()),
        excess_at_ends=_average_work(sample.ends) / _average_work(tally) if sample.ends else 1,
        updates_in_place=any(
            each.writes and each._replace(writes=False) in tally.new_lines
            for each in tally.new_lines
        ),
        resources=resources,
        occupancy=fit,
    )


def _average_work(tally: Tally) -> float:
    """The PTX instructions that the warps of a block ran."""
    return sum(each.warps * len(each.positions) for each in tally.ptx_blocks()) / tally.blocks


def _count_instructions(tally: Tally, code: Sequence[MachineInstruction]) -> list[Executed]:
    ptx_blocks = tally.ptx_blocks()
    ran = executed(code, tally.ptx, ptx_blocks)
    for each in ran:
        counts, instruction = tally.counts[each.pc], each.instruction
        threads = each.warps * each.active_threads
        counts.pipes[pipe_of(instruction)] += each.warps  # type: ignore[assignment]
        counts.thread_instructions += threads
        if "-RZ, RZ" not in instruction.operands:  # that is one way to set a register
            counts.float_operations += threads * _FLOAT_OPERATIONS.get(instruction.opcode, 0)
        if instruction.opcode in ("LDL", "STL"):  # spills are not in the PTX
            counts.local_requests += each.warps
            if not tally.ptx[each.pc].name.startswith(("ld.local", "st.local")):
                _count_spill(tally, each)
    for block in ptx_blocks:
        for pc in block.positions if block.warps else ():
            name = tally.ptx[pc].name
            if "mma" in name.split(".")[:2] or name.startswith("wgmma.mma_async"):
                (shape,) = _SHAPE.findall(name) or [()]
                warps = 4 if name.startswith("wgmma") else 1  # that issue one together
                products = math.prod(map(int, shape)) if shape else 0
                tally.counts[pc].tensor_operations += 2 * products * block.warps / warps
            elif name.startswith("shfl"):
                tally.counts[pc].l1_passes += block.warps
    return ran


def _count_spill(tally: Tally, spill: Executed) -> None:
    counts, lines = tally.counts[spill.pc], spill.warps * max(spill.instruction.width // 4, 1)
    counts.l1_passes += lines
    counts.l1_bytes += lines * LINE_BYTES
    if spill.instruction.opcode == "STL":
        counts.l2_write_bytes += lines * LINE_BYTES
        tally.traffic[spill.pc].l2_lines += lines


def _hottest(tally: Tally, scale: float, sectors: int) -> float:
    """The most turns that atomics take at any run of so many sectors, in the whole grid."""
    if not tally.turns:
        return 0
    blocks, places, turns = np.concatenate(tally.turns).T
    places = np.unique(places // sectors, return_inverse=True)[1]
    in_sample = np.bincount(places, turns)
    users = np.bincount(np.unique(places * tally.blocks + blocks) // tally.blocks)
    # A place that only one block uses gets no busier as the grid grows.
    return float((in_sample / users * (1 + (users - 1) * scale)).max())
