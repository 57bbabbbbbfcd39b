"""A set of threads that stand at one instruction, and queues of such sets.

Threads are numbered across the window of resident blocks, and each block is padded to whole warps.
So `id // 32` is a warp, `id % 32` is a thread's place in it, and `id // stride` is a block's slot.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from labkit.hardware.targets import WARP

if TYPE_CHECKING:
    from labkit.emulator.machine import Block, Machine


class Threads:
    def __init__(self, machine: Machine, ids: np.ndarray) -> None:
        self.machine = machine
        self.ids = ids  # ascending
        self.count = len(ids)
        # Threads with no gaps between them index a register by a slice, which copies nothing.
        gapless = self.count and ids[-1] - ids[0] + 1 == self.count
        self.index = slice(int(ids[0]), int(ids[-1]) + 1) if gapless else ids

    def __bool__(self) -> bool:
        return self.count > 0

    def __or__(self, other: Threads) -> Threads:
        ids = np.sort(np.concatenate([self.ids, other.ids]), kind="stable")
        return Threads(self.machine, ids)

    def where(self, mask: np.ndarray) -> Threads:
        return self if mask.all() else Threads(self.machine, self.ids[mask])

    @cached_property
    def lanes(self) -> np.ndarray:
        return self.ids & (WARP - 1)

    @cached_property
    def warps(self) -> np.ndarray:
        return self.ids >> 5

    @cached_property
    def slots(self) -> np.ndarray:
        return self.ids // self.machine.stride

    @cached_property
    def in_block(self) -> np.ndarray:
        """Each thread's linear index in its block."""
        return self.ids - self.slots * self.machine.stride

    @property
    def block(self) -> Block:
        """The block of the first thread."""
        return self.machine.blocks[self.first // self.machine.stride]

    @property
    def first(self) -> int:
        return int(self.ids[0])

    @property
    def warp_in_block(self) -> int:
        """The warp of the first thread."""
        return self.first % self.machine.stride // WARP

    def split(self, keys: np.ndarray) -> Iterator[tuple[slice, Threads]]:
        """Each run of equal keys, such as `self.warps`: its rows, and its threads."""
        edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), self.count]
        for start, end in pairwise(edges):
            yield slice(start, end), Threads(self.machine, self.ids[start:end])


def lane_masks(groups: np.ndarray, lanes: np.ndarray, size: int = 0) -> np.ndarray:
    """For each group, a bit for each lane that it has."""
    return np.bincount(groups, weights=1 << lanes, minlength=size).astype(np.int64)


class Queue(dict[int, Threads]):
    """Threads by the position of their next instruction. Threads that meet at one are merged."""

    def add(self, pc: int, threads: Threads) -> None:
        if threads:
            self[pc] = self[pc] | threads if pc in self else threads
