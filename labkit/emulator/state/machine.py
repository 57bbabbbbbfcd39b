"""The state of one launch, and the few ways in which an instruction makes something happen."""

from collections.abc import Callable

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.activity import Activity
from labkit.emulator.state.address_space import AddressSpace
from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.block import Block, Cluster
from labkit.emulator.state.calls import CallStack
from labkit.emulator.state.clocks import Clock
from labkit.emulator.state.device import SHARED_BASE, DeviceMemory
from labkit.emulator.state.events import Listeners
from labkit.emulator.state.flags import Flags
from labkit.emulator.state.grid import Cursor, Grid
from labkit.emulator.state.operations import Operation, Operations, Signal
from labkit.emulator.state.ordering import WEAK, Ordering
from labkit.emulator.state.program import Program
from labkit.emulator.state.registers import Registers
from labkit.emulator.state.report import Report
from labkit.emulator.state.tensor_memory import TensorMemory
from labkit.emulator.state.threads import Threads, whole_warps
from labkit.emulator.state.tickets import TIME, Agent, agent_of
from labkit.hardware.targets import WARP
from labkit.job import Binary, Job
from labkit.ptx.syntax import Register
from labkit.results.names import mbarrier_names


class Machine:
    """It only holds its parts together. None of them knows of it."""

    def __init__(
        self, device: DeviceMemory, binary: Binary, program: Program, job: Job, seed: int
    ) -> None:
        self.device, self.program, self.job = device, program, job
        self.cursor = cursor = Cursor()
        self.grid = grid = Grid(job, program)
        self.blocks: dict[int, Block] = {}  # by slot
        self.arch = binary.arch
        self.report = Report(binary, program, grid, cursor, job)
        self.registers = Registers(grid.size, program.register_layout)
        self.calls = CallStack(program, self.registers)
        self.listeners = listeners = Listeners()
        self.memory = AddressSpace(
            device,
            device.load(binary),
            program,
            job,
            grid,
            cursor,
            self.calls,
            self.report,
            listeners,
        )
        self.ordering = Ordering(grid, cursor, self.report)
        self.flags = Flags(grid, self.ordering)
        self.operations = Operations(grid.size, cursor, self.ordering)
        self.activity = Activity(grid.size, cursor)
        self.shuffle = np.random.default_rng(abs(seed)) if seed else None
        self.stdout = bytearray()
        self.latest_access: Access | None = None

    def block_of(self, threads: Threads) -> Block:
        """That of the first thread."""
        return self.blocks[threads.first // threads.stride]

    def block_in(self, slot: int, threads: Threads) -> Block:
        """A block of their cluster that these threads reach into."""
        if slot not in self.blocks:
            rank = slot % self.grid.cluster_size
            message = f"the block of rank {rank} has exited, and its memory has gone with it"
            fix = "put a cluster barrier before the end of the kernel"
            self.report.fail("lifetime", message, threads, fix=fix)
        return self.blocks[slot]

    def names_of_mbarriers(self, block: Block) -> dict[int, str]:
        made = block.mbarriers.items()
        inits = {address: self.ordering.site(each.made, "").source for address, each in made}
        return mbarrier_names(inits, self.memory.shared_arrays)

    def describe_mbarrier(self, barrier: MBarrier) -> str:
        block = self.blocks.get(barrier.slot)
        if name := block and self.names_of_mbarriers(block).get(barrier.address):
            return f"the mbarrier {name}"
        return f"the mbarrier at {self.memory.describe_byte(SHARED_BASE + barrier.address)}"

    def start_blocks(self) -> Threads | None:
        """The grid's next blocks start in the free slots, if there are both."""
        slots = self.grid.fill_free_slots()
        if not len(slots):
            return None
        numbers, blocks = self.grid.block_numbers.tolist(), self.blocks
        cluster_size, uses_tmem = self.grid.cluster_size, self.program.uses_tmem
        for slot in slots.tolist():
            cluster = blocks[slot - 1].cluster if slot % cluster_size else Cluster()
            tmem = TensorMemory(slot, self.report) if uses_tmem else None
            blocks[slot] = Block(slot, numbers[slot], cluster, tmem)
        threads = self.grid.threads_in(slots)
        self.memory.refresh_shared(slots)
        for part in (self.ordering, self.flags, self.operations, self.calls, self.registers):
            part.start(threads)
        self.listeners.blocks_started(slots)
        self.listeners.routine_entered(threads, self.program.routines[self.program.kernel])
        self.activity.changed()
        return threads

    def end_threads(self, threads: Threads) -> None:
        self.activity.changed()
        hearers = self.listeners.hearers["block_ended"]
        for slot in self.grid.remove(threads).tolist():
            for hear in hearers:
                hear(self.blocks[slot])
            del self.blocks[slot]

    def perform(self, access: Access, atomic: Callable[[], np.ndarray] | None = None) -> np.ndarray:
        """Every access to memory comes through here. Returns the values that it found or stored.

        An `atomic` makes its own changes, and returns what was there before.
        """
        form, footprint, self.latest_access = access.form, access.footprint, access
        if access.operation:
            access.operation.footprints.append(footprint)
        space = footprint.space
        for hear in self.listeners.before_access_in[space]:
            hear(access)
        if atomic:
            access.values = atomic()
        elif form.verb == "load":
            access.values = footprint.read(form.dtype)
        else:
            footprint.write(access.values)
            if space != "local":  # which no other thread could be waiting for
                self.activity.changed()
        if form.semantics.strength and not access.operation:
            self.flags.pass_on(access)
        for hear in self.listeners.hearers["after_access"]:
            hear(access)
        return access.values

    def issue(
        self, unit: Agent, threads: Threads, barrier: MBarrier | None = None, strength: int = WEAK
    ) -> Operation:
        """Copies to different mbarriers finish in any order, so each `barrier` has a queue."""
        queue = None
        if barrier:
            queues = self.block_of(threads).copy_queues
            queue = queues.setdefault((barrier.slot, barrier.address), len(queues))
        operation = self.operations.issue(unit, threads, queue, strength)
        self.listeners.operation_issued(operation)
        return operation

    def wait_for(self, unit: Agent, threads: Threads, pending_groups: int | None = None) -> None:
        """For all but the threads' latest groups, or else for all that they have issued."""
        self.operations.finish(unit, threads, pending_groups)
        self.listeners.operations_finished(unit, threads)

    def read_result(self, threads: Threads, register: Register) -> None:
        """The hardware holds a warp that uses a tcgen05.ld's register until that load is over."""
        tickets = self.registers.owed(register)[threads.index]
        if not (latest := int(tickets.max())):
            return
        if agent_of(latest) is not Agent.TMEM_LOAD:
            self.listeners.result_read(threads, register)
        elif whole_warps(threads.ids):
            times = (tickets & TIME).reshape(-1, WARP).max(axis=1).repeat(WARP)
            self.operations.finish_until(Agent.TMEM_LOAD, threads, times)

    def signal_when_done(self, operation: Operation, signal: Signal, knowledge: Clock) -> None:
        """The schedule will choose the moment to `complete` it."""
        operation.signal = signal
        operation.knowledge = knowledge | Clock(self.operations.tickets(operation))
        self.block_of(operation.threads).cluster.in_flight.append(operation)
        self.activity.changed()
        self.listeners.operation_under_way(operation)

    def complete(self, operation: Operation, cluster: Cluster) -> None:
        signal, threads = operation.signal, operation.threads
        assert signal and operation.knowledge
        cluster.in_flight.remove(operation)
        signal.barrier.bytes_owed -= signal.size
        signal.barrier.arrive(min(signal.arrivals, 1), operation.knowledge)
        for _ in range(signal.arrivals - 1):  # they may fall in several phases
            signal.barrier.arrive(1)
        self.activity.changed()
        amount = signal.arrivals or signal.size
        self.listeners.operation_completed(operation)
        self.listeners.mbarrier_changed(
            threads, signal.barrier, signal.action, amount, operation.pc
        )
