"""For each cell of a region of memory, the tickets of its latest write and of some recent reads."""

import numpy as np

from labkit.emulator.clocks import THREAD_SHIFT, TIME
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.targets import align_up

LARGEST_CELL = 8  # bytes


class Shadow:
    """A cell is as large as the smallest access so far. Untouched pages take no memory."""

    def __init__(self, size: int, skew: int, readers: int) -> None:
        self.size, self.skew, self.cell = size + skew, skew, LARGEST_CELL
        self._touched = self.size, 0
        self._allocate(readers)

    def _allocate(self, readers: int) -> None:
        count = -(-self.size // self.cell)
        self.written = np.zeros(count, np.int64)
        self.reads = np.zeros((readers, count), np.int64)
        self.agreed = np.zeros(count, bool)  # unordered threads stored this same value

    def cells(self, offsets: np.ndarray, size: int) -> np.ndarray:
        """The cells of each access, one after another."""
        offsets = offsets + self.skew if self.skew else offsets
        if size < self.cell:
            self._split(size)
        low, high = self._touched
        self._touched = min(low, int(offsets.min())), max(high, int(offsets.max()) + size)
        first = offsets >> (self.cell.bit_length() - 1)
        return (
            first if size == self.cell else (first[:, None] + np.arange(size // self.cell)).ravel()
        )

    def _split(self, cell: int) -> None:
        old, parts = (self.written, self.reads, self.agreed), self.cell // cell
        low, high = self._touched[0] // self.cell, -(-self._touched[1] // self.cell)
        self.size = align_up(self.size, self.cell)
        self.cell = cell
        self._allocate(len(self.reads))
        for before, after in zip(old, (self.written, self.reads, self.agreed), strict=True):
            after[..., low * parts : high * parts] = before[..., low:high].repeat(parts, axis=-1)


class GlobalShadow(Shadow):
    """It keeps two readers: the latest, and the one furthest from that one's block and warp."""

    def __init__(self, size: int, skew: int) -> None:
        super().__init__(size, skew, readers=2)

    def note_reads(self, cells: np.ndarray, tickets: np.ndarray, warps: np.ndarray) -> None:
        latest, furthest = self.reads
        displaced = latest[cells]
        latest[cells] = tickets
        kept = latest[cells]
        for rivals in (displaced, np.where(kept != tickets, tickets, 0)):
            if rivals.any():
                held = furthest[cells]
                distances = (
                    ((each ^ kept) >> THREAD_SHIFT) * (each != 0) for each in (rivals, held)
                )
                further = np.greater(*distances)
                furthest[cells[further][::-1]] = rivals[further][::-1]

    def readers(self, cells: np.ndarray, since: np.ndarray) -> list[np.ndarray]:
        """Tickets for each of the cells, in as many arrays as there may be readers."""
        latest = self.reads[0][cells]
        return [latest, self.reads[1][cells]] if latest.any() else []


class SharedShadow(Shadow):
    """For the whole window. It keeps each warp's latest read, and the first thread of the last."""

    def __init__(self, slots: int, slot_bytes: int, warps: int) -> None:
        super().__init__(slots * slot_bytes, 0, readers=warps + 1)
        self.slots = slots
        self.fetches: dict[int, np.ndarray] = {}  # by agent in its block: a ticket for each chunk

    def forget(self, slots: np.ndarray) -> None:
        """Old reads need no clearing: a new block knows all that came before its start."""
        for table in (self.written, self.agreed, *self.fetches.values()):
            table.reshape(self.slots, -1)[slots] = 0

    def note_reads(self, cells: np.ndarray, tickets: np.ndarray, warps: np.ndarray) -> None:
        self.reads.ravel()[warps * len(self.written) + cells] = tickets
        self.reads[-1][cells[::-1]] = tickets[::-1]

    def note_fetch(self, offsets: np.ndarray, ticket: int, agent: int) -> None:
        if agent not in self.fetches:
            self.fetches[agent] = np.zeros(self.size // CHUNK, np.int64)
        self.fetches[agent][offsets // CHUNK] = ticket

    def readers(self, cells: np.ndarray, since: np.ndarray) -> list[np.ndarray]:
        found = [table[cells // (CHUNK // self.cell)] for table in self.fetches.values()]
        if (self.reads[-1][cells] & TIME > since).any():
            reads = self.reads[:, cells]
            reads *= reads & TIME > since
            found += list(reads[reads.any(axis=1)])
        return found
