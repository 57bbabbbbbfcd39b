"""The allocations of all of a machine's devices, which share one space of addresses.

Device memory lies where the host has nothing, so that host code that touches it crashes as it would
beside a GPU. Pinned and managed memory exists once: the host and the kernels use the same pages.
"""

import bisect
import itertools
import mmap
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from labkit.device import markers
from labkit.device.host import Host
from labkit.emulator import (
    AFTER_LAST_USE,
    FIRST_ALLOCATION,
    LONGEST_PADDING,
    NEVER_WRITTEN,
    WINDOW_BITS,
    WORD,
    DeviceMemory,
    Region,
    unwritten,
)
from labkit.results import Finding, Site
from labkit.support import pages
from labkit.support.spans import in_long_runs

Placement = Literal["device", "pinned", "managed", "registered"]
LARGEST_FOLLOWED = 256 * 2**20  # a larger allocation starts as zeros, which costs nothing
_HOST_WINDOWS = range(512, 4096)  # where Linux puts a program's code, heap and stack
_MOST_FREED = 20_000  # allocations of device memory whose names and lines are remembered
_MOST_DOUBTS = 254  # that the values of a byte can tell apart
_NOTHING = np.empty(0, np.uint8)


@dataclass(eq=False)
class Allocation:
    placement: Placement
    region: Region
    size: int
    device: int = 0
    made: tuple[Site, ...] = ()
    freed: tuple[Site, ...] | None = None
    is_variable: bool = False
    is_from_pool: bool = False  # so it is allocated and freed in a stream's order
    pool_peers: set[int] | None = None  # the devices that may use it, in place of peer access
    flags: int = 0  # with which it was pinned or registered
    shares_pages: bool = False  # with other data of the host's, as registered memory may

    @property
    def history(self) -> tuple[Site, ...]:
        return (*(self.freed or ()), *self.made)

    @property
    def reach(self) -> tuple[int, int]:
        """Of host memory: the addresses that can be no other allocation's."""
        start, end = self.region.base, self.region.base + self.size
        if self.placement == "registered":
            return start, end if self.shares_pages else end + -end % mmap.PAGESIZE
        return start - mmap.PAGESIZE, end + mmap.PAGESIZE

    @property
    def own_pages(self) -> range:
        """Of host memory: the addresses of the pages that hold nothing else."""
        start, end, page = self.region.base, self.region.base + self.size, mmap.PAGESIZE
        if self.shares_pages:
            return range(start + -start % page, end - end % page, page)
        return range(start, end + -end % page, page)

    def overlaps(self, address: int, size: int) -> bool:
        return self.region.base < address + size and address < self.region.base + self.size

    def describe(self, address: int) -> str:
        return f"byte {address - self.region.base} of {self.region.name}"


