"""What a launch says of a kernel from which the compiler removed code."""

from dataclasses import replace

from labkit.compiler.removed_code import (
    ENDLESS,
    NEVER_SET,
    NULL,
    can_return,
    does_nothing,
    explanation,
)
from labkit.job import Binary, Job
from labkit.ptx.flow import loops
from labkit.results import Device, Finding, Run, Site

_FIRST = (0, 0, 0)
_FIXES = {
    ENDLESS: "step the counter that the loop tests. To wait for another thread, use an atomic",
    NULL: "point it at memory, such as an argument or a __shared__ array",
    NEVER_SET: "give the variable a value where it is declared",
}


def refusal_to_start(binary: Binary, job: Job, device: Device) -> Run | None:
    """The run of a hopeless launch, which is not to be started."""
    removed = finding_for(binary, job.entry)
    if removed and (
        removed.severity == "error" or (not device.emulated and only_spins(binary, job.entry))
    ):
        not_started = replace(removed, message=f"{removed.message}. It was not started")
        return Run(job.name, device, "", [not_started], ended_early=True)
    return None


def note_removed_code(binary: Binary, job: Job, run: Run) -> Run:
    if removed := finding_for(binary, job.entry):
        (run.ignored if job.checking.ignores(removed) else run.findings).insert(0, removed)
    return run


def only_spins(binary: Binary, symbol: str) -> bool:
    """Whether a launch could have no effect, except to hold a GPU for ever."""
    kernel = binary.syntax.kernels[symbol]
    return does_nothing(kernel) and any(not exits for _, exits in loops(kernel))


def finding_for(binary: Binary, symbol: str) -> Finding | None:
    """An error if no thread could finish. A kernel that can return has only done nothing."""
    if symbol not in binary.removed:
        return None
    file, line, cause = binary.removed[symbol]
    source, excerpt = binary.source_line(file, line), binary.excerpt(file, line)
    sites = (Site(file, line, _FIRST, _FIRST, source, excerpt=excerpt),) if line else ()
    kernel, fix = binary.syntax.kernels[symbol], _FIXES.get(cause, "")
    if cause == NEVER_SET:
        return Finding("uninitialized", "warning", cause, sites, fix)
    message = explanation(kernel, cause)
    if can_return(kernel) or not does_nothing(kernel):
        return Finding("fault", "warning", message, sites, fix)
    if any(each.name == "trap" for each in kernel.instructions):
        return Finding("trap", "error", message, sites, fix)
    return Finding("limit" if cause == ENDLESS else "fault", "error", message, sites, fix)
