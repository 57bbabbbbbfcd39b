"""The TMA: one thread has a run of bytes, or a box of a tensor, copied to or from shared memory.

ISA: "Data Movement and Conversion Instructions: Bulk copy", "... Tensor copy" and "Tensors".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.mbarrier import addressed, barrier_at
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.tensor_map_edits import tensor_map_at
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.address_space import SHARED_BASE
from labkit.emulator.state.footprints import Tile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation, Signal
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.tensor_maps import NAN_FILL, SHARED_ALIGNMENT, TensorLayout
from labkit.ptx.parser import split_operands

_WORD = np.dtype(np.uint64)


@dataclass(frozen=True)
class _Plan:
    """One copy. Its pieces of global memory fill the chunks of shared memory in order."""

    chunks: np.ndarray  # shared addresses
    pieces: np.ndarray  # generic addresses
    inside: np.ndarray  # which of them exist
    size: int  # of a piece: a whole chunk where it can be, or else an element
    dtype: np.dtype
    fill: int = 0


_Planner = Callable[[Machine, Threads], _Plan]


@instruction("cp.async.bulk", "cp.async.bulk.tensor")
def copy(d: Decoder) -> Execute:
    """`[to], [from], size (not for a tensor), [mbarrier] (for a load)`"""
    d.refuse("multicast::cluster", "cta_group::2", "cp_mask", "im2col", "im2col_no_offs")
    d.refuse("im2col::w", "im2col::w::128", "tile::gather4", "tile::scatter4")
    d.ignore("tile", "L2::cache_hint", "cta_group::1")
    is_tensor, spaces = d.name.endswith("tensor"), (space_of(d), space_of(d))
    if set(spaces) != {"shared", "global"}:
        raise NotImplementedError("a copy between the blocks of a cluster")
    loads = spaces[0] == "shared"
    d.one_of("mbarrier::complete_tx::bytes" if loads else "bulk_group")
    plan = (_box if is_tensor else _run)(d, 0 if loads else 1, 1 if loads else 0)
    if not loads:
        return each_thread(lambda machine, thread: _store(machine, thread, plan(machine, thread)))
    barriers = addressed(d, 2 if is_tensor else 3, "shared")

    def execute(machine: Machine, thread: Threads) -> None:
        ((_, _, address),) = barriers(machine, thread)
        barrier, todo = barrier_at(machine, thread, address), plan(machine, thread)
        # Copies to different mbarriers finish in any order, so each mbarrier has a queue.
        queues = machine.block_of(thread).copy_queues
        operation = machine.issue(Agent.BULK_LOAD, thread, queues.setdefault(address, len(queues)))
        _load(machine, operation, todo)
        signal = Signal(barrier, "deliver", size=CHUNK * len(todo.chunks))
        machine.signal_when_done(operation, signal, machine.ordering.release(thread.ids))

    return each_thread(execute)


def _run(d: Decoder, shared: int, other: int) -> _Planner:
    readers = d.address(shared, "shared"), d.address(other, "global"), d.source(2, "u32")

    def plan(machine: Machine, thread: Threads) -> _Plan:
        start, source, size = (read(machine, thread).item(0) for read in readers)
        start &= 0xFFFF_FFFF
        if start % CHUNK or source % CHUNK or size % CHUNK:
            message = (
                f"a bulk copy of {size} bytes between shared address {start:#x} and "
                f"{machine.memory.describe(source)}: all three must be multiples of 16"
            )
            machine.report.fail("misaligned", message, thread)
        _check_size(machine, thread, size)
        offsets = np.arange(0, size, CHUNK)
        return _Plan(start + offsets, source + offsets, np.ones(len(offsets), bool), CHUNK, _WORD)

    return plan


def _check_size(machine: Machine, thread: Threads, size: int) -> None:
    if size > machine.memory.shared_end:
        message = f"a bulk copy of {size} bytes is outside {machine.memory.describe_shared()}"
        machine.report.fail("out-of-bounds", message, thread)


def _box(d: Decoder, shared: int, other: int) -> _Planner:
    rank, stores = int(d.one_of("1d", "2d", "3d", "4d", "5d")[0]), shared == 1
    pointer, corner = split_operands(d.text(other)[1:-1])
    read_shared, read_map = d.address(shared, "shared"), d.address(pointer)
    read_corner = [d.source(name, "s32") for name in d.items(corner)]

    def plan(machine: Machine, thread: Threads) -> _Plan:
        start = read_shared(machine, thread).item(0) & 0xFFFF_FFFF
        layout, address = tensor_map_at(machine, thread, read_map(machine, thread).item(0))
        at = [read(machine, thread).item(0) for read in read_corner]
        if rank != len(layout.sizes):
            message = f"a {rank}-D copy with a tensor map of {len(layout.sizes)} dimensions"
            fix = "match the instruction to the array"
            machine.report.fail("descriptor", message, thread, fix=fix)
        _check_box(machine, thread, layout, start, at, stores)
        is_ragged = layout.overhang and at[0] < layout.sizes[0] < at[0] + layout.box[0]
        size = layout.dtype.itemsize if is_ragged or address % CHUNK else CHUNK
        offsets, inside = layout.global_offsets(at, stores, size)
        if stores and is_ragged:
            message = (
                f"a TMA store writes whole units of 16 bytes, so it also overwrites the "
                f"{layout.overhang} elements after the end of each row"
            )
            fix = "make the rows a multiple of 16 bytes long, unless that is only padding"
            machine.report.warn("out-of-bounds", message, thread, fix=fix)
            inside &= offsets < layout.span
        bits, fill = np.dtype(f"u{layout.dtype.itemsize}"), NAN_FILL * layout.nan_fill
        return _Plan(layout.shared_chunks(start), address + offsets, inside, size, bits, fill)

    return plan


def _check_box(
    machine: Machine, thread: Threads, layout: TensorLayout, start: int, at: list[int], stores: bool
) -> None:
    report = machine.report
    if start % SHARED_ALIGNMENT:
        message = f"the TMA's tile at shared address {start:#x} is not aligned to 128 bytes"
        report.fail("misaligned", message, thread, fix="pad each tile to a multiple of 128")
    if at[0] * layout.dtype.itemsize % CHUNK:
        message = f"the box starts at element {at[0]} of a row, not on a multiple of 16 bytes"
        report.fail("misaligned", message, thread, fix="the first coordinate is the column")
    if stores and min(at) < 0:
        report.fail("out-of-bounds", f"a TMA store cannot start at {tuple(at)}", thread)
    if layout.swizzle and start % (8 * layout.swizzle):
        message = (
            f"the tile at shared address {start:#x} is not aligned to {8 * layout.swizzle} "
            "bytes. The swizzle follows the address, so it is not the one that a kernel "
            "computes from an offset in the tile"
        )
        report.warn("misaligned", message, thread, fix=f"align it to {8 * layout.swizzle} bytes")
    _check_size(machine, thread, layout.box_bytes)


@cache
def _forms(dtype: np.dtype) -> tuple[Form, Form]:
    return Form("load", dtype), Form("store", dtype)


def _in_global(machine: Machine, thread: Threads, plan: _Plan, verb: str) -> Tile:
    tile = machine.memory.locate_tile(thread, plan.pieces[plan.inside], plan.size, verb)
    if tile.space != "global":
        message = f"a bulk copy needs global memory, not {tile.region.name}"
        machine.report.fail("out-of-bounds", message, thread)
    return tile


def _load(machine: Machine, operation: Operation, plan: _Plan) -> None:
    if not len(plan.chunks):
        return
    thread, (load, store) = operation.threads, _forms(plan.dtype)
    data = np.full(len(plan.chunks) * CHUNK // 2, plan.fill, np.uint16).view(plan.dtype)
    if np.count_nonzero(plan.inside):
        source = _in_global(machine, thread, plan, "load")
        values = machine.perform(Access(load, thread, source, None, operation))
        data.reshape(len(plan.pieces), -1)[plan.inside] = values
    tile = machine.memory.locate_tile(thread, SHARED_BASE + plan.chunks, CHUNK, "store")
    machine.perform(Access(store, thread, tile, data.reshape(len(plan.chunks), -1), operation))


def _store(machine: Machine, thread: Threads, plan: _Plan) -> None:
    if not np.count_nonzero(plan.inside):
        return
    load, store = _forms(plan.dtype)
    inside = plan.inside.reshape(len(plan.chunks), -1)
    needed = plan.inside if plan.size == CHUNK else inside.any(axis=1)
    tile = machine.memory.locate_tile(thread, SHARED_BASE + plan.chunks[needed], CHUNK, "load")
    data = machine.perform(Access(load, thread, tile, None, machine.issue(Agent.BULK_READ, thread)))
    values = data if plan.size == CHUNK else data[inside[needed], None]
    target = _in_global(machine, thread, plan, "store")
    machine.perform(Access(store, thread, target, values, machine.issue(Agent.BULK_WRITE, thread)))


@instruction("cp.async.bulk.commit_group")
def commit(d: Decoder) -> Execute:
    def execute(machine: Machine, threads: Threads) -> None:
        for unit in (Agent.BULK_READ, Agent.BULK_WRITE):
            machine.operations.commit(unit, threads)

    return execute


@instruction("cp.async.bulk.wait_group")
def wait(d: Decoder) -> Execute:
    """With .read, shared memory may be used again, but the data need not have arrived."""
    units = [Agent.BULK_READ] if d.flag("read") else [Agent.BULK_READ, Agent.BULK_WRITE]
    spare_groups = d.immediate(0)

    def execute(machine: Machine, threads: Threads) -> None:
        for unit in units:
            machine.wait_for(unit, threads, spare_groups)

    return execute


@instruction("cp.async.bulk.prefetch")
def prefetch(d: Decoder) -> Execute:
    d.ignore("tensor", "1d", "2d", "3d", "4d", "5d", "L2", "global", "tile", "L2::cache_hint")
    return lambda machine, threads: None
