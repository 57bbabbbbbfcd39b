"""Copies and fills, with their checks. Either side can be rows in a larger volume."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from labkit.device.memory import LARGEST_FOLLOWED, Allocation, Memory
from labkit.device.work import Misuse, Task, Where, Work
from labkit.emulator import AFTER_LAST_USE, SIGNAL, WRITES, Touches, still_marked

Extent = tuple[int, int, int]  # the bytes of a row, the rows of a slice, and the slices
_LARGEST_FLAG = 8


@dataclass(frozen=True)
class Place:
    address: int
    pitch: int = 0  # from one row to the next
    slice_pitch: int = 0
    must_be_allocated: bool = False  # otherwise, it can be any of the host's memory

    def row_starts(self, extent: Extent) -> Iterator[int]:
        slices = (self.address + n * self.slice_pitch for n in range(extent[2]))
        return (start + n * self.pitch for start in slices for n in range(extent[1]))

    def span(self, extent: Extent) -> int:
        return (extent[2] - 1) * self.slice_pitch + (extent[1] - 1) * self.pitch + extent[0]


class Copy(Task):
    """To make one checks its two sides, and raises Misuse. They are checked again when it runs."""

    def __init__(
        self, memory: Memory, target: Place, source: Place, extent: Extent, where: Where
    ) -> None:
        super().__init__("the copy", where)
        self._memory, self.target, self.source, self.extent = memory, target, source, extent
        self._staged: list[np.ndarray] | None = None
        self._has_died: dict[str, Callable[[], bool]] = {}  # by what it does to that side
        self.into, self.out_of = self._sides(has_begun=False)  # None for pageable memory

    def _sides(self, has_begun: bool = True) -> tuple[Allocation | None, Allocation | None]:
        return (
            checked(self._memory, self.target, self.extent, "writes", has_begun),
            checked(self._memory, self.source, self.extent, "reads", has_begun),
        )

    def stage(self) -> None:
        """Read a pageable source now, as CUDA does, so that the host is free to change it."""
        starts, width = self.source.row_starts(self.extent), self.extent[0]
        self._staged = [read(self._memory, None, start, width)[0] for start in starts]

    def watch_pageable_memory(self) -> None:
        """For a graph's copy, which uses the host's buffer again at each launch."""
        if not self.into:
            self._has_died["writes"] = self._memory.host.watch(self.target.address)
        if not self.out_of:
            self._has_died["reads"] = self._memory.host.watch(self.source.address)

    def has_lost_buffer(self) -> bool:
        return any(has_died() for has_died in self._has_died.values())

    def do(self, work: Work) -> None:
        for verb, has_died in self._has_died.items():
            if not self._staged and has_died():
                message = (
                    f"in a graph {verb} host memory that has been freed, or whose function has "
                    "returned. A graph keeps the buffer's address, and not its contents"
                )
                raise Misuse("lifetime", message, fix="keep the buffer until the graph's last use")
        memory, extent, (into, out_of) = self._memory, self.extent, self._sides()
        staged, self._staged = self._staged, None
        work.touch(*touches(out_of, self.source, extent, _signal(extent)))
        work.touch(*touches(into, self.target, extent, WRITES | _signal(extent)))
        rows = zip(self.target.row_starts(extent), self.source.row_starts(extent), strict=True)
        for row, (to, start) in enumerate(rows):
            data, doubts = (staged[row], None) if staged else read(memory, out_of, start, extent[0])
            _write(memory, into, to, data, doubts)
            if out_of is None or doubts is None:
                continue
            if into and into.placement == "device":
                into.region.doubts_need_whole_words |= out_of.region.doubts_need_whole_words
            else:
                sites = self.where("copies it to the host")
                work.findings += memory.findings_on_reaching_host(out_of, start, doubts, sites)


class Fill(Task):
    mode = WRITES

    def __init__(
        self, memory: Memory, target: Place, extent: Extent, element: bytes, where: Where
    ) -> None:
        super().__init__("the fill", where)
        self._memory, self.target, self.extent, self._element = memory, target, extent, element
        self.into = checked(memory, target, extent, "writes", has_begun=False)

    def do(self, work: Work) -> None:
        into, element = checked(self._memory, self.target, self.extent, "writes"), self._element
        work.touch(*touches(into, self.target, self.extent, self.mode | _signal(self.extent)))
        width, most = self.extent[0], LARGEST_FOLLOWED  # a longer row is filled a part at a time
        if len(element) == 1:  # a benchmark may clear 100 MB before each launch, so make no copy
            part = np.broadcast_to(np.uint8(element[0]), min(width, most))
        else:
            part = np.frombuffer(element * (min(width, most) // len(element)), np.uint8)
        for start in self.target.row_starts(self.extent):
            for offset in range(0, width, most):
                _write(self._memory, into, start + offset, part[: width - offset], None)


def _signal(extent: Extent) -> int:
    return SIGNAL if extent[0] <= _LARGEST_FLAG and extent[1:] == (1, 1) else 0


def touches(
    allocation: Allocation | None, place: Place, extent: Extent, mode: int
) -> list[Touches]:
    if not allocation:
        return []
    region = allocation.region
    starts = np.unique(np.fromiter(place.row_starts(extent), np.int64)) - region.base
    return [Touches.of_rows(region.name, region.base, starts, extent[0], mode)]


def checked(
    memory: Memory, place: Place, extent: Extent, verb: str, has_begun: bool = True
) -> Allocation | None:
    """None for the host's pageable memory, of which nothing is known."""
    address, size = place.address, place.span(extent)
    if not address:
        fix = "allocate the memory first, and check that this succeeded"
        raise Misuse("out-of-bounds", f"{verb} {size} bytes through a null pointer", fix=fix)
    if memory.arena_at(address):
        message = f"{verb} memory that a kernel allocated, which the host's calls cannot use"
        fix = "have a kernel copy the data to or from memory that came from cudaMalloc"
        raise Misuse("out-of-bounds", message, fix=fix)
    if not (allocation := memory.at(address)):
        if not place.must_be_allocated:
            return None
        message = f"{verb} {size} bytes of device memory at {address:#x}, where none was allocated"
        fix = "the target comes first and the source second: check them against the direction"
        raise Misuse("out-of-bounds", message, fix=fix)
    what, history = f"{verb} {size} bytes at {allocation.describe(address)}", allocation.history
    # A graph that is still to run may allocate a pool's memory again.
    if allocation.freed is not None and (has_begun or not allocation.is_from_pool):
        raise Misuse("lifetime", f"{what}, which was freed", *history, fix=AFTER_LAST_USE)
    if not 0 <= address - allocation.region.base <= allocation.size - size:
        fix = "count bytes, not elements, both where it is allocated and here"
        message = f"{what}, which has {allocation.size} bytes"
        raise Misuse("out-of-bounds", message, *history, fix=fix)
    return allocation


