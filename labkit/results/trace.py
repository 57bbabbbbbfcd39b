"""Which thread and register touched which byte or TMEM cell."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from labkit.results.findings import Dim3, Site
from labkit.support.words import counted

# Each column and its dtype; docs/api.md says what they hold.
COLUMNS: dict[str, type] = {
    "step": np.int64,
    "block": np.int64,
    "thread": np.int32,
    "file": object,
    "line": np.int32,
    "instruction": object,
    "space": object,
    "access": object,
    "register": object,
    "element": np.int32,
    "buffer": object,
    "address": np.int64,
    "size": np.int32,
    "lane": np.int32,
    "column": np.int32,
    "value": np.uint64,
    "owner": np.int64,
}


@dataclass(frozen=True)
class RegisterWrite:
    file: str
    line: int
    register: str
    blocks: np.ndarray
    threads: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class BarrierEvent:
    """Something that threads of one block did to an mbarrier, and its state afterwards."""

    block: int  # that has the mbarrier. The threads' own is in `site`
    address: int
    action: str  # docs/api.md lists them
    amount: int  # arrivals, bytes or a parity
    threads: np.ndarray
    site: Site
    phase: int
    arrivals_owed: int
    bytes_owed: int
    step: int = 0  # of the launch


@dataclass(frozen=True, slots=True)
class Happening:
    """An access, a signal or a wait by some warps, for the timeline."""

    step: int  # of the launch
    action: str  # "load", "store", "atomic", "issue", "finish", "mbarrier" or "barrier"
    warps: tuple[tuple[int, int], ...]  # each with its block first
    file: str
    line: int
    source: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Snapshot:
    """A block's memories when it ended, or when the launch failed."""

    shared: np.ndarray
    tmem: np.ndarray | None


@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    """One access a row, in the order of execution. Each column is an array: `trace.thread`."""

    columns: dict[str, np.ndarray]
    threads_per_block: int
    writes: list[RegisterWrite] = field(default_factory=list)
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    barrier_events: list[BarrierEvent] = field(default_factory=list)
    buffer_bytes: dict[str, int] = field(default_factory=dict)
    shared_arrays: dict[str, range] = field(default_factory=dict)  # their shared addresses, by name
    left_out: str = ""  # what did not fit, if anything
    happenings: list[Happening] = field(default_factory=list)
    clusters: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by block: its blocks
    grid: Dim3 = (1, 1, 1)
    block_shape: Dim3 = (1, 1, 1)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in COLUMNS:
            raise AttributeError(f"a trace has no column {name!r}; it has {', '.join(COLUMNS)}")
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.step)

    def __repr__(self) -> str:
        omission = f". It leaves out {self.left_out}" * bool(self.left_out)
        size = counted(len(self), "access", "accesses")
        return f"Trace of {size}, with columns {', '.join(COLUMNS)}{omission}"

    def where(self, mask: np.ndarray | None = None, /, **wanted: Any) -> "Trace":
        """The rows in `mask` whose columns have these values: `where(space="tmem", thread=3)`."""
        keep = np.ones(len(self), bool) if mask is None else mask
        for name, value in wanted.items():
            keep = keep & (getattr(self, name) == value)
        return replace(self, columns={name: rows[keep] for name, rows in self.columns.items()})

    def shared(self, block: int = 0) -> np.ndarray:
        """The block's shared memory at its end, as bytes indexed by shared address."""
        return self._snapshot(block).shared

    def tmem(self, block: int = 0) -> np.ndarray:
        """The block's TMEM at its end, as uint32 indexed [lane, column]."""
        cells = self._snapshot(block).tmem
        if cells is None:
            raise ValueError(f"block {block} did not use TMEM")
        return cells

    def mbarriers(self, block: int = 0) -> list[BarrierEvent]:
        """What happened to the block's mbarriers, in order."""
        self._snapshot(block)
        return [event for event in self.barrier_events if event.block == block]

    def registers(
        self, line: int, block: int = 0, file: str | None = None
    ) -> dict[str, "np.ma.MaskedArray"]:
        """The values that `line` gave each PTX register, indexed [visit, thread].

        An entry is masked where the thread did not come to the line that often.
        """
        self._snapshot(block)
        by_register: dict[str, list[RegisterWrite]] = {}
        for write in self.writes:
            if write.line == line and file in (None, write.file) and block in write.blocks:
                by_register.setdefault(write.register, []).append(write)
        return {name: self._by_visit(writes, block) for name, writes in by_register.items()}

    def _by_visit(self, writes: list[RegisterWrite], block: int) -> "np.ma.MaskedArray":
        table = np.ma.masked_all((len(writes), self.threads_per_block), writes[0].values.dtype)
        visits = np.zeros(self.threads_per_block, int)
        for write in writes:
            here = write.blocks == block
            threads = write.threads[here]
            table[visits[threads], threads] = write.values[here]
            visits[threads] += 1
        return table[: visits.max()]

    def _snapshot(self, block: int) -> Snapshot:
        if block not in self.snapshots:
            raise ValueError(f"block {block} is not in this trace")
        return self.snapshots[block]
