"""An ordinary store to shared memory that a unit reads, with no proxy fence between the two."""

import numpy as np

from labkit.emulator.checks.shadow import SharedShadow
from labkit.emulator.state.access import Access
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Tile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import KIND

_FIX = "add fence.proxy.async after the stores, in each writer or in the issuer after the barrier"


class ProxyFences(Listener):
    def __init__(self, machine: Machine, shadow: SharedShadow) -> None:
        self._ordering, self._report, self._shadow = machine.ordering, machine.report, shadow
        self._first_slot = machine.grid.first_slot
        # By the first slot of each cluster, the stores that units may see.
        self._fenced: list[Clock] = [NOTHING] * machine.grid.slots

    def blocks_started(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._fenced[slot] = NOTHING

    def proxy_fenced(self, threads: Threads) -> None:
        for _, block in threads.split(threads.slots):
            self._fenced[self._first_slot(block.slot)] |= self._ordering.release(block.ids)

    def before_access(self, access: Access) -> None:
        tile, operation = access.footprint, access.operation
        if not (operation and access.form.verb == "load" and isinstance(tile, Tile)):
            return
        if tile.space != "shared":
            return
        by_piece = self._shadow.written.reshape(-1, tile.size // self._shadow.cell)
        written = by_piece.take(tile.indices, axis=0).ravel()
        ordinary = ((written & KIND == 0) & (written != 0)).nonzero()[0]
        if not len(ordinary):
            return
        fenced = self._fenced[self._first_slot(access.threads.slot)].covers(written[ordinary])
        if np.count_nonzero(fenced) < len(fenced):
            cell = ordinary[fenced.argmin()]
            message = (
                f"the {UNITS[operation.unit].name} reads shared memory through the async proxy, "
                "and may not see an ordinary store, because no proxy fence follows that store"
            )
            reader = Threads(tile.ids[cell // by_piece.shape[1] :], access.threads.stride)
            store = self._ordering.site(int(written[cell]), "the store")
            self._report.error("race", message, reader, 0, store, fix=_FIX)
