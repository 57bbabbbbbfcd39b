"""The TMA: one thread has a run of bytes, or a box of a tensor, copied to or from shared memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labkit.emulator import map_format, memory
from labkit.emulator.clocks import THREAD_SHIFT, TIME, Agent, Clock, recast, thread_of
from labkit.emulator.decode import Decoder, Execute, Step, instruction
from labkit.emulator.isa.aligned import each_thread, together
from labkit.emulator.isa.load_store import SCOPES, write_rows
from labkit.emulator.isa.mbarrier import addressed, barrier_at
from labkit.emulator.isa.move import space_of
from labkit.emulator.memory import Access
from labkit.emulator.threads import Threads
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.targets import MAX_THREADS
from labkit.hardware.tensor_maps import NAN_FILL, SHARED_ALIGNMENT, TensorLayout
from labkit.ptx.parser import split_operands

_WORD = np.dtype(np.uint64)
_SHARED = memory.base(memory.SHARED)


@dataclass(frozen=True)
class _Plan:
    """One copy. Its elements fill the chunks of shared memory in order."""

    chunks: np.ndarray  # shared addresses
    elements: np.ndarray  # generic addresses
    inside: np.ndarray  # which of them exist
    dtype: np.dtype
    fill: int = 0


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
        return each_thread(lambda thread: _store(thread, plan(thread)))
    barriers = addressed(d, 2 if is_tensor else 3, "shared")

    def execute(thread: Threads) -> None:
        ((_, _, address),) = barriers(thread)
        barrier, ordering, todo = barrier_at(thread, address), thread.machine.ordering, plan(thread)
        # Copies to different mbarriers finish in any order, so each mbarrier is an agent.
        number = thread.block.copy_agents.setdefault(address, len(thread.block.copy_agents))
        ticket = ordering.issue(Agent.BULK_LOAD, thread.first)
        ticket ^= (thread_of(ticket) ^ number % MAX_THREADS) << THREAD_SHIFT
        ordering.issuers[ticket & TIME] = int(thread.in_block[0])
        _load(thread, todo, ticket)
        barrier.bytes_owed -= CHUNK * len(todo.chunks)
        barrier.arrive(0, ordering.release(thread.ids) | Clock(ticket))
        thread.machine.recorder.mbarrier(thread, barrier, "deliver", CHUNK * len(todo.chunks))

    return each_thread(execute)


def _run(d: Decoder, shared: int, other: int) -> Callable[[Threads], _Plan]:
    read_shared, read_global = d.address(shared, "shared"), d.address(other, "global")
    read_size = d.source(2, "u32")

    def plan(thread: Threads) -> _Plan:
        start, source, size = (
            int(read(thread)[0]) for read in (read_shared, read_global, read_size)
        )
        start &= 0xFFFF_FFFF
        if start % CHUNK or source % CHUNK or size % CHUNK:
            message = (
                f"a bulk copy of {size} bytes between shared address {start:#x} and "
                f"{thread.machine.memory.describe(source)}: all three must be multiples of 16"
            )
            thread.machine.report.fail("misaligned", message, thread)
        _check_size(thread, size)
        words = source + np.arange(0, size, 8)
        return _Plan(start + np.arange(0, size, CHUNK), words, np.ones(len(words), bool), _WORD)

    return plan


def _check_size(thread: Threads, size: int) -> None:
    space = thread.machine.memory
    if size > space.shared_end:
        message = f"a bulk copy of {size} bytes is {memory.shared_extent(space)}"
        thread.machine.report.fail("out-of-bounds", message, thread)


def _box(d: Decoder, shared: int, other: int) -> Callable[[Threads], _Plan]:
    rank, stores = int(d.one_of("1d", "2d", "3d", "4d", "5d")[0]), shared == 1
    pointer, corner = split_operands(d.text(other)[1:-1])
    read_shared, read_map = d.address(shared, "shared"), d.address(pointer)
    read_corner = [d.source(name, "s32") for name in d.items(corner)]

    def plan(thread: Threads) -> _Plan:
        report, start = thread.machine.report, int(read_shared(thread)[0]) & 0xFFFF_FFFF
        layout, address = _tensor_map(thread, int(read_map(thread)[0]))
        at = [int(read(thread)[0]) for read in read_corner]
        if rank != len(layout.sizes):
            message = f"a {rank}-D copy with a tensor map of {len(layout.sizes)} dimensions"
            report.fail("descriptor", message, thread, fix="match the instruction to the array")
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
            report.warn(
                "misaligned", message, thread, fix=f"align it to {8 * layout.swizzle} bytes"
            )
        _check_size(thread, layout.box_bytes)
        offsets, inside = layout.global_offsets(at, stores)
        if stores and layout.overhang and at[0] < layout.sizes[0] < at[0] + layout.box[0]:
            message = (
                f"a TMA store writes whole units of 16 bytes, so it also overwrites the "
                f"{layout.overhang} elements after the end of each row"
            )
            fix = "make the rows a multiple of 16 bytes long, unless that is only padding"
            report.warn("out-of-bounds", message, thread, fix=fix)
            inside &= offsets < layout.span
        bits = np.dtype(f"u{layout.dtype.itemsize}")
        fill = NAN_FILL * layout.nan_fill
        return _Plan(layout.shared_chunks(start), address + offsets, inside, bits, fill)

    return plan


def _map_bytes(thread: Threads, address: int, verb: str) -> Access:
    if address % 64:
        message = (
            f"the tensor map at {thread.machine.memory.describe(address)} needs 64-byte alignment"
        )
        thread.machine.report.fail("misaligned", message, thread)
    words = address + np.arange(0, map_format.FORMAT.itemsize, 8)
    return thread.machine.memory.locate_many(thread, words, 8, verb)


def _tensor_map(thread: Threads, address: int) -> tuple[TensorLayout, int]:
    access, report = _map_bytes(thread, address, "load"), thread.machine.report
    fix = "pass labkit.tensor_map(...) for a `const __grid_constant__ CUtensorMap` parameter"
    if access.region.space not in ("param", "global", "const"):
        message = f"the TMA cannot read a tensor map in {access.region.name}"
        report.fail("descriptor", message, thread, fix=fix)
    try:
        return map_format.decode(access.region.view(_WORD)[access.indices(_WORD)].tobytes())
    except ValueError as error:
        report.fail("descriptor", f"the tensor map is illegal: {error}", thread, fix=fix)
    except NotImplementedError as gap:
        report.fail("unsupported", f"the emulator does not support {gap}", thread)


def _in_global(thread: Threads, plan: _Plan, verb: str) -> Access:
    machine = thread.machine
    access = machine.memory.locate_many(
        thread, plan.elements[plan.inside], plan.dtype.itemsize, verb
    )
    if access.region.space != "global":
        message = f"a bulk copy needs global memory, not {access.region.name}"
        machine.report.fail("out-of-bounds", message, thread)
    return access


def _load(thread: Threads, plan: _Plan, ticket: int) -> None:
    if not len(plan.chunks):
        return
    machine = thread.machine
    data = np.full(len(plan.chunks) * CHUNK // 2, plan.fill, np.uint16).view(plan.dtype)
    if plan.inside.any():
        source = _in_global(thread, plan, "load")
        machine.races.read(source, plan.dtype.itemsize)
        data[plan.inside] = source.region.view(plan.dtype)[source.indices(plan.dtype)]
        machine.recorder.bulk(source, "load", data[plan.inside, None])
    tile = machine.memory.locate_many(thread, _SHARED + plan.chunks, CHUNK, "store")
    write_rows(tile, data.view(_WORD).reshape(-1, 2), ticket=ticket)
    machine.recorder.bulk(tile, "store", data.reshape(len(plan.chunks), -1))


def _store(thread: Threads, plan: _Plan) -> None:
    if not plan.inside.any():
        return
    machine, per_chunk = thread.machine, CHUNK // plan.dtype.itemsize
    reading = machine.ordering.issue(Agent.BULK_READ, thread.first)
    inside = plan.inside.reshape(-1, per_chunk)
    needed = inside.any(axis=1)
    tile = machine.memory.locate_many(thread, _SHARED + plan.chunks[needed], CHUNK, "load")
    machine.races.fetch(tile, CHUNK, reading)
    data = tile.region.view(plan.dtype)[tile.indices(plan.dtype)[:, None] + np.arange(per_chunk)]
    machine.recorder.bulk(tile, "load", data)
    target, values = _in_global(thread, plan, "store"), data[inside[needed], None]
    write_rows(target, values, ticket=recast(reading, Agent.BULK_WRITE))
    machine.recorder.bulk(target, "store", values)
    thread.block.stores_in_flight[thread.first] = reading


@instruction("cp.async.bulk.commit_group")
def commit(d: Decoder) -> Execute:
    def execute(thread: Threads) -> None:
        ticket = thread.machine.ordering.issue(Agent.BULK_READ, thread.first)
        thread.block.groups.setdefault(("bulk", thread.first), []).append(ticket)

    return _for_issuers(execute)


@instruction("cp.async.bulk.wait_group")
def wait(d: Decoder) -> Execute:
    """With .read, shared memory may be used again, but the data need not have arrived."""
    agents = [Agent.BULK_READ] if d.flag("read") else [Agent.BULK_READ, Agent.BULK_WRITE]
    may_be_pending = d.immediate(0)

    def execute(thread: Threads) -> None:
        groups = thread.block.groups.get(("bulk", thread.first), [])
        if len(groups) > may_be_pending:
            del groups[: -1 - may_be_pending]
            done = Clock([recast(groups[0], agent) for agent in agents])
            thread.machine.ordering.acquire(thread.ids, done)

    return _for_issuers(execute)


def _for_issuers(execute: Execute) -> Execute:
    """A thread that has stored nothing has only empty groups."""

    def execute_all(threads: Threads) -> None:
        for _, group in threads.split(threads.slots):
            for issuer in group.block.stores_in_flight.keys() & set(group.ids.tolist()):
                execute(Threads(threads.machine, np.array([issuer])))

    return execute_all


@instruction("cp.async.bulk.prefetch")
def prefetch(d: Decoder) -> Execute:
    d.ignore("tensor", "1d", "2d", "3d", "4d", "5d", "L2", "global", "tile", "L2::cache_hint")
    return lambda threads: None


@instruction("tensormap.replace")
def replace_field(d: Decoder) -> Execute:
    """`[map], dimension (for a field that has one), value`"""
    d.ignore("tile", "b1024")
    name, space = d.one_of(*map_format.FIELDS), space_of(d)
    kind, offset = map_format.FIELDS[name]
    offset += d.immediate(1) * kind.base.itemsize if kind.shape else 0
    read_address, read_value = d.address(0, space), d.source(-1, d.type())

    def execute(threads: Threads) -> None:
        addresses, values = read_address(threads) + offset, read_value(threads).astype(kind.base)
        for part in threads.machine.memory.locate(
            threads, space, addresses, values.itemsize, "store"
        ):
            write_rows(part, values[part.rows, None])

    return execute


@instruction("tensormap.cp_fenceproxy")
def publish(d: Decoder) -> Step:
    """A warp copies a map that it has built from shared to global memory."""
    d.ignore("global", "shared::cta", "tensormap::generic", "release", *SCOPES)
    read_to, read_from = d.address(0, "global"), d.address(1, "shared")

    def execute(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            thread = Threads(warp.machine, warp.ids[:1])
            built = _map_bytes(thread, _SHARED + (int(read_from(thread)[0]) & 0xFFFF_FFFF), "load")
            warp.machine.races.read(built, 8)
            words = built.region.view(_WORD)[built.indices(_WORD), None]
            write_rows(_map_bytes(thread, int(read_to(thread)[0]), "store"), words)

    return together(d, execute)
