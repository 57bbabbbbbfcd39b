"""The event log: what the traced blocks did, each at the launch's step count."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.barriers import ArrivingWarp, MBarrier
from labkit.emulator.state.block import Block
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import TIME, Agent
from labkit.hardware.targets import WARP
from labkit.results.trace import COLUMNS, Snapshot

MAX_TRACE_BYTES = 2**30
_ROW_BYTES = sum(np.dtype(dtype).itemsize for dtype in COLUMNS.values())
_EVENT_BYTES = 512


@dataclass(slots=True)
class Event:
    """Something that some threads did at once."""

    kind: str  # "access", "register", "barrier", "mbarrier", "issue" or "finish"
    step: int
    pc: int
    blocks: np.ndarray  # these two have a row for each thread, and so has `values`
    threads: np.ndarray
    values: np.ndarray | None
    details: dict[str, Any]

    @property
    def bytes_per_thread(self) -> int:
        """In the trace that is made of it."""
        if self.values is None:
            return 16
        return self.values[0].size * (_ROW_BYTES if self.kind == "access" else 24)

    def of_threads(self, rows: np.ndarray) -> "Event":
        values = None if self.values is None else self.values[rows]

        def narrowed(detail: Any) -> Any:
            by_thread = values is not None and np.ndim(detail) == values.ndim
            return detail[rows] if by_thread and len(detail) == len(rows) else detail

        details = {name: narrowed(detail) for name, detail in self.details.items()}
        who = {"blocks": self.blocks[rows], "threads": self.threads[rows]}
        return replace(self, **who, values=values, details=details)


class EventLog(Listener):
    """Past its limit it keeps the first blocks whole, or else the first steps of one block."""

    def __init__(self, machine: Machine, traced: Container[int]) -> None:
        self._cursor, self._grid, self._memory = machine.cursor, machine.grid, machine.memory
        self._traced, self._queues = traced, machine.operations.queues
        self.clusters: dict[int, tuple[int, ...]] = {}  # by block
        self._issued_at = 0  # the step of the operation that is completing
        self.events: list[Event] = []
        self.snapshots: dict[int, Snapshot] = {}  # by block
        self.first_block_dropped: int | None = None
        self.last_step: int | None = None  # if it had to stop before the launch did
        self._kept_slots = np.zeros(self._grid.slots, bool)
        self._waits_at = np.full(self._grid.size, -1)  # an mbarrier, for each thread
        self._bytes = 0

    def blocks_started(self, slots: np.ndarray) -> None:
        numbers = self._grid.block_numbers[slots].tolist()
        for cluster in np.reshape(numbers, (-1, self._grid.cluster_size)).tolist():
            self.clusters |= {each: tuple(cluster) for each in cluster if each in self._traced}
        has_room = self.first_block_dropped is None and self.last_step is None
        self._kept_slots[slots] = [has_room and number in self._traced for number in numbers]
        if not has_room and self.first_block_dropped is None:
            self.first_block_dropped = next((n for n in numbers if n in self._traced), None)

    def block_ended(self, block: Block) -> None:
        if self._kept_slots[block.slot]:
            shared = self._memory.shared[block.slot, : self._memory.shared_end].copy()
            snapshot = Snapshot(shared, block.tmem.cells if block.tmem else None)
            self.snapshots[block.number] = snapshot
            self._spend(_size_of(snapshot))

    def after_access(self, access: Access) -> None:
        footprint, form = access.footprint, access.form
        is_visible = form.is_traced and footprint.space in ("shared", "global", "tmem")
        if is_visible and self._kept_slots[access.threads.slots].any():
            threads, values, columns = access.elements()
            columns |= {"space": footprint.space, "access": form.verb}
            columns["unit"] = access.operation and access.operation.unit
            if not isinstance(footprint, Pieces):
                columns["owner"] = int(self._grid.block_numbers[footprint.slot])
            elif footprint.space == "global":
                columns["buffer"] = footprint.region.name
            else:  # a thread that gave no address takes that of the last one that did
                slots = footprint.slots[footprint.ids.searchsorted(threads.ids, "right") - 1]
                columns["owner"] = self._grid.block_numbers[slots][:, None]
            self._add("access", threads, values, **columns)

    def register_written(self, threads: Threads, name: str, values: np.ndarray) -> None:
        each = values if values.shape == threads.ids.shape else np.full(threads.count, values)
        self._add("register", threads, each, name=name)

    def operation_issued(self, operation: Operation) -> None:
        self._add("issue", operation.threads, unit=operation.unit, time=operation.ticket & TIME)

    def operation_completed(self, operation: Operation) -> None:
        self._issued_at = operation.step

    def operations_finished(self, unit: Agent, threads: Threads) -> None:
        if queues := self._queues.get(unit):
            self._add("finish", threads, unit=unit, time=int(queues.finished[threads.index].max()))

    def barrier_reached(self, threads: Threads, number: int | None, role: str, pc: int) -> None:
        self._add("barrier", threads, None, pc, number=number, role=role)

    def barrier_opened(self, threads: Threads, arrivals: Sequence[ArrivingWarp]) -> None:
        if arrivals:
            firsts = sorted(each.index * WARP for each in arrivals if each.waits)
            threads = Threads(threads.slot * threads.stride + np.array(firsts, int), threads.stride)
        self._add("barrier", threads, number=arrivals[0].barrier if arrivals else 0, role="open")

    def mbarrier_changed(
        self, threads: Threads, barrier: MBarrier, action: str, amount: int, pc: int
    ) -> None:
        state = barrier.phase, barrier.pending, barrier.bytes_owed
        details = {"address": barrier.address, "action": action, "amount": amount, "state": state}
        details["since"] = self._issued_at if action in ("deliver", "commit") else None
        if threads and self._kept_slots[barrier.slot] and self.last_step is None:
            # It belongs to the history of the block that has the mbarrier, whoever did it.
            numbers = self._grid.block_numbers
            owner, details["actor"] = numbers[barrier.slot], int(numbers[threads.slot])
            who = np.full(threads.count, owner), threads.in_block
            self._keep(Event("mbarrier", self._cursor.step, pc, *who, None, details))

    def mbarrier_polled(self, threads: Threads, barrier: MBarrier, passed: np.ndarray) -> None:
        """A spin is one event when it begins, and one when it ends."""
        begins = ~passed & (self._waits_at[threads.index] != barrier.address)
        self._waits_at[threads.index] = np.where(passed, -1, barrier.address)
        pc, parity = self._cursor.pc, barrier.phase % 2
        self.mbarrier_changed(threads.where(begins), barrier, "wait", parity, pc)
        self.mbarrier_changed(threads.where(passed), barrier, "pass", 1 - parity, pc)

    def _add(
        self,
        kind: str,
        threads: Threads,
        values: np.ndarray | None = None,
        pc: int | None = None,
        /,
        **details: Any,
    ) -> None:
        kept = self._kept_slots[threads.slots]
        if self.last_step is not None or not (count := int(np.count_nonzero(kept))):
            return
        who = self._grid.block_numbers[threads.slots], threads.in_block
        place = self._cursor.step, self._cursor.pc if pc is None else pc
        if count < threads.count:
            event = Event(kind, *place, *who, values, details).of_threads(kept)
        else:  # `values` can be a register's own array
            event = Event(kind, *place, *who, None if values is None else values.copy(), details)
        self._keep(event)

    def _keep(self, event: Event) -> None:
        self.events.append(event)
        self._spend(_EVENT_BYTES + len(event.threads) * event.bytes_per_thread)

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_TRACE_BYTES and self.last_step is None:
            self._make_room()

    def _make_room(self) -> None:
        by_block = sorted(self._bytes_by_block().items())
        totals = np.cumsum([size for _, size in by_block])
        kept = max(1, int(totals.searchsorted(0.75 * MAX_TRACE_BYTES)))
        if kept < len(by_block):
            self._drop_blocks(by_block[kept][0])
            self._bytes = int(totals[kept - 1])
        if self._bytes > MAX_TRACE_BYTES:
            self.last_step = self._cursor.step

    def _bytes_by_block(self) -> dict[int, float]:
        sizes: dict[int, float] = defaultdict(float)
        for event in self.events:
            blocks, counts = np.unique(event.blocks, return_counts=True)
            for block, count in zip(blocks.tolist(), counts.tolist(), strict=True):
                sizes[block] += count * event.bytes_per_thread + _EVENT_BYTES / len(blocks)
        for block, snapshot in self.snapshots.items():
            sizes[block] += _size_of(snapshot)
        return sizes

    def _drop_blocks(self, first: int) -> None:
        self.first_block_dropped = first
        self._kept_slots &= self._grid.block_numbers < first
        self.snapshots = {block: each for block, each in self.snapshots.items() if block < first}
        self.events = [
            event if kept.all() else event.of_threads(kept)
            for event in self.events
            if (kept := event.blocks < first).any()
        ]


def _size_of(snapshot: Snapshot) -> int:
    return snapshot.shared.nbytes + (0 if snapshot.tmem is None else snapshot.tmem.nbytes)
