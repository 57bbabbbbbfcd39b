"""A thread and a unit that use the same shared memory, with no proxy fence between the two."""

import numpy as np

from labkit.emulator.checks.shadow import SharedShadow
from labkit.emulator.state.access import Access
from labkit.emulator.state.clocks import NOTHING, Clock
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Tile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS, Operation
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import KIND, KIND_SHIFT, TIME, Agent
from labkit.emulator.state.tolerances import Tolerance
from labkit.support.loops import inner_loop

_WATCHES_CP_ASYNC = Tolerance.CP_ASYNC_TO_TENSOR_CORES.warns  # in tiles that are reused


def _cp_async_tolerance(reader: Operation) -> Tolerance:
    if reader.unit in (Agent.BULK_READ, Agent.BULK_LOAD):
        return Tolerance.CP_ASYNC_TO_BULK_COPY
    return Tolerance.CP_ASYNC_TO_TENSOR_CORES


@inner_loop
def _find_ordinary_stores(
    indices: np.ndarray, written: np.ndarray, also: int, rows: np.ndarray, stores: np.ndarray
) -> int:
    """The tickets in these pieces that are a thread's own or of the kind `also`, with their rows.

    Returns how many there are. One that comes several times in succession counts once.
    """
    count = previous = 0
    for row in range(len(indices)):
        for cell in range(written.shape[1]):
            ticket = written[indices[row], cell]
            if ticket and ticket != previous and (ticket & KIND == 0 or ticket & KIND == also):
                rows[count], stores[count], previous = row, ticket, ticket
                count += 1
    return count


class ProxyFences(Listener):
    spaces = ("shared",)

    def __init__(self, machine: Machine, shadow: SharedShadow) -> None:
        self._ordering, self._report, self._shadow = machine.ordering, machine.report, shadow
        self._first_slot, self._program = machine.grid.first_slot, machine.program
        self._fence = machine.report.terms.proxy_fence
        # By the first slot of each cluster, the stores that units may see.
        self._fenced: list[Clock] = [NOTHING] * machine.grid.slots
        self._passed: set[Tile] = set()  # since the latest store that could need a fence

    def blocks_started(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._fenced[slot] = NOTHING

    def proxy_fenced(self, threads: Threads) -> None:
        for _, block in threads.split(threads.slots):
            known = self._ordering.release(block.ids).unmarked()
            self._fenced[self._first_slot(block.slot)] |= known

    def before_access(self, access: Access) -> None:
        tile, operation = access.footprint, access.operation
        is_load = access.form.verb == "load"
        if not is_load and (not operation or (operation.unit is Agent.COPY and _WATCHES_CP_ASYNC)):
            self._passed.clear()
        if not (operation and isinstance(tile, Tile)) or tile in self._passed:
            return
        if is_load:
            if self._check_stores(access, operation, tile) and tile.is_reused:
                self._passed.add(tile)
        elif operation.unit is Agent.BULK_LOAD:
            self._check_loads(access, tile)

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        if shortcut.form.verb == "store" and shortcut.region.space == "shared":
            shortcut.conditions.append(lambda index: not self._passed)

    def _check_loads(self, access: Access, tile: Tile) -> None:
        """A refill can overtake a load that is still under way. A barrier waits for those."""
        latest = self._shadow.reads[self._shadow.newest]
        reads = latest.take(tile.offsets // self._shadow.cell)
        readers_met = self._ordering.known.block[tile.slots[0] * access.threads.stride]
        if not len(reads := reads[reads & TIME > readers_met]):
            return
        reads = reads[~self._fenced[self._first_slot(access.threads.slot)].covers(reads)]
        for ticket in reads[np.unique(reads & TIME, return_index=True)[1]].tolist():
            if self._program.may_linger(self._ordering.pc_of(ticket)):
                message = (
                    "a bulk copy overwrites shared memory through the async proxy, and may "
                    "overtake an ordinary load, because no proxy fence follows that load"
                )
                load = self._ordering.site(ticket, "the load")
                fix = f"add {self._fence} after the loads, before the tile is handed back"
                tolerance = Tolerance.REFILL_AFTER_LOADS
                self._report.tolerate(tolerance, "race", message, access.threads, 0, load, fix=fix)
                return

    def _check_stores(self, access: Access, operation: Operation, tile: Tile) -> bool:
        """Returns whether all were fenced."""
        by_piece = self._shadow.written.reshape(-1, tile.size // self._shadow.cell)
        also = Agent.COPY << KIND_SHIFT if _cp_async_tolerance(operation).warns else 0
        rows, stores = np.empty((2, len(tile.indices) * by_piece.shape[1]), np.int64)
        if not (count := _find_ordinary_stores(tile.indices, by_piece, also, rows, stores)):
            return True
        is_fenced = self._fenced[self._first_slot(access.threads.slot)].covers(stores[:count])
        if np.count_nonzero(is_fenced) == count:
            return True
        rows, stores = rows[:count][~is_fenced], stores[:count][~is_fenced]
        worst = (stores & KIND).argmin()  # a store is worse than a cp.async
        reader = Threads(tile.ids[rows[worst] :], access.threads.stride)
        self._announce(reader, operation, stores.item(worst))
        return False

    def _announce(self, reader: Threads, operation: Operation, ticket: int) -> None:
        start = f"the {UNITS[operation.unit].name} reads shared memory through the async proxy"
        if ticket & KIND:
            message = (
                f"{start}, and may not see what a cp.async wrote, because no proxy fence follows "
                "the wait for it"
            )
            copy = self._ordering.site(ticket, "the cp.async")
            fix = f"add {self._fence} after the wait for the cp.async"
            tolerance = _cp_async_tolerance(operation)
            self._report.tolerate(tolerance, "race", message, reader, 0, copy, fix=fix)
        else:
            message = (
                f"{start}, and may not see an ordinary store, because no proxy fence follows "
                "that store"
            )
            store = self._ordering.site(ticket, "the store")
            where = "in each writer or in the issuer after the barrier"
            fix = f"add {self._fence} after the stores, {where}"
            self._report.error("race", message, reader, 0, store, fix=fix)
