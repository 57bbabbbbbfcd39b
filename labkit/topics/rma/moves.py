"""Which thread moved each element of a small transfer, from its trace."""

from dataclasses import dataclass

import numpy as np

from labkit.hardware.banks import SECTOR_BYTES
from labkit.hardware.targets import WARP
from labkit.results import Device, Trace
from labkit.topics.rma.cases import Case
from labkit.topics.rma.heap import Heap
from labkit.topics.rma.tester import run_test

SHAPE = (8, 16)
BLOCK = 2 * WARP
SECTOR = SECTOR_BYTES // 4  # in elements

Pair = tuple[int, int]


@dataclass(frozen=True)
class Moves:
    """One row for each element that was moved. Places are elements from the tensor's first."""

    thread: np.ndarray
    source: np.ndarray
    to: np.ndarray
    request: np.ndarray  # a warp's load and the store that follows it, numbered in order
    device: Device

    @property
    def requests(self) -> int:
        return len(set(self.request.tolist()))

    def sectors(self, request: int | None = None) -> tuple[int, int]:
        """Read and written, counted once for each request that touches them."""
        keep = slice(None) if request is None else self.request == request
        read, written = (
            len(set(zip(self.request[keep], places[keep] // SECTOR, strict=True)))
            for places in (self.source, self.to)
        )
        return read, written


def trace_put(
    source_strides: Pair = (16, 1),
    to_strides: Pair = (16, 1),
    start: Pair = (0, 0),
    boundary: Pair = SHAPE,
    scope: str = "warp",
) -> Moves:
    """Put a box of an 8 by 16 float32 tensor on the emulator. A block has two warps."""
    return trace(Case("put", scope, source_strides, to_strides, SHAPE, start, boundary, 1, BLOCK))


def trace(case: Case) -> Moves:
    with Heap(size=4 * case.length, backend="emulator") as heap:
        verdict = run_test(heap, case, trace=True)
    assert verdict.passed and verdict.run.trace is not None, verdict
    stores = verdict.run.trace.where(access="store", space="global")
    row, address, value = _floats(stores)
    (_, _, to_first), (_, _, source_first) = case.layouts
    request = np.unique(stores.step[row] * WARP + stores.thread[row] // WARP, return_inverse=True)
    # The tester numbers the elements from 1, through each PE's buffer in turn.
    source = (value.astype(int) - 1) % case.length - source_first
    to = address // 4 - to_first
    return Moves(stores.thread[row], source, to, request[1], verdict.run.device)


def _floats(trace: Trace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, address and value of each float. A 64-bit register holds two."""
    row, half = np.nonzero(trace.size[:, None] > [0, 4])
    return row, trace.address[row] + 4 * half, trace.value.view(np.float32)[2 * row + half]
