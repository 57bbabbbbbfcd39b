"""Work that never ran, in a program that never learns of it.

A refused call is only a warning, since the program may handle its error. It learns of that error
from the call's own result, or from cudaGetLastError. If it looks at neither, the kernel or copy is
lost without a sign, and that is an error. Thrust, for one, fetches the last error only to clear it.
"""

import re

from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Refused
from labkit.results import Finding

_SUBMITS_WORK = re.compile(
    "Launch|Memcpy|Memset|Callback|Node|Dependencies|EndCapture|^cu(blas|rand)(?!.*(Destroy|Algo))"
)
_KERNEL_FIX = "check cudaGetLastError() right after the launch: cudaDeviceSynchronize does not tell"


def refused(context: Context, name: str, refusal: Refused) -> None:
    """The call that is being answered is about to return this error."""
    if not _SUBMITS_WORK.search(name):
        return
    if any(each.is_invalid for each in context.captures):
        return  # cudaStreamEndCapture will return an error for all of it
    if name == "__cudaLaunchKernel":  # a <<<...>>>, which has no result
        message, fix = "the kernel never runs, and the program does not notice: it", _KERNEL_FIX
    elif context.ignores_result():
        message, fix = f"the program does not notice that {name}", "check the error that it returns"
    else:
        return
    why = refusal.finding.message if refusal.finding else f"fails with error {refusal.error:d}"
    finding = Finding("fault", "error", f"{message} {why}", context.here(), fix)
    if name.startswith(("cuda", "__cuda")):
        context.thread.unnoticed.append((refusal.error, finding))
    else:  # the driver has no last error
        context.observer.report(finding)


def fetched(context: Context, clears: bool) -> None:
    """The call that is being answered is about to return the thread's last error."""
    thread = context.thread
    if thread.unnoticed and not context.ignores_result():
        thread.unnoticed = [each for each in thread.unnoticed if each[0] != thread.last_error]
    if clears:
        for _, finding in thread.unnoticed:
            context.observer.report(finding)
        thread.unnoticed.clear()


def report_at_end(context: Context) -> None:
    for thread in context.threads.values():
        for _, finding in thread.unnoticed:
            context.observer.report(finding)
    for capture in context.captures:
        if capture.graph.nodes:
            message = "the program ends while a stream is being captured, so that work never runs"
            fix = "call cudaStreamEndCapture, and then instantiate the graph and launch it"
            context.observer.report(Finding("fault", "error", message, capture.began, fix))