def read(
    memory: Memory, allocation: Allocation | None, address: int, size: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The bytes, and their doubts if they have any."""
    if not allocation or allocation.placement == "registered":
        return np.frombuffer(memory.host.read(address, size), np.uint8), None
    region, marker = allocation.region, allocation.region.marker
    part = slice(address - region.base, address - region.base + size)
    data = region.data[part]
    if allocation.placement != "device":
        return data, still_marked(data, address, marker) if marker else None
    if region.doubts is None or not region.doubts[part].any():
        return data, None
    return data, region.doubts[part]


def _write(
    memory: Memory,
    allocation: Allocation | None,
    address: int,
    data: np.ndarray,
    doubts: np.ndarray | None,
) -> None:
    if not allocation or allocation.placement == "registered":
        return memory.host.write(address, np.ascontiguousarray(data).data)
    region = allocation.region
    part = slice(address - region.base, address - region.base + len(data))
    # The zeros of a large allocation take no memory until they are written.
    if allocation.size <= LARGEST_FOLLOWED or data.any() or region.data[part].any():
        region.data[part] = data
    if allocation.placement != "device":
        return
    if doubts is not None and region.doubts is None:
        region.doubts = np.zeros(allocation.size, np.uint8)
    if region.doubts is not None:
        region.doubts[part] = 0 if doubts is None else doubts
        if len(data) == allocation.size and doubts is None:
            region.doubts = None  # which spares each launch the work of following them
