"""What a profile counts, for one instruction, one line or a whole launch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Self


@dataclass
class Counts:
    """An instruction or a request is one warp's. docs/profiling.md explains each field."""

    pipes: Counter[str] = field(default_factory=Counter)  # machine instructions, by their pipe
    thread_instructions: float = 0
    global_requests: float = 0
    sectors: float = 0
    ideal_sectors: float = 0
    shared_requests: float = 0
    bank_conflicts: float = 0
    shared_passes: float = 0  # with those that the conflicts add
    local_requests: float = 0
    atomics: float = 0  # a thread's
    atomic_collisions: float = 0  # those that found another thread of the warp at their address
    tma_bytes: float = 0
    tensor_operations: float = 0  # a multiplication and an addition are two
    float_operations: float = 0  # the same, outside the tensor cores
    l1_passes: float = 0  # of the data path that L1 and shared memory have in common
    l1_bytes: float = 0
    # The rest comes from the model of the caches.
    l2_read_bytes: float = 0
    l2_write_bytes: float = 0
    dram_read_bytes: float = 0
    dram_write_bytes: float = 0

    @property
    def instructions(self) -> float:
        return sum(self.pipes.values())

    @property
    def active_share(self) -> float:
        """Of a warp's 32 threads, on average."""
        return self.thread_instructions / (32 * self.instructions) if self.instructions else 0

    @property
    def l2_bytes(self) -> float:
        return self.l2_read_bytes + self.l2_write_bytes

    @property
    def dram_bytes(self) -> float:
        return self.dram_read_bytes + self.dram_write_bytes

    @classmethod
    def total(cls, parts: Iterable[Self], factor: float = 1) -> Self:
        total = cls()
        numbers = [each.name for each in fields(cls) if each.name != "pipes"]
        for part in parts:
            total.pipes.update({pipe: factor * count for pipe, count in part.pipes.items()})
            for name in numbers:
                setattr(total, name, getattr(total, name) + factor * getattr(part, name))
        return total
