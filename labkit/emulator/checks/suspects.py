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


@dataclass(frozen=True)
class Suspect:
    site: Site
    what: Callable[[], str]  # most suspects are harmless, and naming one may ask the compiler
    fix: str
    kind: Kind = "uninitialized"
    space: str = ""  # where a value that was never set lay: "reg", "local", "shared" and so on
    doubt: int = 0  # in global memory, what the region's `doubts` had there
    may_be_padding: bool = False  # it was moved together with bytes that are defined
    step: int = 0


class Suspects(dict[Location, Suspect]):
    """The first at each line."""

    def __init__(self, report: Report, trial: Trial | None) -> None:
        self._report, self._trial = report, trial

    def meet(self, describe: Callable[[], Suspect]) -> int | None:
        """One at the line that is being executed. Returns the byte to put there first, if any."""
        line, trial = self._report.location(), self._trial
        if line not in self:
            self[line] = replace(describe(), step=self._report.step)
        return trial.fill if trial and line in trial.lines else None
