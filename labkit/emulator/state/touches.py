"""The bytes of one region that a launch or a copy has touched. Nothing else of it outlives it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from labkit.results import Site

# The bits of a run's mode.
WRITES = 1
STRONG = 2  # by atomic or volatile accesses, which do not race with each other
UNCHANGED = 4  # by stores of the values that were already there
SYSTEM = 8  # by strong accesses that also reach the host
SIGNAL = 16  # by a copy or a fill so small that it may raise a kernel's flag, or look at one
UNFENCED = 2**62  # the epoch of stores that no fence follows, which no flag can announce


@dataclass(frozen=True, eq=False)
class Touches:
    """Runs of bytes, sorted and not overlapping. The five arrays have an entry for each run."""

    name: str
    base: int  # the region's address, from which the runs are counted
    starts: np.ndarray
    ends: np.ndarray
    modes: np.ndarray
    # How many strong stores the launch had made before. The next one can announce the access.
    epochs: np.ndarray
    instructions: np.ndarray
    site_of: Callable[[int, str], Site] | None = None  # given an instruction and a note

    @classmethod
    def of_rows(cls, name: str, base: int, starts: np.ndarray, size: int, mode: int) -> "Touches":
        """For work that is no launch, and so has no instructions."""
        zeros = np.zeros(len(starts), np.int64)
        return cls(name, base, starts, starts + size, zeros + mode, zeros, zeros)

    @property
    def shape(self) -> int:
        """A hash that is equal for the same runs, touched in the same ways."""
        return hash((self.starts.tobytes(), self.ends.tobytes(), self.modes.tobytes()))

    @property
    def are_fenced(self) -> np.ndarray:
        return self.epochs != UNFENCED

    def where(self, wanted: np.ndarray) -> "Touches":
        columns = self.starts, self.ends, self.modes, self.epochs, self.instructions
        starts, ends, modes, epochs, instructions = (each[wanted] for each in columns)
        return Touches(
            self.name, self.base, starts, ends, modes, epochs, instructions, self.site_of
        )

    def moved(self, base: int, site_of: Callable[[int, str], Site] | None) -> "Touches":
        """The same runs of another region, for another launch of the same kernel."""
        columns = self.starts, self.ends, self.modes, self.epochs, self.instructions
        return Touches(self.name, base, *columns, site_of)

    def overlaps(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of one of its runs and a given one that share a byte, as two index arrays."""
        firsts = self.ends.searchsorted(starts, "right")
        counts = self.starts.searchsorted(ends) - firsts
        given = np.repeat(np.arange(len(starts)), counts)
        within = np.arange(len(given)) - (counts.cumsum() - counts)[given]
        return firsts[given] + within, given


def stored_bytes(touched: Iterable[Touches], base: int, span: slice) -> np.ndarray:
    """A mask of the bytes that were written, in that span of the region at `base`."""
    is_stored = np.zeros(span.stop - span.start, bool)
    for each in touched:
        if each.base != base:
            continue
        runs, _ = each.overlaps(np.array([span.start]), np.array([span.stop]))
        runs = runs[each.modes[runs] & WRITES != 0]
        edges = np.column_stack([each.starts[runs], each.ends[runs]]).clip(span.start, span.stop)
        lengths = np.diff(edges.ravel(), prepend=span.start, append=span.stop)
        is_stored |= (np.arange(len(lengths)) % 2 == 1).repeat(lengths)  # gaps and runs alternate
    return is_stored
