"""Blackwell's TMEM from a warp's side: alloc, dealloc, ld, st and their waits.

ISA: "TensorCore 5th Generation Family Instructions" (Tensor Memory, and its allocation, load, store
and wait instructions).
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from labkit.emulator.isa.aligned import Together, agreed
from labkit.emulator.isa.decode import Decoder, Execute, Wait, instruction
from labkit.emulator.isa.floating import extreme_of
from labkit.emulator.isa.load_store import store_rows
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import Writer
from labkit.emulator.isa.pairs import group_size, meet, slots_of
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.footprints import TmemShape, TmemTile
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.ranks import RANK_SHIFT
from labkit.emulator.state.tensor_memory import TensorMemory
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.emulator.state.tolerances import Tolerance
from labkit.hardware import tmem
from labkit.hardware.numbers import F32
from labkit.hardware.targets import WARP
from labkit.ptx.syntax import Register

_STORE_ADDRESS = Form("store", np.dtype(np.uint32), is_tmem_address=True)


def tmem_of(machine: Machine, threads: Threads, slot: int | None = None) -> TensorMemory:
    memory = machine.block_in(threads.slot if slot is None else slot, threads).tmem
    assert memory
    return memory


def lane_and_column(machine: Machine, threads: Threads, address: int) -> tuple[int, int]:
    """A pair's second block often numbers its lanes from 128, as the rows of the whole tile are."""
    lane, column = tmem.split_address(address & 0xFFFF_FFFF)
    if lane >= tmem.LANES:
        message = (
            f"the TMEM address names lane {lane}, but a block has {tmem.LANES} lanes. A release "
            f"build takes it as lane {lane % tmem.LANES}"
        )
        fix = "number each block's lanes from 0, in the second block of a pair too"
        machine.report.tolerate(
            Tolerance.LANE_PAST_THE_LAST, "out-of-bounds", message, threads, fix=fix
        )
    return lane % tmem.LANES, column


def _by_warp(d: Decoder, attempt: Callable[[Machine, Threads], bool], otherwise: str) -> Wait:
    def attempt_all(machine: Machine, threads: Threads) -> np.ndarray:
        return np.repeat([attempt(machine, warp) for _, warp in threads.in_groups(WARP)], WARP)

    return Together(d, attempt_all, otherwise=otherwise)


def _allocate_in_pair(machine: Machine, warp: Threads, columns: int, address: int) -> int | None:
    """Whichever block sees first that both have asked takes the columns for both."""
    words = f"tcgen05.alloc of {columns} columns, with the result at shared address {address:#x}"
    if not (requests := meet(machine, warp, words)):
        return None
    own, other = requests
    if own.start is None:
        for slot in slots_of(machine, warp, 2):
            own.start = other.start = tmem_of(machine, warp, slot).allocate(warp, columns)
    own.is_open = own.start is None
    return own.start


@instruction("tcgen05.alloc")
def allocate(d: Decoder) -> Wait:
    in_pair, space, t = group_size(d) == 2, space_of(d), d.type()
    read_address, read_columns = d.address(0, space), d.source(1, t)

    def attempt(machine: Machine, warp: Threads) -> bool:
        address = agreed(machine, warp, read_address(machine, warp), "shared address")
        (columns,) = agreed(machine, warp, read_columns(machine, warp), "column count")
        if in_pair:
            start = _allocate_in_pair(machine, warp, columns, address[0] % 2**RANK_SHIFT)
        else:
            start = tmem_of(machine, warp).allocate(warp, columns)
        if start is not None:
            value = np.array([[start]], np.uint32)
            store_rows(machine, warp[:1], _STORE_ADDRESS, space, np.array(address), value)
            machine.ordering.synchronize_warps(warp)  # the whole warp may read the address
        return start is not None

    reason = "columns to be freed"
    if in_pair:
        reason = f"the other block of the pair, or for {reason}"
    return _by_warp(d, attempt, f"wait in tcgen05.alloc for {reason}")


@instruction("tcgen05.dealloc")
def free(d: Decoder) -> Wait:
    in_pair, t = group_size(d) == 2, d.type()
    read_start, read_columns = d.source(0, t), d.source(1, t)

    def attempt(machine: Machine, warp: Threads) -> bool:
        (start,) = agreed(machine, warp, read_start(machine, warp), "TMEM address")
        (columns,) = agreed(machine, warp, read_columns(machine, warp), "column count")
        if in_pair:
            words = f"tcgen05.dealloc of {columns} columns at {start:#x}"
            if not (requests := meet(machine, warp, words)):
                return False
            requests[0].is_open = False
        machine.listeners.tmem_freed(warp, tmem_of(machine, warp).free(warp, start, columns))
        machine.activity.changed()
        return True

    return _by_warp(d, attempt, "wait in tcgen05.dealloc for the other block of the pair")


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(d: Decoder) -> Wait:
    in_pair = group_size(d) == 2

    def attempt(machine: Machine, warp: Threads) -> bool:
        if in_pair:
            # Any warp may do this, so it need not keep its place among the block's deallocs.
            if not (requests := meet(machine, warp, d.name, sequence="permit")):
                return False
            requests[0].is_open = False
        tmem_of(machine, warp).relinquish(warp)
        return True

    return _by_warp(d, attempt, f"wait in {d.name} for the other block of the pair")


