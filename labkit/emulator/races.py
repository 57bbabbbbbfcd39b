"""Checking each access to shared and global memory against the earlier ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator import race_reports
from labkit.emulator.clocks import (
    KIND,
    KIND_SHIFT,
    NOTHING,
    TIME,
    Agent,
    Clock,
    block_of,
    proofs,
    thread_of,
)
from labkit.emulator.memory import Access, Region
from labkit.emulator.ordering import GPU_WIDE, WEAK
from labkit.emulator.shadow import LARGEST_CELL, GlobalShadow, SharedShadow
from labkit.emulator.threads import Threads
from labkit.hardware.targets import WARP
from labkit.results import Site

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

MAX_REGION_BYTES = 2**28  # a larger array is not checked, since its shadow is up to 25 times as big


@dataclass
class Touch:
    """One instruction's accesses to one region, a cell a row."""

    region: Region
    shadow: GlobalShadow | SharedShadow
    cells: np.ndarray
    ids: np.ndarray  # the threads that must know of the earlier accesses
    tickets: np.ndarray
    strength: int

    def rows(self, which: np.ndarray) -> Touch:
        rows = self.cells[which], self.ids[which], self.tickets[which]
        return Touch(self.region, self.shadow, *rows, self.strength)


class Races:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.ordering = machine, machine.ordering
        self.shared = SharedShadow(
            machine.slots, machine.memory.shared.shape[1], machine.stride // WARP
        )
        self.shadows: dict[int, GlobalShadow] = {}  # by the region's base
        self._proxied: dict[int, Clock] = {}  # by slot: what a proxy fence has made fetchable
        self._warps = np.arange(machine.size) % machine.stride // WARP

    def admit(self, slots: np.ndarray) -> None:
        self.shared.forget(slots)
        for slot in self._proxied.keys() & set(slots.tolist()):
            del self._proxied[slot]

    def proxy_fence(self, threads: Threads) -> None:
        for _, group in threads.split(threads.slots):
            earlier = self._proxied.get(group.block.slot, NOTHING)
            self._proxied[group.block.slot] = earlier | self.ordering.release(group.ids)

    def _touch(self, access: Access, size: int, strength: int, ticket: int | Agent) -> Touch | None:
        """`ticket` is one operation's, or the kind of agent that each thread acts as."""
        region = access.region
        shadow: GlobalShadow | SharedShadow = self.shared
        if region.space != "shared":
            if not (region.space == "global" and region.writable):
                return None
            if len(region.data) > MAX_REGION_BYTES:
                return None
            if region.base not in self.shadows:
                self.shadows[region.base] = GlobalShadow(
                    len(region.data), region.base % LARGEST_CELL
                )
            shadow = self.shadows[region.base]
        cells, ids = shadow.cells(access.offsets, size), access.threads.ids
        if len(cells) > len(ids):
            ids = ids.repeat(len(cells) // len(ids))
        if isinstance(ticket, Agent):
            stamp = ticket << KIND_SHIFT | self.ordering.tick(strength)
            return Touch(region, shadow, cells, ids, self.ordering.agents[ids] | stamp, strength)
        return Touch(region, shadow, cells, ids, np.full(len(cells), ticket), strength)

    def read(self, access: Access, size: int, strength: int = WEAK) -> None:
        if touch := self._touch(access, size, strength, Agent.THREAD):
            self._check_written(touch, "reads")
            touch.shadow.note_reads(touch.cells, touch.tickets, self._warps[touch.ids])

    def fetch(self, access: Access, size: int, ticket: int) -> None:
        """A tensor core or the copy engine reads shared memory, for the one thread in `access`."""
        touch = self._touch(access, size, WEAK, ticket)
        assert touch
        written = self._check_written(touch, "reads")
        stores = written[(written & KIND == 0) & (written != 0)]
        proxied = self._proxied.get(access.threads.block.slot, NOTHING)
        if len(stores) and not (fenced := proxied.covers(proofs(stores))).all():
            race_reports.no_proxy_fence(access.threads, ticket, int(stores[~fenced][0]))
        agent = ticket & KIND | thread_of(ticket) // WARP
        self.shared.note_fetch(access.offsets, ticket, agent)

    def update(self, access: Access, size: int, strength: int) -> None:
        """An atomic."""
        self.machine.blanks.before_writing(access.region)
        if touch := self._touch(access, size, strength, Agent.THREAD):
            self._check_written(touch, "updates")
            self._check_read(touch, "updates")
            self._stamp(touch, None, "updates")
            touch.shadow.note_reads(touch.cells, touch.tickets, self._warps[touch.ids])

    def write(
        self,
        access: Access,
        old: np.ndarray,
        new: np.ndarray,
        strength: int = WEAK,
        ticket: int | Agent = Agent.THREAD,
    ) -> None:
        """`old` and `new` have a row for each of the access's offsets."""
        self.machine.blanks.before_writing(access.region)
        touch = self._touch(access, new[0].nbytes, strength, ticket)
        if not touch:
            return
        shadow, written = touch.shadow, touch.shadow.written[touch.cells]
        old, new = (np.ascontiguousarray(v).ravel().view(f"u{shadow.cell}") for v in (old, new))
        same = (old == new) & ((written != 0) | (shadow is not self.shared))
        if same.any():
            shadow.agreed[touch.cells[same]] |= self.ordering.unknown(
                touch.ids[same], written[same]
            )
            written = written * ~same
            if ticket is Agent.THREAD:  # to store what is there already is no more than to read it
                idle, changes = touch.rows(same), ~same
                shadow.note_reads(idle.cells, idle.tickets, self._warps[idle.ids])
                touch, new, written = touch.rows(changes), new[changes], written[changes]
                same = same[changes]
        if len(touch.cells):
            self._check(touch, written, "writes", "wrote")
            self._check_read(touch, "writes")
            shadow.agreed[touch.cells[~same]] = False
            self._stamp(touch, new, "writes")

    def latest_store(self, base: int, offset: int) -> Site | None:
        shadow = self.shadows.get(base)
        ticket = int(shadow.written[(offset + shadow.skew) // shadow.cell]) if shadow else 0
        return self.ordering.site(ticket, "stores the result") if ticket else None

    def _stamp(self, touch: Touch, values: np.ndarray | None, verb: str) -> None:
        """Threads of this one instruction can collide too."""
        shadow = touch.shadow
        shadow.written[touch.cells] = touch.tickets
        winners = shadow.written[touch.cells]
        if touch.strength == GPU_WIDE or not (lost := winners != touch.tickets).any():
            return
        if values is not None:
            _, last, group = np.unique(touch.cells[::-1], return_index=True, return_inverse=True)
            differs = values != values[::-1][last][group][::-1]
            shadow.agreed[touch.cells[lost & ~differs]] = True
            lost &= differs
        self._check(touch, winners * lost, verb, "writes")

    def _check_written(self, touch: Touch, verb: str) -> np.ndarray:
        written = touch.shadow.written[touch.cells]
        if touch.shadow is not self.shared:
            recent = written
        else:
            recent = written & (TIME | KIND) > self.ordering.known.block[touch.ids]
            if not written.all():
                self._blank(touch, written == 0)
        if recent.any():
            self._check(touch, written * ~touch.shadow.agreed[touch.cells], verb, "wrote")
        return written

    def _check_read(self, touch: Touch, verb: str) -> None:
        if readers := touch.shadow.readers(touch.cells, self.ordering.known.block[touch.ids]):
            reads = np.concatenate(readers)
            found = np.flatnonzero(reads)
            self._check(touch.rows(found % len(touch.cells)), reads[found], verb, "read")

    def _blank(self, touch: Touch, blank: np.ndarray) -> None:
        cell, first = self.shared.cell, int(blank.argmax())
        address = touch.cells[first] * cell % self.machine.memory.shared.shape[1]
        fill = self.machine.blanks.met(int(touch.ids[first]), f"shared address {address:#x}")
        if fill is not None:
            places = (touch.cells[blank][:, None] * cell + np.arange(cell)).ravel()
            touch.region.data[places] = fill

    def _check(self, touch: Touch, earlier: np.ndarray, verb: str, past: str) -> None:
        if not earlier.any():
            return
        rows = np.flatnonzero(self.ordering.unknown(touch.ids, earlier))
        if len(rows) and touch.strength:  # two strong accesses that reach each other do not race
            theirs = np.minimum(self.ordering.strengths(earlier[rows]), touch.strength)
            nearby = block_of(earlier[rows]) == block_of(touch.tickets[rows])
            rows = rows[(theirs == WEAK) | ((theirs != GPU_WIDE) & ~nearby)]
        if len(rows):
            offsets = touch.cells[rows] * touch.shadow.cell - touch.shadow.skew
            if touch.shadow is self.shared:
                offsets %= self.machine.memory.shared.shape[1]
            race = touch.ids[rows], earlier[rows], touch.region.base + offsets
            race_reports.report(self.machine, *race, verb, past)
