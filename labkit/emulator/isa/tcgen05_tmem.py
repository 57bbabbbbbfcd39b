"""Blackwell's TMEM from a warp's side: alloc, dealloc, ld, st and their waits."""

import numpy as np

from labkit.emulator.clocks import Agent, Clock
from labkit.emulator.decode import Decoder, Execute, Step, instruction
from labkit.emulator.isa.aligned import agreed, together, together_when_possible
from labkit.emulator.isa.load_store import store_rows
from labkit.emulator.isa.move import space_of
from labkit.emulator.tensor_memory import Cells, TensorMemory
from labkit.emulator.threads import Threads
from labkit.hardware import tmem


def tmem_of(threads: Threads) -> TensorMemory:
    assert threads.block.tmem
    return threads.block.tmem


def single_block(d: Decoder) -> None:
    d.refuse("cta_group::2")
    d.one_of("cta_group::1")


def _each_warp(d: Decoder, execute: Execute) -> Step:
    def execute_all(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            execute(warp)

    return together(d, execute_all)


@instruction("tcgen05.alloc")
def allocate(d: Decoder) -> Step:
    single_block(d)
    space, t = space_of(d), d.type()
    read_address, read_columns = d.address(0, space), d.source(1, t)

    def attempt(threads: Threads) -> np.ndarray:
        machine, done = threads.machine, np.zeros(threads.count, bool)
        for rows, warp in threads.split(threads.warps):
            address = np.array([agreed(warp, read_address(warp), "shared address")])
            start = tmem_of(warp).allocate(warp, agreed(warp, read_columns(warp), "column count"))
            if start is not None:
                writer, value = Threads(machine, warp.ids[:1]), np.array([[start]], np.uint32)
                (access,) = machine.memory.locate(writer, space, address, 4, "store")
                store_rows(access, value)
                machine.recorder.memory(access, "store", [""], value)
                machine.ordering.synchronize_warps(warp)  # the whole warp may read the address
                done[rows] = True
        return done

    return together_when_possible(d, attempt, "wait in tcgen05.alloc for columns to be freed")


@instruction("tcgen05.dealloc")
def free(d: Decoder) -> Step:
    single_block(d)
    t = d.type()
    read_start, read_columns = d.source(0, t), d.source(1, t)

    def execute(warp: Threads) -> None:
        start = agreed(warp, read_start(warp), "TMEM address")
        tmem_of(warp).free(warp, start, agreed(warp, read_columns(warp), "column count"))
        warp.machine.progress.changed()

    return _each_warp(d, execute)


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(d: Decoder) -> Step:
    single_block(d)
    return _each_warp(d, lambda warp: tmem_of(warp).relinquish(warp))


class _Transfer:
    """What tcgen05.ld and tcgen05.st share: the cell of each [thread, register, part]."""

    def __init__(self, d: Decoder, address: int, registers: int, half_split: int) -> None:
        d.refuse("red")
        self.shape = d.one_of(*tmem.SHAPES)
        repeat = int(d.one_of(*(f"x{2**power}" for power in range(8)))[1:])
        self.packed = d.flag("pack::16b", "unpack::16b")
        d.one_of("b32")
        offset = d.immediate(half_split) if self.shape == "16x32bx2" else 0
        self.lanes, self.columns = tmem.cells(self.shape, repeat, self.packed, offset)
        self.read_address, self.names = d.address(address), d.items(registers)

    def cells(self, warp: Threads) -> Cells:
        report = warp.machine.report
        address = agreed(warp, self.read_address(warp) & 0xFFFF_FFFF, "TMEM address")
        lane, column = tmem.split_address(address)
        own, offset = tmem.first_lane(warp.warp_in_block), lane % tmem.QUARTER
        owns = f"warp {warp.warp_in_block} can reach only lanes {own}-{own + tmem.QUARTER - 1}"
        if lane >= tmem.LANES or offset + tmem.SHAPES[self.shape].lanes > tmem.QUARTER:
            message = f"{self.shape} at TMEM address {address:#x} starts at lane {lane}, but {owns}"
            report.fail("out-of-bounds", message, warp)
        if offset % 16:
            message = f"a lane offset of {offset}: what hardware does is known only for 0 and 16"
            report.fail("unsupported", message, warp)
        if lane - offset != own:
            message = (
                f"the TMEM address names lane {lane}, but {owns}. "
                "A release build uses the warp's own lanes; a debug build traps"
            )
            report.warn("out-of-bounds", message, warp)
        return own + offset + self.lanes, column + self.columns

    def record(self, warp: Threads, verb: str, cells: Cells, parts: np.ndarray) -> None:
        if warp.machine.recorder.tracing:
            warp.machine.recorder.rows(
                warp,
                parts,
                space="tmem",
                access=verb,
                register=np.array(self.names, object)[:, None],
                element=np.arange(parts[0].size).reshape(parts[0].shape),
                lane=cells[0],
                column=cells[1],
            )


@instruction("tcgen05.ld")
def load(d: Decoder) -> Step:
    """Its registers can be used at once, because the hardware tracks them."""
    transfer = _Transfer(d, address=1, registers=0, half_split=2)
    writers = [d.target(name, "b32") for name in transfer.names]

    def execute(warp: Threads) -> None:
        memory, cells = tmem_of(warp), transfer.cells(warp)
        ticket = memory.ordering.issue(Agent.TMEM_LOAD, warp.first)
        parts = memory.read(warp, cells, ticket).astype(np.uint16 if transfer.packed else np.uint32)
        transfer.record(warp, "load", cells, parts)
        for write, values in zip(writers, parts.view(np.uint32)[:, :, 0].T, strict=True):
            write(warp, values)

    return _each_warp(d, execute)


@instruction("tcgen05.st")
def store(d: Decoder) -> Step:
    """What unpacking leaves in a cell's high half is not documented. Here it is zero."""
    transfer = _Transfer(d, address=0, registers=-1, half_split=1)
    readers = [d.source(name, "b32") for name in transfer.names]

    def execute(warp: Threads) -> None:
        memory, cells = tmem_of(warp), transfer.cells(warp)
        registers = np.stack([read(warp) for read in readers], axis=1)[:, :, None]
        parts = registers.view(np.uint16) if transfer.packed else registers
        memory.write(warp, cells, parts, memory.ordering.issue(Agent.TMEM_STORE, warp.first))
        transfer.record(warp, "store", cells, parts)

    return _each_warp(d, execute)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(d: Decoder) -> Step:
    agent = Agent.TMEM_LOAD if d.name.endswith("ld") else Agent.TMEM_STORE

    def execute(warp: Threads) -> None:
        ordering = warp.machine.ordering
        ordering.acquire(warp.ids, Clock(ordering.issue(agent, warp.first)))

    return _each_warp(d, execute)


@instruction("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(d: Decoder) -> Execute:
    """These only keep the compiler from moving instructions, and the emulator moves none."""
    return lambda threads: None
