"""A run's findings, each with its source lines, its threads and the likely fix."""

from html import escape

from labkit.results import Finding, ProgramRun, Site
from labkit.results.run import aside
from labkit.support.words import counted, place_in_file
from labkit.views.outcomes import Outcome, run_of
from labkit.views.picture import Picture


def explain(outcome: Outcome) -> Picture:
    run = outcome if isinstance(outcome, ProgramRun) else run_of(outcome)
    name = run.name if isinstance(run, ProgramRun) else run.kernel
    count = len(run.findings)
    verdict = counted(count, "finding") if count else "no findings"
    verdict = verdict if count or run.checked else "not checked; launch it with check=True"
    body = "".join(map(finding_html, run.findings))
    return Picture(f"{name}: {verdict}{aside(run.ignored)}", body, origin=f"Run on: {run.device}")


def finding_html(finding: Finding) -> str:
    fix = f"<div><b>Likely fix:</b> {escape(finding.fix)}.</div>" if finding.fix else ""
    return (
        f'<div class="finding {finding.severity}"><b>{finding.severity}, {finding.kind}:</b> '
        f"{escape(finding.message)}{finding.occasions}."
        f"{''.join(map(_site, finding.sites))}{fix}</div>"
    )


def _site(site: Site) -> str:
    who = site.place or f"thread {site.thread} of block {site.block}"
    who = f"{place_in_file(site.file, site.line)}, {who}"
    who += f": {site.note}" * bool(site.note)
    who += "".join(f"; called from {place_in_file(*caller)}" for caller in site.callers)
    lines = (
        f"<mark>▶{number:4}  {escape(text)}</mark>"
        if number == site.line
        else f" {number:4}  {escape(text)}"
        for number, text in site.excerpt
    )
    listing = "\n".join(lines)
    return f'<div class="site">{escape(who)}<pre>{listing}</pre></div>'
