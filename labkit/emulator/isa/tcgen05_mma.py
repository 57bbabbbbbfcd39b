"""Blackwell's MMA, which one thread issues and whose result lands in TMEM, and its commit.

ISA: "TensorCore 5th Generation Family Instructions" (tcgen05.mma with .sp and .ws, tcgen05.commit).
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.matrix import kind_of, scales_in_row
from labkit.emulator.isa.mbarrier import Place, addressed, barrier_at
from labkit.emulator.isa.operands import read_all
from labkit.emulator.isa.pairs import group_size, slots_of
from labkit.emulator.isa.tcgen05_collectors import Collector
from labkit.emulator.isa.tcgen05_copy import shift_rows
from labkit.emulator.isa.tcgen05_operands import CELL, QUARTERS, Share
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.footprints import TmemShape, TmemTile
from labkit.emulator.state.literals import bits_dtype
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Signal
from labkit.emulator.state.tensor_memory import matrix_shape
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.hardware import tmem
from labkit.hardware.descriptors import InstructionDescriptor
from labkit.hardware.mma_kinds import KINDS
from labkit.hardware.targets import align_up
from labkit.hardware.tcgen05_forms import Variant, ZeroColumns
from labkit.hardware.tensor_core import ELEMENTS, Scales, multiply_accumulate

_READ_D, _WRITE_D = Form("load", CELL, is_traced=False), Form("store", CELL, ["D"])


@lru_cache(maxsize=256)
def _decoded(word: int, variant: Variant, arch: str) -> InstructionDescriptor:
    mma = InstructionDescriptor.decode(word, variant.kind)
    if mma.k96 and arch != "sm_103a":
        raise ValueError("its bit 31 asks for K = 96, which only sm_103a has")
    variant.check(mma)
    variant.check_reserved(word)
    return mma


def _stacked(matrices: list[np.ndarray]) -> np.ndarray:
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)


class Multiply:
    """`[d], a or [a], b, [metadata] (if sparse), idesc`, and then one of:

    - `{lanes to skip} (optional), accumulate, D's scale (optional)`
    - with .block_scale: `[A's scales], [B's scales], accumulate`
    - with .ws: `accumulate, B's columns to take as zero (optional)`
    """

    def __init__(self, d: Decoder) -> None:
        kind = kind_of(d) or d.one_of(*(f"kind::{name}" for name in KINDS))
        scales = scales_in_row(d, kind)
        manner = d.flag("sp"), d.flag("ws"), scales, d.flag("ashift")
        self._variant = form = Variant(kind, group_size(d), *manner)
        self._a_in_tmem, rest = d.text(1).startswith("["), d.operands[3:]
        self._read_d, self._read_b = d.address(0), d.source(2, "u64")
        self._read_a = d.address(1) if self._a_in_tmem else d.source(1, "u64")
        self._collector = Collector(d, form.is_stationary)
        self._read_metadata = d.address(rest.pop(0)) if form.is_sparse else None
        self._read_idesc = d.source(rest.pop(0), "u32")
        self._read_scales = {name: d.address(rest.pop(0)) for name in "AB" if scales}
        words = d.items(rest.pop(0)) if "{" in rest[0] else []
        self._read_skipped = [d.source(name, "u32") for name in words]
        self._read_accumulate = d.source(rest.pop(0), "pred")
        self._read_zeroed = d.source(rest.pop(0), "u64") if rest and form.is_stationary else None
        self._d_scale = 2.0 ** -d.immediate(rest[0]) if rest else 1.0

    def __call__(self, machine: Machine, thread: Threads) -> None:
        form, mma = self._variant, self._descriptor(machine, thread)
        operation, rows = machine.issue(Agent.MMA, thread), mma.m // form.blocks
        parts = tmem.folds(rows, form.fills_all_lanes)
        slots = slots_of(machine, thread, form.blocks)
        shares = [Share(machine, operation, mma, slot, rows, parts) for slot in slots]
        read_collected = self._read_b if form.is_stationary else self._read_a
        self._collector.run(machine, thread, read_collected(machine, thread).item(0))
        halves = [self._a(share) for share in shares]
        b = self._b(shares)
        for share, a in zip(shares, halves, strict=True):
            self._multiply(share, a, b)
            if form.shifts_a:
                _, column = share.corner("A", self._read_a(machine, thread).item(0))
                shift_rows(machine, operation, share.slot, column)

    def _descriptor(self, machine: Machine, thread: Threads) -> InstructionDescriptor:
        word, report = self._read_idesc(machine, thread).item(0), machine.report
        try:
            return _decoded(word, self._variant, machine.arch)
        except ValueError as error:
            report.fail("descriptor", f"the instruction descriptor {word:#010x}: {error}", thread)

    def _a(self, share: Share) -> np.ndarray:
        """With a row for each lane of D."""
        word = self._read_a(share.machine, share.operation.threads).item(0)
        if self._a_in_tmem:
            return share.a_from_tmem(word)
        return _stacked([share.from_shared("A", share.rows, word)] * share.parts)

    def _b(self, shares: list[Share]) -> np.ndarray:
        """Each block of a pair has half of it, and both use all of it."""
        first = shares[0]
        machine, thread, n = first.machine, first.operation.threads, first.mma.n
        word = self._read_b(machine, thread).item(0)
        if not self._read_zeroed:
            return _stacked([s.from_shared("B", n // len(shares), word) for s in shares])
        mask = ZeroColumns(self._read_zeroed(machine, thread).item(0))
        try:
            mask.check(first.mma)
        except ValueError as error:
            machine.report.fail("descriptor", str(error), thread)
        b = first.from_shared("B", align_up(n + mask.shift, 8), word)[mask.shift :][:n]
        return np.where(mask.zeroed(n, first.parts)[:, None], 0.0, b)

    def _multiply(self, share: Share, a: np.ndarray, b: np.ndarray) -> None:
        machine, operation, mma = share.machine, share.operation, share.mma
        thread, result = operation.threads, ELEMENTS[mma.d]
        tile, kept = self._result_tile(share)
        bits = bits_dtype(result)  # an f16 result takes the low half of a cell
        c = self._addends(share, tile, kept)

        # A batch is the lanes that have the same B: a part of N, or a quarter with its own scales.
        scales, positions = self._scales(share), None
        batches = QUARTERS if scales else share.parts
        if self._read_metadata:
            positions = share.positions(self._read_metadata(machine, thread).item(0), a)
            positions = positions.reshape(batches, -1, a.shape[1])
        b = b.reshape(share.parts, -1, b.shape[1])
        sums = multiply_accumulate(
            (-a if mma.negate_a != mma.negate_b else a).reshape(batches, -1, a.shape[1]),
            b if batches == share.parts else b.repeat(batches // share.parts, axis=0),
            c.reshape(batches, -1, c.shape[1]),
            (mma.d, mma.a, mma.b),
            saturate=mma.saturate,
            positions=positions,
            scales=scales,
        )
        machine.perform(
            Access(_WRITE_D, thread, tile, sums.view(bits).reshape(c.shape)[kept], operation)
        )

    def _addends(self, share: Share, tile: TmemTile, kept: np.ndarray | slice) -> np.ndarray:
        """With a row for each lane of D."""
        machine, operation, result = share.machine, share.operation, ELEMENTS[share.mma.d]
        shape = share.lanes, share.mma.n // share.parts
        if not self._read_accumulate(machine, operation.threads)[0]:
            return np.zeros(shape, result)
        cells = machine.perform(Access(_READ_D, operation.threads, tile, None, operation))
        c = held = cells.astype(bits_dtype(result), copy=False).view(result)
        if held.shape != shape:
            c = np.zeros(shape, result)
            c[kept] = held
        return c if self._d_scale == 1 else c.astype(np.float64) * self._d_scale

    def _scales(self, share: Share) -> Scales | None:
        if not self._read_scales:
            return None
        machine, thread, mma = share.machine, share.operation.threads, share.mma
        a, b = (
            share.scales(name, read(machine, thread).item(0), self._variant.scales)
            for name, read in self._read_scales.items()
        )
        return Scales(a, b, mma.scale, sums_in_runs=KINDS[mma.kind].bits == 4)

    def _result_tile(self, share: Share) -> tuple[TmemTile, np.ndarray | slice]:
        """And which of the lanes it has."""
        machine, thread = share.machine, share.operation.threads
        lane, column = share.corner("D", self._read_d(machine, thread).item(0))
        shape, kept = matrix_shape(share.lanes, share.mma.n // share.parts), slice(None)
        words = read_all(machine, thread, self._read_skipped)[0] if self._read_skipped else None
        if words is not None and np.count_nonzero(words):
            lanes = lane + shape.lanes[:, 0] + share.slot % self._variant.blocks * tmem.LANES
            kept = words[lanes // 32] >> lanes % 32 & 1 == 0
            shape = TmemShape.of(shape.lanes[kept], shape.columns)
        return share.tile(shape, lane, column), kept


@instruction("tcgen05.mma")
def multiply(d: Decoder) -> Execute:
    return each_thread(Multiply(d))  # 32 threads would issue 32 MMAs


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Execute:
    """One arrival, once all earlier MMAs of the committing thread have finished."""
    group_size(d)
    d.one_of("mbarrier::arrive::one")
    read_mask = d.source(1, "u16") if d.flag("multicast::cluster") else None
    groups = addressed(d, 0, may_be_short=True)  # the tolerance COMMIT_TO_A_SHARED_ADDRESS

    def issue(machine: Machine, thread: Threads) -> None:
        ((_, _, place),) = groups(machine, thread)
        slots = [place.slot]
        if read_mask:
            slots = machine.memory.ranks.slots_in_mask(thread, read_mask(machine, thread).item(0))
        barriers = [barrier_at(machine, thread, Place(slot, place.address)) for slot in slots]
        operation = machine.issue(Agent.MMA, thread)
        for barrier in barriers:
            signal = Signal(barrier, "commit", arrivals=1)
            knowledge = machine.ordering.release(thread.ids)
            machine.signal_when_done(replace(operation), signal, knowledge)

    return each_thread(issue)
