"""Answering one call of a program."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from labkit.device.work import Misuse
from labkit.foreign.runtime import lost_work
from labkit.foreign.runtime.api import EXPORTS, Call, plain_name
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, Stopped, code_returned_by
from labkit.results import CompileError, Finding
from labkit.results.findings import Kind

# These work in any process.
_NEEDS_NO_DEVICE = re.compile(r"^labkit|^__cuda(?!LaunchKernel)|Error|GetVersion|GetProcAddress")
# On an H100, these start CUDA all the same, so a child that is forked after them cannot use it.
_STARTS_CUDA_ANYWAY = re.compile(r"^cuda(.*Error|DriverGetVersion)")
_ALLOWED_IN_CALLBACKS = ("EventQuery", "EventSynchronize")  # as on an H100
_PARTS_OF_CHEVRONS = ("__cudaLaunchKernel", "labkitNoConfiguration")
_GAP_FIX = "the program may be right: run it on a GPU{option}, or leave this part out"


def answer(context: Context, call: Call) -> int | None:
    """Returns the call's result, or None if it must wait, and is then to be given again soon.

    Raises Stopped if the program cannot go on.
    """
    if context.calls:  # a crash, say, in the middle of another call, which is to be left as it is
        with _answering(context, call):
            return _begin(context, call)[1]
    with _answering(context, call):
        thread = context.thread
        for finding in context.unguarded.findings(context.where):
            context.observer.report(finding)
        thread.outcome = thread.outcome or _begin(context, call)
        context.machine.attend()
        context.unguarded.remember()
        if context.machine.is_settling() or not all(is_met() for is_met in thread.conditions):
            return None
        for step in thread.last_steps:
            step()
        (name, result, error), thread.outcome = thread.outcome, None
        thread.conditions, thread.last_steps = [], []
    state = context.states[thread.device_of_call]
    if state.fault and state.has_seen_fault and EXPORTS[name].fails_after_fault:
        error = state.fault
    if error and name.startswith(("cuda", "__cuda")):  # the driver has no last error
        thread.last_error = error
    return code_returned_by(name, error) if error else result


@contextmanager
def _answering(context: Context, call: Call) -> Iterator[None]:
    context.calls.append(call)
    name = plain_name(call.name)
    try:
        yield
    except Lacking as gap:
        raise _stop(context, "unsupported", f"labkit's stand-in for CUDA lacks {gap}") from None
    except CompileError as gap:
        raise _stop(context, "unsupported", str(gap)) from None
    except MemoryError:
        message = f"this machine has too little memory to emulate {name}"
        raise _stop(context, "limit", message, "use smaller sizes") from None
    except (struct.error, OverflowError) as why:
        message = f"{name} is given a size or a count that cannot be right ({why})"
        raise _stop(context, "fault", message, "check its arguments") from None
    finally:
        context.calls.pop()


def _begin(context: Context, call: Call) -> tuple[str, int, int]:
    """Returns the call's name, its result and its error."""
    name, thread = plain_name(call.name), context.thread
    thread.device_of_call = thread.device
    try:
        return name, _carry_out(context, name, call) or 0, 0
    except Refused as refusal:
        error, finding = refusal.error, refusal.finding
        _report(context, name, finding)
        lost_work.refused(context, name, refusal)
    except Misuse as misuse:
        error = Error.INVALID_VALUE
        _report(context, name, misuse.finding)
    return name, 0, error


def _report(context: Context, name: str, finding: Finding | None) -> None:
    if finding:
        subject = "the launch" if name in _PARTS_OF_CHEVRONS else name
        sites = (*context.here(), *finding.sites)
        context.observer.report(
            replace(finding, message=f"{subject} {finding.message}", sites=sites)
        )


def _carry_out(context: Context, name: str, call: Call) -> int | None:
    if not _NEEDS_NO_DEVICE.search(name):
        _start_cuda(context, call)
    elif _STARTS_CUDA_ANYWAY.search(name):
        context.process.uses_cuda = True
    if not (export := EXPORTS.get(name)):
        raise Lacking(name)
    if export.fails_after_fault and not name.startswith("labkit"):  # so it needs a context
        if not name.endswith(_ALLOWED_IN_CALLBACKS):
            context.refuse_in_callback()
        if not call.is_for_driver:
            context.start_runtime()
    # After a fault, a call is still checked for mistakes, though it does no work.
    return export.handler(context, *export.arguments(call.arguments, context.host))


def _start_cuda(context: Context, call: Call) -> None:
    process = context.process
    if process.other_executable:
        raise Lacking(f"a way to check {process.other_executable}, which labkit did not build")
    if process.was_forked_too_late:
        why = "this process was forked after its parent began to use CUDA, so it cannot use it"
        raise Refused(Error.INITIALIZATION, why)
    is_too_early = call.is_for_driver and call.name != "cuInit" and not process.uses_cuda
    if is_too_early and process.starts_cuda_itself:
        raise Refused(Error.INITIALIZATION, "cuInit has not been called")
    process.uses_cuda = True


def _stop(context: Context, kind: Kind, why: str, fix: str = "") -> Stopped:
    option = " with `--backend gpu`" if context.process.shows_every_call else ""
    fix = fix or _GAP_FIX.format(option=option)
    message = f"{why}, so the program was stopped"
    context.observer.report(Finding(kind, "error", message, context.here(), fix))
    return Stopped(message)
