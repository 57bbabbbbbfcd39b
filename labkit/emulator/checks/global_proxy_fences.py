"""A bulk copy that touches global memory after an ordinary store, with no proxy fence between."""

import numpy as np

from labkit.emulator.checks.races import Races
from labkit.emulator.state.access import Access
from labkit.emulator.state.clocks import NOTHING
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Tile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import KIND
from labkit.emulator.state.tolerances import Tolerance

_FIX = (
    "add fence.proxy.async.global after the stores, in each writer or in the issuer after the "
    "barrier or flag. The fence's .shared::cta form does not cover global memory"
)


class GlobalProxyFences(Listener):
    """It must listen before the race check, which puts a copy's writes in place of the stores."""

    spaces = ("global",)

    def __init__(self, machine: Machine, races: Races) -> None:
        self._ordering, self._report, self._races = machine.ordering, machine.report, races
        self._places = machine.memory.places
        self._fenced = NOTHING  # the stores of all blocks that the TMA may see

    def global_proxy_fenced(self, threads: Threads) -> None:
        self._fenced |= self._ordering.release(threads.ids).unmarked()

    def before_access(self, access: Access) -> None:
        tile = access.footprint
        if not (access.operation and isinstance(tile, Tile)):
            return
        written = self._races.latest_writes(tile)
        if not len(stores := written[(written & KIND == 0) & (written != 0)]):
            return
        stores = stores[~self._fenced.covers(stores)]
        # A store that nothing orders before the copy is for the race check to report.
        if len(stores := stores[self._ordering.follows(access.threads.ids, stores)]):
            self._warn(access, tile, stores)

    def _warn(self, access: Access, tile: Tile, stores: np.ndarray) -> None:
        array = self._places.name(tile.region)
        if access.form.verb == "store":
            danger = f"writes {array} through the async proxy, and may overtake"
        else:
            danger = f"reads {array} through the async proxy, and may not see"
        message = f"a bulk copy {danger} an ordinary store, because no proxy fence follows it"
        store = self._ordering.site(stores.item(0), "the store")
        tolerance = Tolerance.GLOBAL_STORE_TO_BULK_COPY
        self._report.tolerate(tolerance, "race", message, access.threads, 0, store, fix=_FIX)
