"""The address space, and the checks on every access to it.

An address's high bits number a window of 64 GiB, with one region in its middle. So an index that
runs far off either end of an array still names that array, and never lands in another.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from labkit.emulator import map_format
from labkit.emulator.threads import Threads
from labkit.hardware.targets import align_up
from labkit.results.findings import Kind

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

WINDOW_BITS = 36
SHARED, LOCAL, PARAMETERS, CODE, FIRST_STATIC = range(1, 6)
SHARED_START = 0x400  # the first KiB of a block's shared memory is reserved

# What fresh memory holds: a NaN in every float format, and a wild index as an integer.
POISON = 0xFFF7FFF7


def base(window: int) -> int:
    return (2 * window + 1) << (WINDOW_BITS - 1)


def in_parameters(addresses: np.ndarray) -> np.ndarray:
    """Some compilers keep only the low 32 bits of a parameter's address."""
    return np.where(addresses >> 32, addresses, addresses + base(PARAMETERS))


def poisoned(rows: int, row_bytes: int) -> np.ndarray:
    return np.full((rows, row_bytes // 4), POISON, np.uint32).view(np.uint8)


@dataclass
class Region:
    name: str
    space: str
    base: int
    data: np.ndarray  # bytes
    writable: bool = True
    _views: dict[np.dtype, np.ndarray] = field(default_factory=dict)

    def view(self, dtype: np.dtype) -> np.ndarray:
        """The region's aligned elements: the one at byte offset n is at index n // itemsize."""
        if dtype not in self._views:
            aligned = self.data[-self.base % dtype.itemsize :]
            self._views[dtype] = aligned[: len(aligned) - len(aligned) % dtype.itemsize].view(dtype)
        return self._views[dtype]


@dataclass
class Access:
    """The part of one instruction's accesses that falls in one region."""

    threads: Threads
    rows: np.ndarray | slice  # which of the instruction's threads these are
    region: Region
    addresses: np.ndarray  # as a reader counts: shared addresses, or bytes into a buffer
    offsets: np.ndarray  # into `region.data`, which holds every block's or thread's copy

    def indices(self, dtype: np.dtype) -> np.ndarray:
        return self.offsets >> (dtype.itemsize.bit_length() - 1)

    def shifted(self, distance: int) -> Access:
        if not distance:
            return self
        return replace(self, addresses=self.addresses + distance, offsets=self.offsets + distance)


class Memory:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        program, job = machine.program, machine.job
        self.regions = {region.base >> WINDOW_BITS: region for region in program.statics.regions}
        first = FIRST_STATIC + len(self.regions)
        addresses = [base(first + n) + buffer.skew for n, buffer in enumerate(job.buffers)]
        for address, buffer in zip(addresses, job.buffers, strict=True):
            assert buffer.host is not None
            region = Region(buffer.name, "global", address, buffer.host, buffer.writable)
            self.regions[address >> WINDOW_BITS] = region

        parameters = np.zeros(program.parameter_bytes, np.uint8)
        for offset, data in zip(
            program.parameter_offsets.values(), job.link(addresses, map_format.encode), strict=True
        ):
            parameters[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
        self.regions[PARAMETERS] = Region(
            "the kernel's parameters", "param", base(PARAMETERS), parameters, writable=False
        )

        self.shared_end: int = program.dynamic_start + job.shared_mem
        self.shared_start = 0 if program.uses_reserved else SHARED_START
        self.has_shared = self.shared_end > self.shared_start
        self.shared = poisoned(machine.slots, align_up(self.shared_end, 128))
        self.regions[SHARED] = Region("shared memory", "shared", base(SHARED), self.shared.ravel())
        self.local = poisoned(machine.size, 0)
        self.reserve_local(program.routines[program.kernel].frame_bytes)

    def reserve_local(self, size: int) -> None:
        """Make each thread's stack hold at least `size` bytes."""
        if size > self.local.shape[1] or LOCAL not in self.regions:
            old = self.local
            self.local = poisoned(self.machine.size, max(align_up(size, 64), 2 * old.shape[1]))
            self.local[:, : old.shape[1]] = old
            self.regions[LOCAL] = Region("local memory", "local", base(LOCAL), self.local.ravel())

    def refresh_shared(self, slots: np.ndarray) -> None:
        self.shared.view(np.uint32)[slots] = POISON

    def locate(
        self, threads: Threads, space: str, addresses: np.ndarray, size: int, verb: str
    ) -> list[Access]:
        """Check that each thread may `verb` (load, store, ...) `size` bytes at its address."""
        if space == "shared":
            addresses = (addresses & 0xFFFF_FFFF) + base(SHARED)
        elif space == "param":
            addresses = in_parameters(addresses)
        low, high = int(addresses.min()), int(addresses.max())
        request = _Request(self, space, size, verb)
        if low >> WINDOW_BITS == high >> WINDOW_BITS:
            return [request.check(threads, slice(None), addresses, low, high)]
        accesses = []
        windows = addresses >> WINDOW_BITS
        for window in np.unique(windows):
            rows = windows == window
            part = addresses[rows]
            low, high = int(part.min()), int(part.max())
            accesses.append(request.check(threads.where(rows), rows, part, low, high))
        return accesses

    def locate_many(self, thread: Threads, addresses: np.ndarray, size: int, verb: str) -> Access:
        """One thread's accesses at many generic addresses, which must lie in one region."""
        everyone = Threads(self.machine, thread.ids.repeat(len(addresses)))
        everyone.index = everyone.ids
        accesses = self.locate(everyone, "", addresses, size, verb)
        if len(accesses) > 1:
            self.machine.report.fail("out-of-bounds", f"a {verb} spans several arrays", thread)
        return replace(accesses[0], threads=thread)

    def read(self, thread: Threads, address: int, size: int) -> bytes:
        """For the runtime's own functions: one thread's aligned value at a generic address."""
        (access,) = self.locate(thread, "", np.array([address]), size, "load")
        return access.region.data[access.offsets[0] :][:size].tobytes()

    def read_string(self, thread: Threads, address: int) -> bytes:
        (access,) = self.locate(thread, "", np.array([address]), 1, "load")
        return access.region.data[access.offsets[0] :][: 2**16].tobytes().partition(b"\0")[0]

    def describe(self, address: int) -> str:
        region = self.regions.get(address >> WINDOW_BITS)
        if region is None:
            return f"address {address % 2**64:#x}"
        if region.space == "shared":
            return f"shared address {address - region.base:#x}"
        return f"byte {address - region.base} of {region.name}"


@dataclass
class _Request:
    memory: Memory
    space: str  # "" for a generic address
    size: int
    verb: str

    def check(
        self, threads: Threads, rows: np.ndarray | slice, generic: np.ndarray, low: int, high: int
    ) -> Access:
        def refuse(culprits: np.ndarray | None, why: str, kind: Kind = "out-of-bounds") -> NoReturn:
            row = 0 if culprits is None else int(culprits.argmax())
            message = f"{self.verb} of {self.size} bytes at {memory.describe(int(generic[row]))}"
            memory.machine.report.fail(kind, f"{message}, {why}", threads, row)

        memory = self.memory
        region = memory.regions.get(low >> WINDOW_BITS)
        if region is None:
            is_null = abs(int(generic[0])) < 2**32
            refuse(None, "through a null pointer" if is_null else "which is in no allocation")
        # A function's parameters live in its frame, in local memory.
        if self.space not in ("", region.space) and (self.space, region.space) != (
            "param",
            "local",
        ):
            refuse(None, f"which is not in {self.space} memory")

        addresses = offsets = generic - region.base
        if region.space == "local":
            calls = memory.machine.calls
            end = calls.frame[threads.index] + calls.frame_bytes
            if (outside := (addresses < 0) | (addresses + self.size > end)).any():
                refuse(outside, f"where the thread has {end[outside.argmax()]} bytes")
            offsets = addresses + threads.ids * memory.local.shape[1]
        else:
            is_shared = region.space == "shared"
            first, last = (
                (memory.shared_start, memory.shared_end) if is_shared else (0, len(region.data))
            )
            if low - region.base < first or high - region.base + self.size > last:
                outside = (addresses < first) | (addresses + self.size > last)
                refuse(outside, shared_extent(memory) if is_shared else f"which has {last} bytes")
            if is_shared:
                offsets = addresses + threads.slots * memory.shared.shape[1]

        if np.bitwise_or.reduce(generic) & (self.size - 1):
            why = f"which is not aligned to {self.size} bytes"
            refuse(generic % self.size != 0, why, "misaligned")
        if self.verb != "load" and not region.writable:
            refuse(None, "which is read-only")
        return Access(threads, rows, region, addresses, offsets)


def shared_extent(memory: Memory) -> str:
    return (
        f"outside the block's {memory.shared_end - SHARED_START} bytes at "
        f"{SHARED_START:#x} to {memory.shared_end:#x} (shared_mem={memory.machine.job.shared_mem})"
    )
