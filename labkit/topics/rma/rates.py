"""Timing a transfer inside its PE's process, and counting what it achieved."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.options import Options, whole_number
from labkit.core.timing import Timing, benchmark
from labkit.gpu import driver
from labkit.job import Job
from labkit.topics import measuring
from labkit.topics.rma.cases import Case
from labkit.topics.rma.heap import Heap
from labkit.topics.rma.tester import case_of

MAX_ROUNDS = 1000


@dataclass(frozen=True, repr=False)
class Rates:
    """A message is one tile in one round, however many threads moved it."""

    timing: Timing  # of one launch
    tiles: int
    rounds: int
    tile_bytes: int  # of the box alone, without the gaps

    @classmethod
    def of(cls, timing: Timing, case: Case, rounds: int) -> "Rates":
        elements = math.prod(end - start for start, end in zip(*case.box, strict=True))
        return cls(timing, case.tiles, max(rounds, 1), 4 * elements)

    @property
    def latency(self) -> float:
        """Seconds for a round of all the tiles. With one tile, that is a message's latency."""
        return self.timing.median / self.rounds

    @property
    def message_rate(self) -> float:
        return self.tiles / self.latency

    @property
    def bandwidth(self) -> float:
        """Bytes of payload a second. Memory does twice that work: it reads and writes them."""
        return self.message_rate * self.tile_bytes

    def __repr__(self) -> str:
        return (
            f"{self.latency * 1e6:.1f} µs a round, {self.message_rate:,.0f} messages/s, "
            f"{self.bandwidth / 1e9:,.1f} GB/s on {self.timing.device}"
        )


def time_transfer(
    heap: Heap, test: str | Case, *, tiles: int | None = None, rounds: int = 0
) -> Rates:
    """Time a test's transfer, and check its result.

    Each of `rounds` ends in a quiet. With 0, there is one, which the end of the launch completes.
    """
    case = case_of(test, tiles)[1]
    whole_number("rounds", rounds, most=MAX_ROUNDS)
    return Rates.of(_checked_time(heap, case, rounds), case, rounds)


def time_torch(heap: Heap, case: Case) -> Rates:
    """The same work by torch's strided copy, in the same process and memory."""
    return Rates.of(_checked_time(heap, case, None), case, 0)


def _checked_time(heap: Heap, case: Case, rounds: int | None) -> Timing:
    if heap.emulated:
        raise RuntimeError("timing needs a heap on a GPU: the emulator does not model time")
    taker = case.giver_and_taker[1]
    with case.placed(heap) as (buffer, transfer):
        kernel, grid, block, args = transfer.launch(rounds or 0)
        options = Options.checked(grid, block, backend="gpu")
        entry, job = heap.job_for(0, kernel, args, options)
        with heap.using() as pes:
            seen = [[address + buffer.offset for address in row] for row in pes.addresses]
            pes.call({pe: (_fill, case, pe, seen[pe][pe]) for pe in (0, 1)})
            ours = _time_job, entry.binary.identity, entry.cubin_for(pes.device), job
            (timing,) = pes.call({0: (_time_torch, case, seen[0]) if rounds is None else ours})
            (right,) = pes.call({taker: (_is_right, case, seen[taker][taker])})
    if not right:
        raise RuntimeError(f"the timed transfer gave the wrong result: {case}")
    return timing


# The rest runs in the PEs' processes.


def _words(case: Case, address: int) -> Any:
    return driver.device_bytes(address, 4 * case.length).view(np.uint32)


def _pattern(case: Case, pe: int) -> Any:
    """An odd factor scrambles the bits, and keeps the numbers distinct."""
    import cupy

    return (cupy.arange(case.length, dtype=np.uint32) * 2 + pe) * np.uint32(2654435761)


def _fill(case: Case, pe: int, address: int) -> None:
    import cupy

    _words(case, address)[:] = _pattern(case, pe)
    cupy.cuda.runtime.deviceSynchronize()


def _is_right(case: Case, address: int) -> bool:
    import cupy

    giver, expected = (_pattern(case, pe) for pe in case.giver_and_taker)
    case.assign(expected, giver, cupy)
    return bool((expected == _words(case, address)).all())


def _time_job(identity: str, cubin: bytes, job: Job) -> Timing:
    import cupy

    return benchmark(lambda: driver.enqueue(identity, cubin, job, cupy.cuda.get_current_stream()))


def _time_torch(case: Case, addresses: list[int]) -> Timing:
    import torch

    giver, taker = (
        torch.as_tensor(_words(case, addresses[pe]).view(np.float32), device="cuda")
        for pe in case.giver_and_taker
    )
    box = (slice(None), *map(slice, *case.box))
    to, source = (
        buffer.as_strided(*layout)[box]
        for buffer, layout in zip((taker, giver), case.layouts, strict=True)
    )

    def copy() -> None:
        with measuring.torch_on_current_stream():
            to.copy_(source)

    return benchmark(copy)
