"""What a launch's addresses lead to, and the faults of those that lead nowhere."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from labkit.emulator.state.calls import CallStack
from labkit.emulator.state.device import (
    AFTER_LAST_USE,
    GRID_BARRIER,
    LOCAL,
    PARAMETERS,
    SHARED,
    WINDOW_BITS,
    DeviceMemory,
    Statics,
    base,
)
from labkit.emulator.state.events import Listeners
from labkit.emulator.state.footprints import Scattered, Tile
from labkit.emulator.state.grid import Cursor, Grid
from labkit.emulator.state.places import Places
from labkit.emulator.state.program import SHARED_START, Program
from labkit.emulator.state.ranks import Ranks
from labkit.emulator.state.region import POISON, Region
from labkit.emulator.state.report import Report
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.snapshot import Snapshot
from labkit.emulator.state.threads import Threads, rows_by_value
from labkit.hardware import map_bits
from labkit.hardware.targets import align_up
from labkit.job import Job, Part
from labkit.ptx.syntax import Function
from labkit.results.findings import Finding, Kind
from labkit.support.loops import SPREADER, inner_loop

_EVERY_ROW = slice(None)
_PAGED_SPACES = ("global", "const")


def from_short(addresses: np.ndarray, window: int) -> np.ndarray:
    """Some compilers keep only the low 32 bits of a local variable's or a parameter's address."""
    is_short = np.abs(addresses) < 2**33  # an offset can carry out of those bits
    return np.where(is_short, addresses.astype(np.int32) + np.int64(base(window)), addresses)


def poisoned(rows: int, row_bytes: int) -> np.ndarray:
    return np.full((rows, row_bytes // 4), POISON, np.uint32).view(np.uint8)


def parameter_bytes(program: Program, job: Job, bases: Sequence[int]) -> np.ndarray:
    """`bases` are the addresses of the job's buffers."""
    parameters, linked = bytearray(program.parameter_bytes), job.link(bases, map_bits.encode)
    for offset, data in zip(program.parameter_offsets.values(), linked, strict=True):
        parameters[offset : offset + len(data)] = data
    return np.frombuffer(parameters, np.uint8)


def _copies(space: str, window: int, rows: np.ndarray) -> Region:
    return Region(f"{space} memory", space, base(window), rows.ravel(), pitch=rows.shape[1])


@inner_loop
def _survey(
    given: np.ndarray,
    ids: np.ndarray,
    keep: int,
    start: int,
    owners: np.ndarray,
    pitch: int,
    shift: int,
    out: np.ndarray,
) -> tuple[int, int, int, int, bool]:
    """Fill `out` with the addresses, offsets and indices of `Pieces`, in one pass.

    Returns the lowest and the highest address, the bits of all the given ones together, a hash of
    which thread is how far from the first, and whether the pieces are consecutive.
    """
    first = low = high = (given[0] & keep) - start
    first_index = first + owners[0] * pitch >> shift
    bits = pattern = strays = first & 0
    for n in range(len(given)):
        address = (given[n] & keep) - start
        offset = address + owners[n] * pitch
        out[0, n], out[1, n], out[2, n] = address, offset, offset >> shift
        low, high, bits = min(low, address), max(high, address), bits | given[n]
        mixed = ((address - first << 13) + ids[n] + 1) * SPREADER
        pattern += mixed ^ mixed >> 29
        strays |= (offset >> shift) - first_index - n
    return low, high, bits, pattern, strays == 0


class _Refused(Exception):
    def __init__(self, finding: Finding, culprits: np.ndarray) -> None:
        self.finding, self.culprits = finding, culprits  # a mask of the addresses


