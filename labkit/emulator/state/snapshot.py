"""The global memory that a launch found, kept at a cost that follows what the launch touches.

Nothing is copied when the launch begins. A page is copied just before the launch first writes it,
so every other page still holds what the launch found there.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from labkit.emulator.state.device import GRID_BARRIER, DeviceMemory, base
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.region import Region, zeros

PAGE = 4096  # bytes
_WIDEST_SPACING = 4  # pieces that lie further apart than this many times their size are scattered


def blank_copy(region: Region, threads: int) -> Region:
    """Its bytes and doubts are zeros, for a launch of that many threads to fill some in."""
    shape = (len(region.data),)
    doubts = None if region.doubts is None else zeros(shape, np.uint8, threads)
    return replace(region, data=zeros(shape, np.uint8, threads), doubts=doubts, _views={})


class Pages:
    """The pages of one region. A span is a slice of the region's bytes."""

    def __init__(self, region: Region, device: DeviceMemory, threads: int) -> None:
        self.region, self._device, self.threads = region, device, threads
        self._size, self._lead = len(region.data), region.base % PAGE
        count = (self._lead + self._size) // PAGE + 1
        # A flag for each page. One that is kept has been copied to `original`.
        self._is_touched, self._is_kept = bytearray(count), bytearray(count)
        self.touched_bytes = 0  # of whole pages

    @cached_property
    def original(self) -> Region:
        """The region as the launch found it. Only the pages that are kept are filled in."""
        return blank_copy(self.region, self.threads)

    def note(self, pieces: Pieces, verb: str) -> None:
        """Call it before they are read or written."""
        flags = self._is_touched if verb == "load" else self._is_kept
        low, high = pieces.extent
        if flags.find(0, (low + self._lead) // PAGE, (high + self._lead - 1) // PAGE + 1) < 0:
            return
        prepare = self.touch if verb == "load" else self.keep
        if high - low <= _WIDEST_SPACING * pieces.size * len(pieces.ids) + PAGE:
            prepare(slice(low, high))
            return
        numbers = (pieces.offsets + self._lead) // PAGE
        is_new = np.frombuffer(flags, np.uint8)[numbers] == 0
        for number in set(numbers[is_new].tolist()):
            prepare(self._span(number, number + 1))

    def preparer(self, size: int, verb: str) -> Callable[[int], bool]:
        """It does for one piece what `note` does, given its index into `Region.pieces`."""
        flags = self._is_touched if verb == "load" else self._is_kept
        prepare = self.touch if verb == "load" else self.keep
        before, per_page = -(-self._lead // size), PAGE // size

        def make_ready(index: int) -> bool:
            if not flags[page := (before + index) // per_page]:
                prepare(self._span(page, page + 1))
            return True

        return make_ready

    def touch(self, span: slice) -> None:
        """Afterwards, the region's bytes there are up to date."""
        for new in self._raise_flags(self._is_touched, span):
            self._device.bring(self.region, new)
            self.touched_bytes += new.stop - new.start

    def keep(self, span: slice) -> None:
        """Afterwards, `original` has those bytes."""
        self.touch(span)
        region, original = self.region, self.original
        for new in self._raise_flags(self._is_kept, span):
            if np.count_nonzero(region.data[new]):  # a page of zeros is there, and takes no memory
                original.data[new] = region.data[new]
            if region.doubts is not None and original.doubts is not None:
                original.doubts[new] = region.doubts[new]

    def touched_spans(self) -> list[slice]:
        return self._spans(self._is_touched)

    def kept_spans(self) -> list[slice]:
        """They hold all that the launch has written."""
        return self._spans(self._is_kept)

    def _spans(self, flags: bytearray) -> list[slice]:
        return [self._span(first, end) for first, end in _runs(flags, 1, 0, len(flags))]

    def _raise_flags(self, flags: bytearray, span: slice) -> Iterator[slice]:
        """Gives the spans whose flags were not yet raised."""
        start, stop = (span.start + self._lead) // PAGE, (span.stop + self._lead - 1) // PAGE + 1
        for first, end in _runs(flags, 0, start, stop):
            flags[first:end] = b"\1" * (end - first)
            yield self._span(first, end)

    def _span(self, first: int, end: int) -> slice:
        return slice(max(first * PAGE - self._lead, 0), min(end * PAGE - self._lead, self._size))


def _runs(flags: bytearray, value: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The first and the end of each run of flags that have the value."""
    while (first := flags.find(value, start, stop)) >= 0:
        other = flags.find(1 - value, first, stop)
        start = stop if other < 0 else other
        yield first, start


class Snapshot:
    def __init__(self, device: DeviceMemory, changes_heap: bool, threads: int) -> None:
        self.device, self.threads = device, threads
        self.heap = device.heap.copy() if changes_heap else device.heap
        self.launches, self.doubts = device.launches, dict(device.doubts)
        self.built_maps = dict(device.built_maps)
        self.arguments: dict[int, Region] = {}  # by the `id` of their buffers
        self.arrays: dict[int, Region] = {}  # by base: the arguments, and others once reached
        self.pages: dict[Region, Pages] = {}  # of each region that has been touched

    def pages_of(self, region: Region) -> Pages:
        if region not in self.pages:
            self.pages[region] = Pages(region, self.device, self.threads)
        return self.pages[region]

    def lasting_pages(self) -> list[Pages]:
        """Of all but the grid's barrier, which each run of a launch makes for itself."""
        return [each for region, each in self.pages.items() if region.base != base(GRID_BARRIER)]

    def bring_again(self) -> None:
        """After a pause, in which the host may have changed memory of which this is a copy."""
        for region, pages in self.pages.items():
            for span in pages.touched_spans():
                self.device.bring(region, span)

    def has_aliases(self) -> bool:
        """Whether two regions share memory, as an argument and an older pointer into it can."""
        bounds = sorted(np.lib.array_utils.byte_bounds(region.data) for region in self.pages)
        return any(end > start for (_, end), (start, _) in pairwise(bounds))
