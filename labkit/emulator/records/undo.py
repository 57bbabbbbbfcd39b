"""What global memory held before a launch, so that the launch can be run again."""

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.device import DeviceMemory
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.region import Region
from labkit.emulator.state.shortcuts import Shortcut

_PAGE_BYTES = 2**20  # the least that is copied, since a launch may write little of a large array


class Originals(Listener):
    def __init__(self, device: DeviceMemory) -> None:
        self._device, self._heap_before, self._heap_after = device, device.heap.copy(), device.heap
        self.regions: dict[int, Region] = {}  # those that it has written, by base
        self._uncopied: dict[int, set[int]] = {}  # the pages of each
        self._copies: list[tuple[Region, slice, np.ndarray]] = []  # a page, and what it held

    def before_access(self, access: Access) -> None:
        if isinstance(access.footprint, Pieces):
            region = access.footprint.region
            # A trial puts other bytes where a load finds no defined value.
            may_change = access.form.verb != "load" or region.doubts is not None
            if may_change and region.space == "global":
                self._copy_pages(region, access.footprint)

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        if uncopied := self._uncopied.get(shortcut.region.base):
            per_page = _PAGE_BYTES // shortcut.size
            shortcut.conditions.append(lambda index: index // per_page not in uncopied)

    def _copy_pages(self, region: Region, pieces: Pieces) -> None:
        if region.base not in self.regions:
            self.regions[region.base] = region
            self._uncopied[region.base] = set(range(len(region.data) // _PAGE_BYTES + 1))
        if uncopied := self._uncopied[region.base]:
            first, last = (each // _PAGE_BYTES for each in pieces.extent)
            for number in uncopied.intersection(range(first, last + 1)):
                uncopied.remove(number)
                page = slice(number * _PAGE_BYTES, (number + 1) * _PAGE_BYTES)
                self._copies.append((region, page, region.data[page].copy()))

    def undo(self) -> dict[int, np.ndarray]:
        """Put global memory back as it was. Returns what the launch had made of it."""
        results = {base: region.data.copy() for base, region in self.regions.items()}
        for region, page, contents in reversed(self._copies):  # two regions can share memory
            region.data[page] = contents
        self._heap_after, self._device.heap = self._device.heap, self._heap_before.copy()
        return results

    def redo(self, results: dict[int, np.ndarray]) -> None:
        self._device.heap = self._heap_after
        for base, region in self.regions.items():
            region.data[:] = results[base]