class AddressSpace:
    def __init__(
        self,
        device: DeviceMemory,
        statics: Statics,
        program: Program,
        job: Job,
        grid: Grid,
        cursor: Cursor,
        calls: CallStack,
        report: Report,
        listeners: Listeners,
    ) -> None:
        self._listeners, self._program, self._cursor = listeners, program, cursor
        self.places = Places(program, job, report.names, device)
        self._device, self._grid, self._calls, self._report = device, grid, calls, report
        arguments = [device.map(buffer, job.name) for buffer in job.buffers]
        own = (*statics.regions.values(), *arguments)
        self.regions = {region.base >> WINDOW_BITS: region for region in own}
        self.snapshot = Snapshot(device, program.changes_heap, grid.blocks * grid.block_threads)
        self.snapshot.arguments = dict(zip(map(id, job.buffers), arguments, strict=True))
        self.arrays = self.snapshot.arrays = {region.base: region for region in arguments}

        parameters = parameter_bytes(program, job, [region.base for region in arguments])
        self.parameters = self.regions[PARAMETERS] = Region(
            "the kernel's parameters", "param", base(PARAMETERS), parameters, writable=False
        )

        if job.cooperative:
            self.regions[GRID_BARRIER] = Region(
                "the grid's barrier", "global", base(GRID_BARRIER), np.zeros(8, np.uint8)
            )

        self.ranks = Ranks(grid, report)
        self._has_ranks = grid.cluster_size > 1 or program.maps_addresses
        self._dynamic_bytes = job.shared_mem
        self.shared_arrays = program.shared_arrays(job.shared_mem)
        self.shared_start = 0 if program.uses_reserved else SHARED_START
        self.shared_end: int = program.dynamic_start + job.shared_mem
        self.has_shared = self.shared_end > self.shared_start
        self.shared = poisoned(grid.slots, align_up(self.shared_end, 128))  # [slot, address]
        self.regions[SHARED] = _copies("shared", SHARED, self.shared)
        self.operand_tiles: dict[Hashable, Tile] = {}  # that the tensor cores have read from it
        self.local = poisoned(grid.size, 0)  # [thread, address]
        self.reserve_local(program.routines[program.kernel].frame_bytes)

    def reserve_local(self, size: int) -> None:
        """Make each thread's stack hold at least `size` bytes."""
        if size > self.local.shape[1] or LOCAL not in self.regions:
            old = self.local
            self.local = poisoned(self._grid.size, max(align_up(size, 64), 2 * old.shape[1]))
            self.local[:, : old.shape[1]] = old
            self.regions[LOCAL] = _copies("local", LOCAL, self.local)

    def refresh_shared(self, slots: np.ndarray) -> None:
        if self.has_shared:
            self.shared.view(np.uint32)[slots] = POISON

    def function_at(self, address: int) -> Function | None:
        return self._device.function_at(address)

    def region_at(self, address: int) -> Region | None:
        window = address >> WINDOW_BITS
        if window in self.regions or not (kept := self._device.find(address)):
            return self.regions.get(window)
        self.arrays[kept.base] = kept
        if self._device.has_window_to_itself(kept):
            self.regions[window] = kept
        return kept

    def bytes_at(self, thread: Threads, address: int, size: int, most: int) -> bytes:
        """Up to `most` of them, as far as their region goes. The first `size` must be there."""
        piece = self.locate_all(thread, "", np.array([address]), size, "load")
        region, start = piece.region, piece.offsets.item(0)
        span = slice(start, min(start + most, len(region.data)))
        if region.space in _PAGED_SPACES:
            self.snapshot.pages_of(region).touch(span)
        return region.data[span].tobytes()

    def describe(self, address: int, size: int = 1) -> str:
        """As an element of its array. Only for a finding, since it may ask the compiler."""
        if not (region := self.region_at(address)):
            return self.describe_byte(address)
        return self.places.element(region, address - region.base, size)

    def describe_byte(self, address: int) -> str:
        if not (region := self.region_at(address)):
            return f"address {address % 2**64:#x}"
        return self.places.byte(region, address - region.base)

    def describe_shared(self) -> str:
        return (
            f"the block's {self.shared_end - SHARED_START} bytes at {SHARED_START:#x} to "
            f"{self.shared_end:#x} (shared_mem={self._dynamic_bytes})"
        )

    def locate(
        self, threads: Threads, space: str, addresses: np.ndarray, size: int, verb: str
    ) -> list[tuple[Threads, Scattered]]:
        """Where each thread may `verb` `size` bytes at its address: a part for each region.

        With no `space`, the addresses are generic. "cluster" is any of its blocks' shared memory.
        If the launch goes on past a bad address, that thread is in no part.
        """
        slots, space, addresses = self._without_ranks(threads, space, addresses)
        pending: list[slice | np.ndarray] = [_EVERY_ROW]
        parts = []
        for rows in pending:
            some = threads if rows is _EVERY_ROW else threads[rows]
            try:
                part = self._place(some.ids, slots[rows], space, addresses[rows], size, verb)
            except _Refused as refused:
                self._report.add_fault(refused.finding)
                if len(others := np.arange(threads.count)[rows][~refused.culprits]):
                    pending.append(others)
                continue
            if part:
                part.rows = rows
                parts.append((some, part))
            else:
                pending += rows_by_value(self._device.group(addresses))
        return parts

    def locate_all(
        self, threads: Threads, space: str, addresses: np.ndarray, size: int, verb: str
    ) -> Scattered:
        """For an instruction that needs all of them, in one region."""
        slots, space, addresses = self._without_ranks(threads, space, addresses)
        return self._place_all(threads, threads.ids, slots, space, addresses, size, verb)

    def locate_tile(
        self, issuer: Threads, addresses: np.ndarray, size: int, verb: str, slot: int | None = None
    ) -> Tile:
        """One thread's pieces at many generic addresses, which must lie in one region.

        Shared addresses come with no rank. They are in the issuer's block, or in that of `slot`.
        """
        ids = issuer.ids[:1].repeat(len(addresses))
        slots = np.full(len(addresses), issuer.slot if slot is None else slot)
        found = self._place_all(issuer, ids, slots, "", addresses, size, verb)
        return Tile(found.region, size, ids, found.places, found.indices, found.extent)

    def limit(self, shortcut: Shortcut) -> None:
        """To the addresses that are certain to be allowed, however long its loop runs."""
        region = shortcut.region
        is_settled = self.regions.get(region.base >> WINDOW_BITS) is region
        if region.space == "local" or region.is_heap or not is_settled:
            shortcut.refuse()
        elif region.space == "shared":
            shortcut.keep_within(range(self.shared_start, self.shared_end))
        elif region.space in _PAGED_SPACES:
            pages = self.snapshot.pages_of(region)
            shortcut.conditions.append(pages.preparer(shortcut.size, shortcut.form.verb))

    def widened(self, space: str, addresses: np.ndarray) -> np.ndarray:
        """Generic addresses, from param, local or const ones that may have only 32 bits."""
        if space == "const":
            return self._program.statics.constants_from_short(addresses)
        return from_short(addresses, LOCAL if space == "local" else PARAMETERS)

    def _without_ranks(
        self, threads: Threads, space: str, addresses: np.ndarray
    ) -> tuple[np.ndarray, str, np.ndarray]:
        slots = threads.slots
        if space in ("param", "local", "const"):
            addresses = self.widened(space, addresses)
        elif self._has_ranks and space in ("", "shared", "cluster"):
            slots, addresses = self.ranks.split(threads, space, addresses)
        return slots, "shared" if space == "cluster" else space, addresses

    def _place_all(
        self,
        threads: Threads,
        ids: np.ndarray,
        slots: np.ndarray,
        space: str,
        addresses: np.ndarray,
        size: int,
        verb: str,
    ) -> Scattered:
        try:
            if found := self._place(ids, slots, space, addresses, size, verb):
                return found
            for rows in rows_by_value(self._device.group(addresses)):  # one part may be the cause
                self._place(ids[rows], slots[rows], space, addresses[rows], size, verb)
        except _Refused as refused:
            self._report.stop(refused.finding)
        self._report.fail("out-of-bounds", f"a {verb} spans several arrays", threads)

    def _place(
        self,
        ids: np.ndarray,
        slots: np.ndarray,
        space: str,
        given: np.ndarray,
        size: int,
        verb: str,
    ) -> Scattered | None:
        """None if the addresses lead to several regions."""
        if space == "shared":
            region, keep, start = self.regions[SHARED], 0xFFFF_FFFF, 0
        elif found := self.regions.get(given.item(0) >> WINDOW_BITS) or self.region_at(
            given.item(0)
        ):
            region, keep, start = found, -1, found.base
        else:
            self._refuse_nowhere(ids, given, size, verb)
        owners, pitch = ids if region.space == "local" else slots, region.pitch
        places = np.empty((3, len(ids)), np.int64)
        low, high, bits, pattern, is_consecutive = _survey(
            given, ids, keep, start, owners, pitch, size.bit_length() - 1, places
        )
        extent = low, high + size
        pieces = Scattered(
            region, size, ids, places, places[2], extent, _EVERY_ROW, pattern, is_consecutive
        )
        first, end = (self.shared_start, self.shared_end) if pitch else (0, len(region.data))
        if region.space == "local":  # each thread has its own, so this end is only a safe one
            first, end = 0, self._calls.top.take(ids).min()
        if (
            low < first
            or high + size > end
            or bits & (size - 1)
            or (space and space != region.space)
            or region.is_heap
            or not (region.writable or verb == "load")
        ):
            groups = self._device.group(places[0] + region.base)
            if np.count_nonzero(groups != groups[0]):
                return None
            self._check(pieces, space, verb)
        if region.space in _PAGED_SPACES:
            self.snapshot.pages_of(region).note(pieces, verb)
        return pieces

    def _check(self, pieces: Scattered, space: str, verb: str) -> None:
        region, addresses, size = pieces.region, pieces.addresses, pieces.size
        generic = addresses + region.base
        request = pieces.ids, generic, size, verb
        # A function's parameters live in its frame, in local memory.
        if space and space != region.space and (space, region.space) != ("param", "local"):
            self._refuse(*request, _because(f"which is not in {space} memory"))
        first, end = 0, np.full(len(addresses), len(region.data))
        if region.space == "shared":
            first, end[:] = self.shared_start, self.shared_end
        elif region.space == "local":
            end = self._calls.top[pieces.ids]
        elif region.is_heap:
            self._check_heap(pieces, verb)
        if np.count_nonzero(outside := (addresses < first) | (addresses + size > end)):
            row = int(outside.argmax())
            place = self._outside(region, int(addresses[row]), size, verb, int(end[row]))
            self._refuse_at(place, pieces.ids, size, verb, _because(""), outside)
        if np.count_nonzero(skewed := generic & (size - 1) != 0):
            why = f"which is not aligned to {size} bytes"
            self._refuse(*request, _because(why, "misaligned"), skewed)
        if verb != "load" and not region.writable:
            self._refuse(*request, _because("which is read-only"))

    def _check_heap(self, pieces: Scattered, verb: str) -> None:
        start, offsets, size = pieces.region.base, pieces.addresses, pieces.size
        if not (arena := self._device.arena_at(start)):
            self._refuse_nowhere(pieces.ids, offsets + start, size, verb)
        if not np.count_nonzero(missed := arena.misses(offsets, size)):
            return
        offset = int(offsets[missed.argmax()])
        near = arena.allocations[arena.number_near(offset)]
        why = Finding("out-of-bounds", "error", "", (near.made,))
        place = self.places.byte(pieces.region, offset)
        if near.freed:
            why = Finding("lifetime", "error", "", (near.freed, near.made), AFTER_LAST_USE)
            place += ", which was freed"
        self._refuse_at(place, pieces.ids, size, verb, why, missed)

    def _outside(self, region: Region, offset: int, size: int, verb: str, end: int) -> str:
        """Where an access is that has left its memory, and how large that memory is."""
        if region.space == "local" and not self.places.has_type(region):
            return f"byte {offset} of local memory, where the thread has {end} bytes"
        if region.space != "shared":
            return self.places.past_the_end(region, offset, size)
        if (array := self._shared_origin(verb)) and self.places.has_type(region, array):
            signed = offset - 2**32 if offset >= 2**31 else offset
            return self.places.past_the_end(region, signed, size, array)
        return f"{self.places.byte(region, offset)}, outside {self.describe_shared()}"

    def _shared_origin(self, verb: str) -> Part | None:
        """The shared array that the current instruction's address was computed from."""
        program = self._program
        roots = frozenset((each, 0) for each in program.shared_offsets)
        if not (root := program.origin_of(self._cursor.pc, verb, roots)):
            return None
        span = program.shared_span(root[0], self._dynamic_bytes)
        name = next(name for name, each in self.shared_arrays.items() if each == span)
        return Part(name, span, writable=True)

    def _refuse_nowhere(
        self, ids: np.ndarray, generic: np.ndarray, size: int, verb: str
    ) -> NoReturn:
        absence, groups = self._device.absence(generic.item(0)), self._device.group(generic)
        self._refuse(ids, generic, size, verb, absence, groups == groups[0])

    def _refuse(
        self,
        ids: np.ndarray,
        generic: np.ndarray,
        size: int,
        verb: str,
        why: Finding,
        culprits: np.ndarray | None = None,
    ) -> NoReturn:
        culprits = np.ones(len(ids), bool) if culprits is None else culprits
        place = self.describe(int(generic[culprits.argmax()]), size)
        self._refuse_at(f"{place}, {why.message}", ids, size, verb, why, culprits)

    def _refuse_at(
        self, place: str, ids: np.ndarray, size: int, verb: str, why: Finding, culprits: np.ndarray
    ) -> NoReturn:
        row = int(culprits.argmax())
        self._listeners.address_refused(Threads(ids[row : row + 1], self._grid.stride), verb)
        message = f"{verb} of {size} bytes at {place}"
        sites, count = (self._report.site(ids[row]), *why.sites), len(np.unique(ids[culprits]))
        raise _Refused(replace(why, message=message, sites=sites, count=count), culprits)


def _because(message: str, kind: Kind = "out-of-bounds") -> Finding:
    return Finding(kind, "error", message)
