"""Memory in which a launch is run again: a private copy of what it found, at the same addresses."""

import numpy as np

from labkit.emulator.state.device import DeviceMemory, Statics
from labkit.emulator.state.region import Region, still_marked
from labkit.emulator.state.snapshot import Snapshot, blank_copy
from labkit.job import Binary, Buffer
from labkit.ptx.syntax import Function
from labkit.results import Finding


class Sandbox(DeviceMemory):
    """A page is copied in when it is first touched. If `is_eager`, its whole region is."""

    def __init__(self, snapshot: Snapshot, is_eager: bool = False) -> None:
        super().__init__()
        self._snapshot, self._real, self._is_eager = snapshot, snapshot.device, is_eager
        self.heap, self.launches = snapshot.heap.copy(), snapshot.launches
        self.doubts, self.built_maps = dict(snapshot.doubts), dict(snapshot.built_maps)
        self.starts_unwritten = self._real.starts_unwritten
        self._copies: dict[int, Region] = {}  # by base
        self._sources: dict[Region, Region] = {}  # for each copy, the region that it stands for

    def copy_of(self, region: Region) -> Region:
        if region.base not in self._copies:
            source, threads = self._snapshot.arrays.get(region.base, region), self._snapshot.threads
            copy = blank_copy(self._snapshot.pages_of(source).original, threads)
            if copy.marker is not None:  # no host can write here, so doubts can take its place
                copy.marker = None
                copy.ensure_doubts()
            self._copies[region.base], self._sources[copy] = copy, source
            if self._is_eager:
                self._fill_in(copy, slice(0, len(copy.data)))
        return self._copies[region.base]

    def bring(self, region: Region, span: slice) -> None:
        if region in self._sources and not self._is_eager:
            self._fill_in(region, span)

    def _fill_in(self, copy: Region, span: slice) -> None:
        pages = self._snapshot.pages_of(self._sources[copy])
        pages.keep(span)
        original = pages.original
        data = copy.data[span] = original.data[span]
        doubts = None if original.doubts is None else original.doubts[span]
        if original.marker is not None:
            doubts = still_marked(data, copy.base + span.start, original.marker)
        if doubts is not None and copy.doubts is not None:
            copy.doubts[span] = doubts

    def map(self, buffer: Buffer, kernel: str) -> Region:
        return self.copy_of(self._snapshot.arguments[id(buffer)])

    def load(self, binary: Binary) -> Statics:
        real = self._real.load(binary)
        return Statics(real.addresses, {name: self.copy_of(r) for name, r in real.regions.items()})

    def find(self, address: int) -> Region | None:
        """An array that the launch reached is found even if it has been freed since."""
        if arena := self.arena_at(address):
            return self.copy_of(arena.region)
        arrays = list(self._snapshot.arrays.values())
        groups = self.group(np.array([address, *(each.base for each in arrays)]))
        reached = np.flatnonzero(groups[1:] == groups[0])
        region = arrays[reached[0]] if len(reached) else self._real.find(address)
        return region and self.copy_of(region)

    def has_window_to_itself(self, region: Region) -> bool:
        return self._real.has_window_to_itself(region)

    def group(self, addresses: np.ndarray) -> np.ndarray:
        return self._real.group(addresses)

    def absence(self, address: int) -> Finding:
        return self._real.absence(address)

    def function_at(self, address: int) -> Function | None:
        return self._real.function_at(address)
