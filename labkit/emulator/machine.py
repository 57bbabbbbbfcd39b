"""The state of one launch: a window of resident blocks, and all that their threads can touch."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit.emulator.accumulators import Accumulators
from labkit.emulator.blanks import Blanks, Trial
from labkit.emulator.calls import CallStack
from labkit.emulator.clocks import WAITS, Agent
from labkit.emulator.literals import DTYPES, bits_dtype
from labkit.emulator.memory import Memory
from labkit.emulator.ordering import Ordering
from labkit.emulator.program import Program
from labkit.emulator.progress import Progress
from labkit.emulator.races import Races
from labkit.emulator.recorder import Recorder
from labkit.emulator.report import Report
from labkit.emulator.signals import Signals
from labkit.emulator.tensor_memory import TensorMemory
from labkit.emulator.threads import Queue, Threads, lane_masks
from labkit.hardware.targets import WARP, align_up
from labkit.job import Binary, Job
from labkit.ptx.syntax import Location, Register
from labkit.results import Finding

# The window is wide enough for NumPy to outweigh Python, and bounded so that memory is too.
WINDOW_THREADS = 8192
WINDOW_BLOCKS = 256
WINDOW_BLOCKS_WITH_TMEM = 32
WINDOW_LOCAL_BYTES = 2**27


class Registers(dict[Register, np.ndarray]):
    """For each register, an array with one value for every thread of the window."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __missing__(self, register: Register) -> np.ndarray:
        values = self[register] = np.zeros(self.size, bits_dtype(DTYPES[register.type]))
        return values


@dataclass
class Block:
    slot: int
    number: int  # its linear index in the grid
    tmem: TensorMemory | None
    barriers: Any = None  # see isa/barrier.py
    mbarriers: dict[int, Any] = field(default_factory=dict)  # by address; see isa/mbarrier.py
    commits: list[Any] = field(default_factory=list)  # tcgen05.commit arrivals still to be made
    # The tickets of committed wgmma and bulk groups that nobody has waited for, by thread.
    groups: dict[tuple[str, int], list[int]] = field(default_factory=dict)
    register_counts: dict[int, int] = field(default_factory=dict)  # by warp, after setmaxnreg
    copy_agents: dict[int, int] = field(default_factory=dict)  # by mbarrier; see isa/bulk_copy.py
    stores_in_flight: dict[int, int] = field(default_factory=dict)  # each thread's latest ticket


class Machine:
    job: Job
    slots: int  # how many blocks are resident at a time
    stride: int  # threads in a slot: a block, padded to whole warps
    memory: Memory
    progress: Progress
    ordering: Ordering
    size: int  # threads in the window

    def __init__(
        self,
        binary: Binary,
        program: Program,
        job: Job,
        traced: Container[int] | None,
        seed: int,
        trial: Trial | None = None,
    ) -> None:
        self.binary, self.program, self.job = binary, program, job
        self.block_threads = math.prod(job.block)
        self.grid_blocks = math.prod(job.grid)
        self.stride = align_up(self.block_threads, WARP)
        frame_bytes = program.routines[program.kernel].frame_bytes
        self.slots = min(
            self.grid_blocks,
            WINDOW_BLOCKS_WITH_TMEM if program.uses_tmem else WINDOW_BLOCKS,
            max(1, min(WINDOW_THREADS, WINDOW_LOCAL_BYTES // (frame_bytes + 1)) // self.stride),
        )
        self.size = self.slots * self.stride
        self.shuffle = np.random.default_rng(seed) if seed else None

        self.pc = 0  # of the instruction that is being executed
        self.ready, self.waiting = Queue(), Queue()  # for this round, and for the next
        self.blocks: dict[int, Block] = {}  # by slot
        self.block_numbers = np.zeros(self.slots, np.int64)
        self.admitted = 0
        self.live_lanes = np.zeros(self.size // WARP, np.int64)  # a mask for each warp
        self.live_threads = np.zeros(self.slots, np.int64)  # a count for each block

        self.registers = Registers(self.size)
        self.carry = np.zeros(self.size, bool)
        self.stdout = bytearray()
        self.memory = Memory(self)
        self.calls = CallStack(self)
        self.accumulators = Accumulators(self)
        self.progress = Progress(self)
        self.report = Report(self)
        self.recorder = Recorder(self, traced)
        self.ordering = Ordering(self)
        self.signals, self.races, self.blanks = Signals(self), Races(self), Blanks(self, trial)
        self.copy_groups: Any = None  # see isa/async_copy.py

    def location(self) -> Location:
        """The source line of the instruction that is being executed."""
        return self.binary.locate(self.program.instructions[self.pc])[0]

    def admit(self) -> bool:
        """Start the next blocks of the grid in the free slots. False if none could start."""
        free = np.flatnonzero(self.live_threads == 0)[: self.grid_blocks - self.admitted]
        if not len(free):
            return False
        for slot in free.tolist():
            tmem = TensorMemory(self) if self.program.uses_tmem else None
            self.blocks[slot] = Block(slot, self.admitted, tmem)
            self.block_numbers[slot] = self.admitted
            self.admitted += 1
        ids = free[:, None] * self.stride + np.arange(self.block_threads)
        threads = Threads(self, ids.ravel())
        self.live_threads[free] = self.block_threads
        self.live_lanes |= lane_masks(threads.warps, threads.lanes, len(self.live_lanes))
        self.memory.refresh_shared(free)
        self.races.admit(free)
        self.ordering.admit(threads)
        self.signals.admit(threads)
        self.calls.reset(threads)
        self.accumulators.reset(threads)
        self.waiting.add(self.program.routines[self.program.kernel].start, threads)
        self.progress.changed()
        return True

    def retire(self, threads: Threads) -> None:
        self.live_lanes &= ~lane_masks(threads.warps, threads.lanes, len(self.live_lanes))
        leaving = np.bincount(threads.slots, minlength=self.slots)
        self.live_threads -= leaving
        self.progress.changed()
        for slot in np.flatnonzero((leaving > 0) & (self.live_threads == 0)).tolist():
            block = self.blocks[slot]
            if block.tmem:
                block.tmem.check_all_freed()
            self._check_stores_done(block)
            self.recorder.snapshot(block)
            del self.blocks[slot]

    def _check_stores_done(self, block: Block) -> None:
        for thread, ticket in block.stores_in_flight.items():
            if self.ordering.unknown_to(thread, np.array([ticket]))[0]:
                message = (
                    "the block exits while a bulk store may still be reading its shared memory"
                )
                site, fix = self.ordering.site(ticket, "the store"), WAITS[Agent.BULK_READ][1]
                self.report.add_warning(
                    Finding("lifetime", "warning", message, (site,), f"add {fix}")
                )

    def is_live(self, thread: int) -> bool:
        return bool(self.live_lanes[thread // WARP] >> thread % WARP & 1)
