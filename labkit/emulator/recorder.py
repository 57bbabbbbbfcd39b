"""What a run keeps: counters always, and the trace on request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit.emulator.memory import Access
from labkit.emulator.threads import Threads
from labkit.hardware import banks
from labkit.ptx.syntax import Location
from labkit.results import Counters, LineCounters, Trace
from labkit.results.trace import COLUMNS, BarrierEvent, RegisterWrite, Snapshot

if TYPE_CHECKING:
    from labkit.emulator.isa.mbarrier import MBarrier
    from labkit.emulator.machine import Block, Machine

MAX_TRACE_BYTES = 2**30
_ROW_BYTES = sum(np.dtype(dtype).itemsize for dtype in COLUMNS.values())
_ABSENT = {"buffer": "", "address": -1, "lane": -1, "column": -1}
_PATTERNS_KEPT = 1024


class Recorder:
    def __init__(self, machine: Machine, traced_blocks: Container[int] | None) -> None:
        self.machine = machine
        self.tracing = traced_blocks is not None
        self._traced_blocks = traced_blocks or ()
        self._counters: dict[Location, LineCounters] = defaultdict(LineCounters)
        self._costs: dict[tuple[Any, ...], tuple[int, int]] = {}
        self._chunks: list[dict[str, np.ndarray]] = []
        self._writes: list[RegisterWrite] = []
        self._snapshots: dict[int, Snapshot] = {}
        self._barrier_events: list[BarrierEvent] = []
        self._waits_at = np.full(machine.size * self.tracing, -1)  # an mbarrier, for each thread
        self._bytes = 0
        self._traced_slots = 0, np.zeros(0, bool)  # as of that many blocks admitted

    def count(self, access: Access, size: int) -> None:
        if access.region.space not in ("shared", "global"):
            return
        requests, cost = self._cost(access, size)
        counters = self._counters[self.machine.location()]
        if access.region.space == "shared":
            counters.shared_requests += requests
            counters.bank_conflicts += cost
        else:
            counters.global_requests += requests
            counters.sectors += cost

    def _cost(self, access: Access, size: int) -> tuple[int, int]:
        """Loops repeat a few patterns at shifted addresses, so each is worked out once."""
        threads, is_shared = access.threads, access.region.space == "shared"
        period = max(size, banks.BANK_BYTES) if is_shared else banks.SECTOR_BYTES
        skew = access.region.base % period
        lowest = int(access.addresses.min()) + skew
        pattern = access.addresses + (skew - lowest // period * period)
        who = threads.ids.tobytes() if threads.index is threads.ids else threads.first
        pairs_up = self.machine.program.instructions[self.machine.pc].name.startswith("ld.")
        key = (is_shared, size, pairs_up, hash(who), hash(pattern.tobytes()))
        if key not in self._costs:
            if len(self._costs) == _PATTERNS_KEPT:
                self._costs.clear()
            requests = 1 + int(np.count_nonzero(np.diff(threads.warps)))
            if is_shared:
                self._costs[key] = (
                    requests,
                    banks.bank_conflicts(threads.ids, pattern, size, pairs_up),
                )
            else:
                self._costs[key] = requests, banks.sectors(threads.ids, pattern)
        return self._costs[key]

    def _traced(self, threads: Threads) -> np.ndarray:
        if self._traced_slots[0] != self.machine.admitted:
            numbers = self.machine.block_numbers.tolist()
            kept = np.array([number in self._traced_blocks for number in numbers])
            self._traced_slots = self.machine.admitted, kept
        return self._traced_slots[1][threads.slots]

    def memory(
        self, access: Access, verb: str, registers: Sequence[str], values: np.ndarray
    ) -> None:
        """An access in which each thread moves `values[thread, element]`."""
        if self.tracing and access.region.space in ("shared", "global"):
            element = np.arange(values.shape[1])
            self.rows(
                access.threads,
                values,
                space=access.region.space,
                access=verb,
                register=np.array(registers, object),
                element=element,
                buffer=access.region.name if access.region.space == "global" else "",
                address=access.addresses[:, None] + element * values.itemsize,
            )

    def bulk(self, access: Access, verb: str, values: np.ndarray) -> None:
        """One thread's copy, with a row of `values` for each of the access's addresses."""
        if self.tracing:
            addresses = access.addresses[:, None] + np.arange(values.shape[1]) * values.itemsize
            self.rows(
                access.threads,
                values.reshape(1, -1),
                space=access.region.space,
                access=verb,
                register="",
                element=np.arange(values.size),
                buffer=access.region.name if access.region.space == "global" else "",
                address=addresses.ravel(),
            )

    def rows(self, threads: Threads, values: np.ndarray, **columns: Any) -> None:
        """One row for each of `values`, indexed [thread, ...]. The columns broadcast against it."""
        keep = self._traced(threads)
        if not keep.any():
            return
        self._spend(int(keep.sum()) * values[0].size * _ROW_BYTES, threads)
        file, line = self.machine.location()
        per_thread = (slice(None), *[None] * (values.ndim - 1))
        columns = _ABSENT | {
            "step": len(self._chunks),
            "block": self.machine.block_numbers[threads.slots][per_thread],
            "thread": threads.in_block[per_thread],
            "file": file,
            "line": line,
            "instruction": self.machine.program.instructions[self.machine.pc].name,
            "size": values.itemsize,
            "value": values.view(f"u{values.itemsize}"),
            **columns,
        }
        kept = slice(None) if keep.all() else keep
        self._chunks.append(
            {
                name: np.broadcast_to(np.asarray(columns[name], dtype), values.shape)[
                    kept
                ].flatten()
                for name, dtype in COLUMNS.items()
            }
        )

    def register_write(self, threads: Threads, name: str, values: np.ndarray) -> None:
        keep = self._traced(threads)
        if keep.any():
            blocks = self.machine.block_numbers[threads.slots[keep]]
            kept = np.full(threads.count, values)[keep]
            self._spend(2 * blocks.nbytes + kept.nbytes + 512, threads)
            write = RegisterWrite(
                *self.machine.location(), name, blocks, threads.in_block[keep], kept
            )
            self._writes.append(write)

    def mbarrier(
        self, threads: Threads, barrier: MBarrier, action: str, amount: int, pc: int | None = None
    ) -> None:
        if self.tracing and threads and self._traced(threads)[0]:
            self._spend(threads.in_block.nbytes + 1024, threads)
            who = threads.in_block, self.machine.report.site(threads.first, pc)
            state = barrier.phase, barrier.pending, barrier.bytes_owed
            event = BarrierEvent(
                threads.block.number, barrier.address, action, amount, *who, *state
            )
            self._barrier_events.append(event)

    def mbarrier_poll(self, threads: Threads, barrier: MBarrier, over: np.ndarray) -> None:
        """A spin is one event when it begins, and one when it ends."""
        if self.tracing:
            begins = ~over & (self._waits_at[threads.index] != barrier.address)
            self._waits_at[threads.index] = np.where(over, -1, barrier.address)
            self.mbarrier(threads.where(begins), barrier, "wait", barrier.phase % 2)
            self.mbarrier(threads.where(over), barrier, "pass", 1 - barrier.phase % 2)

    def _spend(self, size: int, threads: Threads) -> None:
        self._bytes += size
        if self._bytes > MAX_TRACE_BYTES:
            message = (
                f"the trace is past its limit of {MAX_TRACE_BYTES // 2**20} MiB; "
                "name the blocks to keep, as in trace=[0]"
            )
            self.machine.report.fail("limit", message, threads)

    def snapshot(self, block: Block) -> None:
        if block.number in self._traced_blocks:
            memory = self.machine.memory
            shared = memory.shared[block.slot, : memory.shared_end].copy()
            self._snapshots[block.number] = Snapshot(
                shared, block.tmem.cells if block.tmem else None
            )
            self._bytes += shared.nbytes + (block.tmem.cells.nbytes if block.tmem else 0)

    def counters(self) -> Counters:
        return Counters(sorted(self._counters.items(), key=lambda item: item[0]))

    def trace(self) -> Trace | None:
        if not self.tracing:
            return None
        columns = {
            name: np.concatenate([np.empty(0, dtype), *(chunk.pop(name) for chunk in self._chunks)])
            for name, dtype in COLUMNS.items()
        }
        sizes = {buffer.name: buffer.size for buffer in self.machine.job.buffers}
        others = self._writes, self._snapshots, self._barrier_events, sizes
        return Trace(columns, self.machine.block_threads, *others)
