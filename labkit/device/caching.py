"""Device memory as the caching allocators of PyTorch and CuPy give it out.

Such an allocator gives a dropped array's memory to the next one that is made on the same stream,
without waiting for other streams. No address is used twice here. Instead, that next array takes
over the other streams' uses of the dropped one, so that it races with them as it could on a GPU.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace

import numpy as np

from labkit.device.machine import Machine
from labkit.device.memory import Allocation
from labkit.device.streams import Stream
from labkit.device.work import Lane, Task, Where, Work
from labkit.emulator import WRITES, Touches
from labkit.results import Site

_LARGEST_SMALL = 2**20  # small and large arrays come from separate pools
_FROM_THE_START = np.zeros(1, np.int64)


@dataclass(eq=False)
class Block:
    allocation: Allocation
    stream: Stream  # on which it was made
    announced: set[Lane] = field(default_factory=set)  # its reuse waits for these streams
    holders: int = 1  # its array, and any graph that was being captured when it was made

    @property
    def pool(self) -> tuple[Stream, bool]:
        return self.stream, self.allocation.size <= _LARGEST_SMALL


class CachingAllocator:
    def __init__(self, machine: Machine, remedy: str) -> None:
        """`remedy` tells how to announce a use on another stream, in the library's own terms."""
        self._machine, self._remedy = machine, remedy
        self.blocks: dict[int, Block] = {}  # by address
        self._dropped: deque[tuple[Block, Where]] = deque()
        # For each pool, the latest use of a dropped array on each other stream, with its mode.
        self._uses: dict[object, dict[Lane | None, tuple[Work, int]]] = defaultdict(dict)

    def allocate(
        self,
        stream: Stream,
        name: str,
        size: int,
        made: tuple[Site, ...],
        data: np.ndarray | None = None,
    ) -> Block:
        """It is unwritten, unless it takes over some `data`. Raises MemoryError."""
        with self._machine.lock:
            self._free_dropped()
            memory = self._machine.memory
            allocation = memory.allocate_on_device(name, size, stream.device, made, data)
            base = allocation.region.base
            block = self.blocks[base] = Block(allocation, stream)
            for work, mode in self._uses.pop(block.pool, {}).values():
                whole = Touches.of_rows(name, base, _FROM_THE_START, size, mode)
                self._machine.history.add(work, whole)
        return block

    def drop(self, block: Block, where: Where) -> None:
        """A finalizer may call this at any moment, even while its thread is inside the machine."""
        self._dropped.append((block, where))
        lock = self._machine.lock
        if not lock._is_owned() and lock.acquire(blocking=False):  # type: ignore[attr-defined]
            try:
                self._free_dropped()
            finally:
                lock.release()

    def _free_dropped(self) -> None:
        """Work that has not run yet may still need them."""
        while self._dropped and all(_is_running(each) for each in self._machine.pending):
            block, where = self._dropped.popleft()
            block.holders -= 1
            if not block.holders:
                self._free(block, where("drops it"))

    def _free(self, block: Block, dropped: tuple[Site, ...]) -> None:
        machine, region = self._machine, block.allocation.region
        uses = self._uses[block.pool]
        for record in machine.history.unordered_with(machine.host_clock, region.base):
            work, lane = record.work, record.work.lane
            is_safe = lane is block.stream or lane in block.announced
            if not is_safe and (lane not in uses or uses[lane][0].number < work.number):
                mode = int(record.touches.modes.max(initial=0)) & WRITES
                uses[lane] = self._as_use_of_dropped(work, region.name, dropped), mode
        machine.history.forget_region(region.base)
        machine.memory.free(block.allocation, dropped)
        del self.blocks[region.base]

    def _as_use_of_dropped(self, work: Work, name: str, dropped: tuple[Site, ...]) -> Work:
        task = Task(work.task.name, lambda note: (*work.task.where(note), *dropped))
        task.caveat = (
            f"That memory was {name} until it was dropped, and the allocator reuses it without "
            f"waiting for another stream. {self._remedy}"
        )
        return replace(work, task=task)


def _is_running(work: Work) -> bool:
    """An operator that is allocating its results has already found its operands' bytes."""
    return work.steps is not None and work.hold is None
