"""What can only be said once a program has ended."""

from labkit.foreign.observer import Observer
from labkit.foreign.runtime import lost_work
from labkit.foreign.runtime.context import Context
from labkit.results import Finding
from labkit.support.words import counted

_LEAKS_SHOWN = 5


def report_on_process(context: Context, status: int) -> None:
    """The status is the whole program's."""
    if status < 0:
        return
    lost_work.report_at_end(context)
    if unrun := [work for work in context.machine.pending if work.lane and status == 0]:
        message = (
            f"the program ended before {unrun[0].task.name} could finish, so that and any work "
            "behind it are not checked"
        )
        fix = "wait for the device before the program ends"
        context.observer.report(Finding("limit", "warning", message, unrun[0].task.where(""), fix))
    if context.unprinted:
        context.observer.note(
            "the program ended without waiting for its kernels, so a GPU might not show what they "
            "printed. Call cudaDeviceSynchronize"
        )
    if status == 0 and not context.fault:  # a program that gives up need not tidy up
        _report_leaks(context)


def report_unchecked(observer: Observer, children_left: int) -> None:
    """For a program that has kernels, and that returned 0."""
    if children_left:
        children = counted(children_left, "child process", "child processes")
        message = (
            f"labkit stopped {children} that outlived the program without using CUDA, so any "
            "later launch there is not checked"
        )
        fix = "wait for each child before main returns"
        observer.report(Finding("limit", "warning", message, fix=fix))
    if not (observer.runs or observer.findings):
        observer.note(
            "the program launched none of its kernels, so none was checked. If it wants another "
            "card, choose one with --arch"
        )


def _report_leaks(context: Context) -> None:
    leaked = [each for each in context.memory.live if each.placement != "registered"]
    if leaked:
        names = list(dict.fromkeys(each.region.name for each in leaked))
        shown = ", ".join(names[:_LEAKS_SHOWN] + ["..."] * (len(names) > _LEAKS_SHOWN))
        message = (
            f"the program leaks {sum(each.size for each in leaked)} bytes, in "
            f"{counted(len(leaked), 'allocation')} that it never frees: {shown}"
        )
        sites = tuple(dict.fromkeys(site for each in leaked for site in each.made))[:_LEAKS_SHOWN]
        fix = "call cudaFree, or cudaFreeHost for pinned memory"
        context.observer.report(Finding("lifetime", "warning", message, sites, fix))
