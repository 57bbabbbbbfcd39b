"""A profile, and how it reads as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from labkit.compiler.assembler import Resources
from labkit.core.timing import Timing
from labkit.hardware.occupancy import Occupancy
from labkit.profiling.advice import Advice
from labkit.profiling.cards import Card
from labkit.profiling.counts import Counts
from labkit.results.by_line import ByLine
from labkit.support.words import counted

# Four in five of the held-out launches took within this factor of their estimate.
LIKELY_ERROR = 1.3


@dataclass(frozen=True)
class Line:
    text: str
    counts: Counts
    seconds: dict[str, float]  # by unit, its part of `ProfileData.units`


@dataclass(repr=False)
class ProfileData:
    """All that a profile knows. `Profile` adds the pictures."""

    kernel: str
    card: Card
    lines: ByLine[Line]
    counts: Counts
    resources: Resources
    occupancy: Occupancy
    blocks: int
    blocks_run: int
    # A card with no recording has no estimate, and its units are only the published ones.
    seconds: float | None
    bound: str | None
    units: dict[str, float]  # the seconds that each would need by itself, longest first
    advice: list[Advice]
    updates_in_place: bool
    measured: Timing | None = None
    launches: int = 1  # of a program, that it stands for
    notes: list[str] = field(default_factory=list)

    @property
    def waves(self) -> float:
        return self.blocks / (self.occupancy.blocks * self.card.multiprocessors)

    @property
    def likely_seconds(self) -> tuple[float, float] | None:
        return (self.seconds / LIKELY_ERROR, self.seconds * LIKELY_ERROR) if self.seconds else None

    def headline(self) -> str:
        subject = f"{self.kernel} on the {self.card.name}"
        if not (self.seconds and self.likely_seconds):
            return f"{subject}: counts and ceilings, with no estimate of time"
        low, high = map(duration, self.likely_seconds)
        estimate = f"an estimate of {duration(self.seconds)} (likely {low} to {high})"
        return f"{subject}: {estimate}, bound by {self.bound}"

    def facts(self) -> list[str]:
        counts, fit, spilled = self.counts, self.occupancy, self.resources.spill_stores
        l1, l2, dram = (
            amount(n, "B") for n in (counts.l1_bytes, counts.l2_bytes, counts.dram_bytes)
        )
        spills = f"{spilled} bytes of spills" if spilled else "no spills"
        measured = [f"Measured: {self.measured}."] if self.measured else []
        return [
            *measured,
            f"It moves {l1} through L1 and shared memory, {l2} through L2 and {dram} through DRAM.",
            f"A thread has {self.resources.registers} registers and {spills}. Occupancy is "
            f"{fit.fraction:.0%}, limited by {fit.limited_by}. The grid makes "
            f"{_three_figures(self.waves)} waves.",
            *self.notes,
        ]

    def origin(self) -> str:
        ran = f"{self.blocks_run:,} of {counted(self.blocks, 'block')}"
        return f"The CPU emulator ran {ran}. For the card: {self.card.origin}"

    def __repr__(self) -> str:
        units = ", ".join(
            f"{unit} {duration(seconds)}" for unit, seconds in list(self.units.items())[:4]
        )
        lines = [self.headline(), *self.facts(), f"By itself, each unit would need: {units}."]
        return "\n".join([*lines, *map(str, self.advice), self.origin()])


def duration(seconds: float) -> str:
    for size, unit in (1, "s"), (1e-3, "ms"):
        if seconds >= 0.9995 * size:
            return f"{_three_figures(seconds / size)} {unit}"
    return f"{_three_figures(seconds * 1e6)} µs"


def amount(count: float, unit: str = "") -> str:
    """Such as "1.2 MB", or "1.2M" with no unit."""
    prefixes: Sequence[str] = ("", "k", "M", "G", "T", "P")
    step = next((n for n in range(len(prefixes)) if count < 999.5 * 1000**n), len(prefixes) - 1)
    space = " " if unit else ""
    return f"{_three_figures(count / 1000**step)}{space}{prefixes[step]}{unit}"


def _three_figures(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"