class Memory(DeviceMemory):
    def __init__(self, host: Host, host_pointer_fix: str) -> None:
        below, above = range(FIRST_ALLOCATION, _HOST_WINDOWS.start), _HOST_WINDOWS.stop
        super().__init__(itertools.chain(below, itertools.count(above)))
        self.host, self._host_pointer_fix = host, host_pointer_fix
        self.bytes_in_use = Counter[int]()  # by device
        self._by_window: dict[int, Allocation] = {}
        self._freed: deque[Allocation] = deque()  # those of device memory, the oldest first
        self._is_forgotten = bytearray()  # by window: it had an allocation that was freed long ago
        self._on_host: list[Allocation] = []  # in the order of their addresses
        self._in_use: dict[Allocation, None] = {}  # those on the host that a launch has reached

    @property
    def live(self) -> list[Allocation]:
        every = (*self._by_window.values(), *self._on_host)
        return [each for each in every if each.freed is None and not each.is_variable]

    def allocate(
        self,
        placement: Placement,
        name: str,
        size: int,
        device: int = 0,
        made: tuple[Site, ...] = (),
        at: int = 0,
    ) -> Allocation:
        """Registered memory is `at` the host's own address. Raises MemoryError."""
        if placement == "device":
            return self.allocate_on_device(name, size, device, made)
        self.starts_unwritten = True
        if placement == "registered":
            data = np.zeros(size, np.uint8)  # a copy, which the host's `fetch` and `store` keep
        else:  # between two pages that catch an overrun
            at = self.host.reserve(size + 2 * mmap.PAGESIZE) + mmap.PAGESIZE
            data = self.host.share(at, size)
        region = Region(name, "global", at, data, is_mapped=True)
        allocation = Allocation(placement, region, size, device, made)
        allocation.shares_pages = placement == "registered"
        bisect.insort(self._on_host, allocation, key=lambda each: each.reach)
        if placement != "registered" and WORD <= size <= LARGEST_FOLLOWED:
            region.marker, region.doubts_need_whole_words = markers.mark(data), True
        return allocation

    def allocate_on_device(
        self,
        name: str,
        size: int,
        device: int,
        made: tuple[Site, ...],
        data: np.ndarray | None = None,
    ) -> Allocation:
        """It is unwritten, unless it takes over some `data`. Raises MemoryError."""
        self.starts_unwritten = True
        region = Region(name, "global", self.reserve(), _NOTHING)
        self.renew(allocation := Allocation("device", region, size, device, made), data)
        return allocation

    def renew(self, allocation: Allocation, data: np.ndarray | None = None) -> None:
        """Make device memory as it is when fresh."""
        size, region = allocation.size, allocation.region
        if data is not None:
            region.doubts = None
        elif size > LARGEST_FOLLOWED:
            data, region.doubts = np.zeros(size, np.uint8), None
        else:
            data, region.doubts = unwritten(size)
        region.move_to(data)
        allocation.freed = None
        self._by_window[region.base >> WINDOW_BITS] = allocation
        self.bytes_in_use[allocation.device] += size

    def free(self, allocation: Allocation, where: tuple[Site, ...]) -> None:
        """Its addresses are never used again, so that a stale pointer is always found."""
        # A launch that has paused may hold the old region, so that keeps its bytes.
        allocation.region = Region(
            allocation.region.name, "global", allocation.region.base, _NOTHING
        )
        allocation.freed = where
        if allocation.placement == "device":
            if not allocation.is_variable:
                self.bytes_in_use[allocation.device] -= allocation.size
            self._freed.append(allocation)
            if len(self._freed) > _MOST_FREED:
                self._forget_freed(self._freed.popleft())
        elif allocation.placement == "registered":
            self._on_host.remove(allocation)
        else:
            self.host.reserve(allocation.size, allocation.region.base)

    def _forget_freed(self, allocation: Allocation) -> None:
        """A library allocates for each operator, so only a byte can be kept for ever."""
        window = allocation.region.base >> WINDOW_BITS
        if allocation.freed is not None and window in self._by_window:
            del self._by_window[window]
            self._is_forgotten += bytes(max(window + 1 - len(self._is_forgotten), 0))
            self._is_forgotten[window] = True

    def add_variable(self, region: Region, device: int, is_managed: bool) -> Allocation:
        if not (known := self._by_window.get(region.base >> WINDOW_BITS)):
            placement: Placement = "managed" if is_managed else "device"
            known = Allocation(placement, region, len(region.data), device, is_variable=True)
            self._by_window[region.base >> WINDOW_BITS] = known
            if is_managed:
                shared = self.host.share(self.host.reserve(known.size, region.base), known.size)
                shared[:], region.is_mapped = region.data, True
                region.move_to(shared)
        return known

    def at(self, address: int) -> Allocation | None:
        """The one that this points into or near, even if it was freed."""
        window = address >> WINDOW_BITS
        if found := self._by_window.get(window):
            return found
        if 0 <= window < len(self._is_forgotten) and self._is_forgotten[window]:
            middle = (2 * window + 1) << (WINDOW_BITS - 1)
            region = Region("an allocation of long ago", "global", middle, _NOTHING)
            return Allocation("device", region, 0, freed=())
        after = bisect.bisect(self._on_host, address, key=lambda each: each.reach[0])
        before = self._on_host[after - 1] if after else None
        return before if before and address < before.reach[1] else None

    def holding(self, address: int) -> Allocation | None:
        found = self.at(address)
        return found if found and found.freed is None and found.overlaps(address, 1) else None

    @contextmanager
    def for_launch(self) -> Iterator[list[Allocation]]:
        """Afterwards, the list has the allocations on the host that the launch reached."""
        reached: list[Allocation] = []
        try:
            yield reached
        finally:
            reached += self._in_use
            self._in_use.clear()
        for allocation in reached:
            if allocation.placement == "registered":
                self.host.store(allocation.region)

    def find(self, address: int) -> Region | None:
        if not (allocation := self.at(address)):
            return super().find(address)
        if allocation.freed is not None:
            return None
        if allocation.placement != "device" and allocation not in self._in_use:
            self._in_use[allocation] = None
            if allocation.size < WORD and allocation.placement != "registered":
                _doubt_if_untouched(allocation.region)
        return allocation.region

    def bring(self, region: Region, span: slice) -> None:
        allocation = self.at(region.base) if region.is_mapped else None
        if allocation and allocation.placement == "registered":
            self.host.fetch(region, span)

    def doubt(self, doubt: Callable[[], Finding]) -> int:
        """A long program runs out of keys, so those that no byte has any more are used again."""
        if len(self.doubts) >= _MOST_DOUBTS and doubt not in self.doubts.values():
            held = np.zeros(256, bool)
            for each in self._by_window.values():
                if each.region.doubts is not None:
                    held[each.region.doubts] = True
            if (key := next((key for key in self.doubts if not held[key]), None)) is not None:
                del self.doubts[key]  # so that it comes last, and is not chosen again at once
                self.doubts[key] = doubt
        return super().doubt(doubt)

    def findings_on_reaching_host(
        self, source: Allocation, start: int, doubts: np.ndarray, sites: tuple[Site, ...]
    ) -> Iterator[Finding]:
        """For the bytes from `start` on. A few in a row that were never written are padding."""
        for key in np.unique(doubts[doubts > NEVER_WRITTEN]).tolist():
            finding = self.doubts[key]()
            yield replace(finding, sites=tuple(dict.fromkeys((*finding.sites, *sites))))
        is_unwritten = in_long_runs(doubts == NEVER_WRITTEN, min(LONGEST_PADDING + 1, len(doubts)))
        if is_unwritten.any():
            message = (
                f"{np.count_nonzero(is_unwritten)} bytes that were never written reach the host, "
                f"from {source.describe(start + int(is_unwritten.argmax()))} on"
            )
            fix = (
                "if the host uses them, check that the kernel ran and that its grid covers them all"
            )
            yield Finding("uninitialized", "warning", message, (*sites, *source.made), fix)

    def has_window_to_itself(self, region: Region) -> bool:
        return region.base >> WINDOW_BITS not in _HOST_WINDOWS

    def group(self, addresses: np.ndarray) -> np.ndarray:
        windows = addresses >> WINDOW_BITS
        if not self._on_host:
            return windows
        on_host = (windows >= _HOST_WINDOWS.start) & (windows < _HOST_WINDOWS.stop)
        edges = np.sort([edge for each in self._on_host for edge in each.reach])
        return np.where(on_host, -1 - np.searchsorted(edges, addresses, "right"), windows)

    def absence(self, address: int) -> Finding:
        if allocation := self.at(address):
            why = f"which was {allocation.describe(address)} until that was freed"
            return Finding("lifetime", "error", why, allocation.history, AFTER_LAST_USE)
        # Only a program that allocates for itself handles pointers, and so can pass the wrong one.
        if self.starts_unwritten and address >> WINDOW_BITS in _HOST_WINDOWS:
            why = "which is a host pointer"
            return Finding("out-of-bounds", "error", why, fix=self._host_pointer_fix)
        return super().absence(address)

    def has_given_out(self, address: int) -> bool:
        return address >> WINDOW_BITS not in _HOST_WINDOWS and super().has_given_out(address)


def _doubt_if_untouched(region: Region) -> None:
    """For host memory that has no room for a marker."""
    is_fresh = pages.is_untouched(region.data.ctypes.data)
    region.doubts = np.full(len(region.data), NEVER_WRITTEN, np.uint8) if is_fresh else None