class _Transfer:
    """What tcgen05.ld and tcgen05.st share: the cell of each [thread, register, part]."""

    def __init__(self, d: Decoder, address: int, registers: int, half_split: int) -> None:
        self._name = d.one_of(*tmem.SHAPES)
        repeat = int(d.one_of(*(f"x{2**power}" for power in range(8)))[1:])
        packed = d.flag("pack::16b", "unpack::16b")
        self.type = d.one_of("b32", "u32", "s32", "f32")
        offset = d.immediate(half_split) if self._name == "16x32bx2" else 0
        if not 0 <= offset < 2**16:
            raise NotImplementedError(f"an offset of {offset} columns between the halves")
        self.shape = TmemShape.of(*tmem.cells(self._name, repeat, packed, offset))
        self.part = np.dtype(np.uint16 if packed else np.uint32)
        self._read_address, self.names = d.address(address), d.items(registers)

    def tiles(
        self, machine: Machine, threads: Threads
    ) -> Iterator[tuple[slice, Threads, TmemTile]]:
        """For each warp."""
        given = self._read_address(machine, threads) & 0xFFFF_FFFF
        addresses = agreed(machine, threads, given, "TMEM address")
        for (rows, warp), address in zip(threads.in_groups(WARP), addresses, strict=True):
            lane, column = self._corner(machine, warp, address)
            yield rows, warp, tmem_of(machine, warp).locate(warp, self.shape, lane, column)

    def _corner(self, machine: Machine, warp: Threads, address: int) -> tuple[int, int]:
        lane, column = lane_and_column(machine, warp, address)
        own, offset = tmem.first_lane(warp.warp_in_block), lane % tmem.QUARTER
        if lane == own:
            return lane, column
        owns = f"warp {warp.warp_in_block} can reach only lanes {own}-{own + tmem.QUARTER - 1}"
        if offset + tmem.SHAPES[self._name].lanes > tmem.QUARTER:
            message = f"{self._name} at TMEM address {address:#x} starts at lane {lane}, but {owns}"
            machine.report.fail("out-of-bounds", message, warp)
        if offset % 16:
            message = f"a lane offset of {offset}: what hardware does is known only for 0 and 16"
            machine.report.fail("unsupported", message, warp)
        if lane - offset != own:
            message = (
                f"the TMEM address names lane {lane}, but {owns}. "
                "A release build uses the warp's own lanes; a debug build traps"
            )
            machine.report.tolerate(Tolerance.LANES_OF_ANOTHER_WARP, "out-of-bounds", message, warp)
        return own + offset, column


@instruction("tcgen05.ld")
def load(d: Decoder) -> Wait:
    """`{registers}, their extreme (with .red), [address]`, and for 16x32bx2 an offset.

    Its registers can be used at once, because the hardware tracks them.
    """
    address = 2 if d.flag("red") else 1
    transfer = _Transfer(d, address, registers=0, half_split=address + 1)
    form = Form("load", transfer.part, transfer.names)
    write = d.vector_target(transfer.names, "b32")
    write_extreme = _extreme(d, transfer.type) if address == 2 else None
    tracked = [d.symbol(d.items(operand)[0]) for operand in range(address)]

    def execute(machine: Machine, threads: Threads) -> None:
        parts, tickets = [], []
        for _, warp, tile in transfer.tiles(machine, threads):
            operation = machine.issue(Agent.TMEM_LOAD, warp)
            parts.append(machine.perform(Access(form, warp, tile, None, operation)))
            tickets.append(operation.ticket)
        words = np.concatenate(parts).view(np.uint32)[:, :, 0]
        write(machine, threads, words)
        if write_extreme:
            write_extreme(machine, threads, words)
        for register in tracked:
            if isinstance(register, Register):
                machine.registers.owed(register)[threads.index] = np.repeat(tickets, WARP)

    return Together(d, execute)


def _extreme(d: Decoder, t: str) -> Writer:
    """It takes the words that each thread has loaded, and writes the least or the largest."""
    largest, write = d.one_of("min", "max") == "max", d.target(1, t)
    of_magnitudes = d.flag("abs")
    pick = partial(extreme_of, largest=largest, nan_wins=d.flag("NaN"))

    def write_extreme(machine: Machine, threads: Threads, words: np.ndarray) -> None:
        columns = words.view(DTYPES[t]).T
        extreme = reduce(pick, np.abs(columns) if of_magnitudes else columns)
        write(machine, threads, F32.canonical(extreme) if t == "f32" else extreme)

    return write_extreme


@instruction("tcgen05.st")
def store(d: Decoder) -> Wait:
    """What unpacking leaves in a cell's high half is not documented. Here it is zero."""
    transfer = _Transfer(d, address=0, registers=-1, half_split=1)
    form = Form("store", transfer.part, transfer.names)
    read = d.vector_source(transfer.names, "b32")

    def execute(machine: Machine, threads: Threads) -> None:
        parts = read(machine, threads)[:, :, None].view(transfer.part)
        for rows, warp, tile in transfer.tiles(machine, threads):
            operation = machine.issue(Agent.TMEM_STORE, warp)
            machine.perform(Access(form, warp, tile, parts[rows], operation))

    return Together(d, execute)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(d: Decoder) -> Wait:
    unit = Agent.TMEM_LOAD if d.name.endswith("ld") else Agent.TMEM_STORE
    return Together(d, lambda machine, threads: machine.wait_for(unit, threads))


@instruction("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(d: Decoder) -> Execute:
    """These keep the compiler from moving instructions, so they matter only to the checks."""
    return lambda machine, threads: machine.listeners.unit_fenced(threads, d.name)
