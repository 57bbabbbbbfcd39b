"""Uses of values that are not defined.

That is harmless in itself: padding is loaded and then ignored all the time. So the checks only note
such uses, and can put other bytes there first. `schedule/trials.py` runs the launch again with
those, to see whether a result depends on them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from labkit.emulator.state.report import Report
from labkit.ptx.syntax import Location
from labkit.results.findings import Kind, Site


@dataclass(frozen=True)
class Trial:
    """A byte to put in the place of each such value that these lines use."""

    fill: int
    lines: frozenset[Location]
    is_for_masked: bool = False  # the two sorts of suspect can share a line, and are tried apart


@dataclass(frozen=True)
class Suspect:
    site: Site
    what: Callable[[], str]  # most suspects are harmless, and naming one may ask the compiler
    fix: str
    kind: Kind = "uninitialized"
    space: str = ""  # where a value that was never set lay: "reg", "local", "shared" and so on
    doubt: int = 0  # in global memory, what the region's `doubts` had there
    may_be_padding: bool = False  # it was moved together with bytes that are defined
    is_masked: bool = False  # by a Triton load with no `other`, for which a GPU gets zeros
    step: int = 0


class Suspects(dict[Location, Suspect]):
    """The first at each line."""

    def __init__(self, report: Report, trial: Trial | None) -> None:
        self._report, self._trial = report, trial
        self.masked: dict[Location, Suspect] = {}

    def meet(self, describe: Callable[[], Suspect], is_masked: bool = False) -> int | None:
        """One at the line that is being executed. Returns the byte to put there first, if any."""
        line, trial = self._report.location(), self._trial
        met = self.masked if is_masked else self
        if line not in met:
            met[line] = replace(describe(), step=self._report.step, is_masked=is_masked)
        is_tried = trial and line in trial.lines and trial.is_for_masked == is_masked
        return trial.fill if trial and is_tried else None

    def adopt(self, others: "Suspects") -> None:
        for own, theirs in ((self, others), (self.masked, others.masked)):
            if not theirs.keys() <= own.keys():
                own.update(theirs | own)
