"""A float32 transfer to test, draw or time, and its place in a buffer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.options import whole_number
from labkit.hardware.targets import align_up
from labkit.support.words import counted
from labkit.topics.rma.heap import Heap
from labkit.topics.rma.symmetric import Symmetric
from labkit.topics.rma.transfers import Transfer

GUARD = 256  # elements


@dataclass(frozen=True)
class Case:
    """PE 0 launches, and PE 1 is the other side. Strides are in elements, and positive.

    The buffer holds a guard, the source's slots, a guard, the destination's slots, and a guard.
    """

    operation: str = "put"
    scope: str = "thread"
    source_strides: tuple[int, ...] = (64, 1)
    to_strides: tuple[int, ...] = (64, 1)
    shape: tuple[int, ...] = (64, 64)
    start: tuple[int, ...] | None = None
    boundary: tuple[int, ...] | None = None
    tiles: int = 1
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.operation not in ("put", "get"):
            raise ValueError(f"operation must be 'put' or 'get', not {self.operation!r}")
        if not len(self.shape) == len(self.source_strides) == len(self.to_strides):
            strides = counted(len(self.shape), "stride")
            raise ValueError(f"the shape {self.shape} needs {strides} on each side")
        for name in ("shape", "source_strides", "to_strides"):
            for number in getattr(self, name):
                whole_number(f"each of {name}", number, least=1)
        whole_number("tiles", self.tiles, least=1)

    def slot(self, strides: tuple[int, ...]) -> int:
        """The elements that are set aside for each tile."""
        spans = [size * stride for size, stride in zip(self.shape, strides, strict=True)]
        return max(*spans, sum(spans) - sum(strides) + 1)

    @property
    def box(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.start or (0,) * len(self.shape), self.boundary or self.shape

    @property
    def giver_and_taker(self) -> tuple[int, int]:
        return (0, 1) if self.operation == "put" else (1, 0)

    @property
    def layouts(self) -> list[tuple[tuple[int, ...], tuple[int, ...], int]]:
        """The destination's and the source's shape, strides and first element."""
        shape, source_slot = (self.tiles, *self.shape), self.slot(self.source_strides)
        first = align_up(GUARD + self.tiles * source_slot, GUARD) + GUARD
        return [
            (shape, (self.slot(self.to_strides), *self.to_strides), first),
            (shape, (source_slot, *self.source_strides), GUARD),
        ]

    @property
    def length(self) -> int:
        _, (slot, *_), first = self.layouts[0]
        return first + self.tiles * slot + GUARD

    def views(self, buffer: Any, xp: Any = np) -> list[Any]:
        """The destination and the source within a NumPy or CuPy copy of the buffer."""
        as_strided, size = xp.lib.stride_tricks.as_strided, buffer.itemsize
        return [
            as_strided(buffer[first:], shape, [stride * size for stride in strides])
            for shape, strides, first in self.layouts
        ]

    def assign(self, taker: Any, giver: Any, xp: Any = np) -> None:
        """What the transfer should do, as a strided assignment between two copies of the buffer."""
        box = (slice(None), *map(slice, *self.box))
        self.views(taker, xp)[0][box] = self.views(giver, xp)[1][box]

    @contextmanager
    def placed(self, heap: Heap) -> Iterator[tuple[Symmetric, Transfer]]:
        buffer = heap.allocate(self.length, np.float32)
        try:
            to, source = (buffer.strided(*layout) for layout in self.layouts)
            transfer = Transfer.checked(
                self.operation,
                to,
                source,
                *self.box,
                pe=1,
                by=0,
                scope=self.scope,
                threads=self.threads,
            )
            yield buffer, transfer
        finally:
            if not heap.closed:
                heap.free(buffer)
