"""The followed block of a stopped launch, as plain data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labkit.emulator.debug.notes import Watch
from labkit.emulator.debug.walk import Walk
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.state.block import Block
from labkit.emulator.state.device import PARAMETERS, SHARED, SHARED_BASE
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.region import NEVER_WRITTEN, POISON, Region
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Function, Register, Variable
from labkit.results import Site
from labkit.results.arrays import SourceArray
from labkit.support.mangling import is_users_variable, variable_name

TMEM = "tmem"


@dataclass(frozen=True)
class Place:
    """Threads of one warp that stand together."""

    warp: int
    threads: tuple[int, ...]
    site: Site  # of their next instruction
    waiting: str  # what for, or nothing if they can run
    pc: int


@dataclass(frozen=True)
class MBarrierState:
    name: str
    phase: int
    arrivals_owed: int
    bytes_owed: int
    waiters: tuple[int, ...]


@dataclass(frozen=True)
class Frame:
    """One call that a thread is in."""

    thread: int  # among all the resident ones
    function: Function
    position: int
    pc: int
    start: int  # in local memory


class Look:
    """It is good until the walk moves."""

    def __init__(self, walk: Walk) -> None:
        if (slot := walk.slot) is None:
            raise LookupError(f"block {walk.block} has not started, or has made way for another")
        self._walk, self._machine, self._slot = walk, walk.launch.machine, slot
        self._program, self._grid = self._machine.program, self._machine.grid
        self._threads = self._grid.threads_in(np.array([slot]))
        self._block: Block = self._machine.blocks.get(slot) or walk.notes.blocks[slot]

    def places(self) -> list[Place]:
        """Threads that have exited have none."""
        found = [
            self._place(pc, warp)
            for pc, threads in self._walk.launch.scheduler.everyone().items()
            if (own := threads.where(threads.slots == self._slot))
            for _, warp in own.split(own.warps)
        ]
        return sorted(found, key=lambda each: (each.warp, each.pc))

    def _place(self, pc: int, warp: Threads) -> Place:
        site, threads = self._machine.report.site(warp.first, pc), tuple(warp.in_block.tolist())
        return Place(warp.warp_in_block, threads, site, self._reason(pc, warp), pc)

    def _reason(self, pc: int, warp: Threads) -> str:
        machine, bit = self._machine, 1 << warp.in_block.item(0)
        if barrier := self._walk.notes.awaited[warp.first]:
            return f"wait on {machine.describe_mbarrier(barrier)}, {barrier}"
        latest = next((each for each in reversed(self._walk.history) if each.threads & bit), None)
        if (wait := self._walk.launch.plan.code[pc].wait) and latest and latest.pc == pc:
            return wait.explain(machine, warp).reason
        address = int(machine.activity.polled_address[warp.first])
        if address and machine.activity.polling[warp.first]:
            return f"spin on {machine.memory.describe(address)}"
        return ""

    def register(self, register: Register) -> np.ndarray:
        """Its bits, for each thread."""
        return self._machine.registers.bits_of(register)[self._threads.index].copy()

    def memories(self) -> dict[str, np.ndarray]:
        """By name, the bytes of each array that the kernel can be seen to have. Not copies."""
        found = {name: region.data[span.start : span.stop] for name, region, span in self._arrays()}
        return found | ({TMEM: self._block.tmem.cells.view(np.uint8)} if self._block.tmem else {})

    def unwritten(self, name: str) -> np.ndarray | bool:
        """For each byte of one of those."""
        if name == TMEM and self._block.tmem:
            return np.asarray(self._block.tmem.cells == POISON).repeat(4, axis=1)
        if span := self._machine.memory.shared_arrays.get(name):
            return self._walk.launch.unwritten.shared[self._slot, span.start : span.stop] > 0
        region = next(region for key, region, _ in self._arrays() if key == name)
        return False if region.doubts is None else region.doubts == NEVER_WRITTEN

    def declared(self, name: str) -> SourceArray | None:
        """What the compiler says of one of those."""
        if not (names := self._machine.report.names).is_quick:
            return None
        if name in self._machine.memory.shared_arrays:
            return names.shared_array(name)
        return names.global_array(next(region for key, region, _ in self._arrays() if key == name))

    def pointed_to(self, address: int) -> str | None:
        """The element at a generic address, such as `out[3]`."""
        for name, region, span in self._arrays():
            if (byte := address - region.base - span.start) in range(len(span)):
                declared = self.declared(name)
                return declared.element(byte) if declared else None
        return None

    def _arrays(self) -> Iterator[tuple[str, Region, range]]:
        memory = self._machine.memory
        shared = Region("", "shared", SHARED_BASE, memory.shared[self._slot])
        yield from ((name, shared, span) for name, span in memory.shared_arrays.items())
        names = Counter(each.name for each in memory.arrays.values())
        for each in memory.arrays.values():
            name = f"{each.name} at {each.base:#x}" if names[each.name] > 1 else each.name
            yield name, each, range(len(each.data))
        for symbol, variable in self._program.statics.regions.items():
            if symbol in self._program.names_used and is_users_variable(symbol):
                region = memory.region_at(variable.base)
                assert region
                yield variable_name(symbol), region, range(len(region.data))

    def last_write(self, name: str, place: range) -> tuple[int, Site] | None:
        """To those bytes of an array. For TMEM, `place` has the lane and the column."""
        base, watches = None, []
        for _, region, span in (each for each in self._arrays() if each[0] == name):
            base, place = region.base, range(span.start + place.start, span.start + place.stop)

        def watch(launch: Launch) -> Watch:
            watches.append(Watch(launch.machine, self._walk.block, base, place))
            return watches[0]

        self._walk.rewind(self._walk.step, watch)
        return watches[0].latest

    def mbarriers(self) -> list[MBarrierState]:
        names = self._machine.names_of_mbarriers(self._block)
        awaited = self._walk.notes.awaited[self._threads.index]
        return [
            MBarrierState(
                names.get(address, f"{address:#x}"),
                each.phase,
                each.pending,
                each.bytes_owed,
                tuple(np.flatnonzero(awaited == each).tolist()),
            )
            for address, each in sorted(self._block.mbarriers.items())
        ]

    def in_flight(self) -> list[Site]:
        """Where each operation was issued that none of the block's threads knows to be over."""
        machine, ids, found = self._machine, self._threads.ids, []
        for operation in self._walk.notes.operations[self._slot]:
            row = int((operation.threads.slots == self._slot).argmax())
            ticket = machine.operations.tickets(operation).item(row)
            if not machine.ordering.anyone_knows(ids, ticket):
                thread, name = operation.threads.ids[row], UNITS[operation.unit].name
                found.append(machine.report.site(thread, operation.pc, name))
        return list(dict.fromkeys(found))

    def frames(self, thread: int, pc: int) -> Iterator[Frame]:
        """From the call that it is in, standing at `pc`, out to the kernel."""
        resident = self._threads.first + thread
        for at, start in self._machine.calls.frames(resident, pc):
            routine = self._program.routine_at[at]
            yield Frame(resident, routine.function, at - routine.start, at, start)

    def written_at(self, frame: Frame, register: str) -> int:
        """The step, or 0 if the thread has not written it."""
        return int(self._walk.notes.writes.steps[frame.function, register][frame.thread])

    def bytes_of(self, frame: Frame, name: str) -> np.ndarray | None:
        """A register's, or those from the start of a variable on."""
        symbol, memory = self._program.instructions[frame.pc].scope.find(name), self._machine.memory
        if isinstance(symbol, Register):
            return self._machine.registers.bits_of(symbol)[frame.thread, None].view(np.uint8)
        if not isinstance(symbol, Variable):
            return None
        program = self._program
        if symbol in program.frame_offsets:
            return memory.local[frame.thread, frame.start + program.frame_offsets[symbol] :]
        if symbol in program.parameter_offsets:
            return memory.regions[PARAMETERS].data[program.parameter_offsets[symbol] :]
        address = program.statics.addresses.get(symbol)
        if symbol in program.shared_offsets:
            address = SHARED_BASE + program.shared_offsets[symbol]
        return None if address is None else self.bytes_at(frame, address)

    def bytes_at(self, frame: Frame, address: int) -> np.ndarray | None:
        """From a generic address on."""
        memory = self._machine.memory
        if not (region := memory.region_at(address)) or address < region.base:
            return None
        row = self._slot if region is memory.regions[SHARED] else frame.thread
        return region.data[row * region.pitch + address - region.base :]
