"""What is learnt as a program runs."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from labkit.results import Finding, Run, Site


@dataclass
class Observer:
    """Keeps the launches and findings, and says each finding once, as it comes."""

    say: Callable[[str], object]
    runs: list[Run] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _known: set[object] = field(default_factory=set)

    def report(self, finding: Finding, also: tuple[Site, ...] = ()) -> None:
        """The sites that it `also` has do not make it a new one."""
        lines = tuple((site.file, site.line, site.callers) for site in finding.sites)
        if (key := (finding.kind, finding.severity, lines or finding.message)) not in self._known:
            self._known.add(key)
            self.findings.append(replace(finding, sites=(*finding.sites, *also)))
            self.say(str(self.findings[-1]))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.say(f"note: {text}")


def crash_finding(number: int, detail: str = "", sites: tuple[Site, ...] = ()) -> Finding:
    message = f"the program was ended by signal {number} ({signal.strsignal(number)}){detail}"
    return Finding("fault", "error", message, sites)
