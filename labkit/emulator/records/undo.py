"""What global memory held before a launch, so that the launch can be run again."""

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.device import Region
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces


class Originals(Listener):
    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}  # those that it has written, by base
        self._contents: dict[int, np.ndarray] = {}

    def before_access(self, access: Access) -> None:
        if isinstance(access.footprint, Pieces):
            region = access.footprint.region
            # A trial puts other bytes where a load finds no defined value.
            may_change = access.form.verb != "load" or region.doubts is not None
            if may_change and region.space == "global" and region.base not in self.regions:
                self.regions[region.base] = region
                self._contents[region.base] = region.data.copy()

    def undo(self) -> dict[int, np.ndarray]:
        """Put global memory back as it was. Returns what the launch had made of it."""
        results = {base: region.data.copy() for base, region in self.regions.items()}
        for base, region in reversed(self.regions.items()):  # two can share memory
            region.data[:] = self._contents[base]
        return results

    def redo(self, results: dict[int, np.ndarray]) -> None:
        for base, region in self.regions.items():
            region.data[:] = results[base]
