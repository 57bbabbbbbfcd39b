"""What is learnt as a program runs."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from labkit.emulator import Replay
from labkit.job import Checking
from labkit.results import Finding, Run, Site
from labkit.results.languages import with_usual_fix
from labkit.results.timeline import Timeline


@dataclass
class Observer:
    """Keeps the launches and findings, and says each finding once, as it comes."""

    say: Callable[[str], object]
    checking: Checking
    runs: list[Run] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    ignored: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    timeline: Timeline | None = field(default_factory=Timeline)
    _places: dict[object, int] = field(default_factory=dict)  # in one of the two lists

    def launched(self, run: Run, sites: Callable[[], tuple[Site, ...]]) -> None:
        """The launch's own `sites` do not make a finding a new one."""
        self.runs.append(run)
        known = len(self.findings)
        for finding in run.ignored:
            self._keep(finding, sites(), is_ignored=True)
        for finding in run.findings:
            self._keep(finding, sites(), is_ignored=False)
        may_fail_later = isinstance(run.replay, Replay) and run.replay.new_doubts
        if len(self.findings) == known and run.trace is None and not may_fail_later:
            run.replay = None  # a loop of launches would keep a copy of memory for each
        elif isinstance(run.replay, Replay):
            run.replay.keep()

    def report(self, finding: Finding, also: tuple[Site, ...] = ()) -> None:
        """The sites that it `also` has do not make it a new one."""
        is_ignored = self.checking.ignores(replace(finding, sites=(*finding.sites, *also)))
        self._keep(with_usual_fix(finding), also, is_ignored)

    def _keep(self, finding: Finding, also: tuple[Site, ...], is_ignored: bool) -> None:
        lines = tuple((site.file, site.line, site.callers) for site in finding.sites)
        key = finding.kind, finding.severity, lines or finding.message, is_ignored
        kept = self.ignored if is_ignored else self.findings
        if (place := self._places.get(key)) is not None:
            kept[place] = replace(kept[place], count=kept[place].count + finding.count)
            return
        self._places[key] = len(kept)
        kept.append(replace(finding, sites=(*finding.sites, *also)))
        if not is_ignored:
            self.say(str(kept[-1]))

    def forget(self) -> None:
        for learnt in (self.runs, self.findings, self.ignored, self.notes, self._places):
            learnt.clear()
        if self.timeline:
            self.timeline.clear()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.say(f"note: {text}")


def crash_finding(number: int, detail: str = "", sites: tuple[Site, ...] = ()) -> Finding:
    message = f"the program was ended by signal {number} ({signal.strsignal(number)}){detail}"
    return Finding("fault", "error", message, sites)
