"""What faults.cpp says when the program crashes, or touches a page that labkit has protected."""

from dataclasses import replace
from signal import SIGSEGV
from typing import Annotated

from labkit.device.memory import Allocation
from labkit.emulator import AFTER_LAST_USE
from labkit.foreign.observer import crash_finding
from labkit.foreign.runtime.api import Out, Word, export
from labkit.foreign.runtime.context import Context
from labkit.results import Finding, Site
from labkit.support.pages import READ_WRITE

_NO_ADDRESS = 128  # the signal's code where the processor does not say which was at fault
_CRASH, _TRY_AGAIN, _STEP = range(3)


def protect_pages(context: Context) -> None:
    assert context.guard
    for change in context.guard.changes():
        context.host.run("labkit_protect", *change)


@export("labkitFaulted", fails_after_fault=False)
def faulted(context: Context, address: Word, writes: Word, harmless: Annotated[Out, "3Q"]) -> int:
    guard = context.guard
    if not (guard and (allocation := guard.guards(address))):
        return _CRASH
    if allocation.placement == "registered" and len(context.calls) > 1:
        guard.open(allocation, allocation.region.base, allocation.size)  # for a copy or a launch
    else:
        _judge(context, allocation, address, 1, writes)
    protect_pages(context)
    if (protection := guard.protection_at(allocation, address)) == READ_WRITE:
        return _TRY_AGAIN
    around = guard.harmless_around(allocation, address, bool(writes))
    harmless.set(around.start, around.stop, protection)
    return _STEP


@export("labkitWillTouch", fails_after_fault=False)
def will_touch(context: Context, address: Word, size: Word, writes: Word) -> None:
    allocation = context.memory.holding(address)
    if context.guard and allocation and allocation.placement != "device":
        context.guard.open(allocation, address, size)
        _judge(context, allocation, address, size, writes)


@export("labkitWillFree", fails_after_fault=False)
def will_free(context: Context, address: Word) -> None:
    """The C library is about to free memory that was once registered."""
    allocation = context.memory.holding(address)
    if allocation and allocation.placement == "registered":
        _judge(context, allocation, allocation.region.base, allocation.size, True)
        message = f"host code frees {allocation.region.name}, which is still registered"
        sites, fix = context.here("frees it"), "call cudaHostUnregister first"
        context.observer.report(Finding("lifetime", "warning", message, sites, fix))
        context.machine.history.forget_region(allocation.region.base)
        context.memory.free(allocation, sites)
        context.freed_while_registered.add(allocation.region.base)
        protect_pages(context)


def _judge(context: Context, allocation: Allocation, address: int, size: int, writes: int) -> None:
    assert context.guard
    for finding in context.guard.judge(allocation, address, size, bool(writes), context.where):
        context.observer.report(finding)


@export("labkitCrashed", fails_after_fault=False)
def crashed(
    context: Context, signal: int, code: int, address: Word, registers: Word, size: Word
) -> None:
    suspects = [address]
    if code == _NO_ADDRESS:
        suspects = list(context.host.unpack(f"{min(size // 8, 32)}Q", registers))
    for each in suspects if signal == SIGSEGV else ():
        if allocation := context.memory.at(each):
            return context.observer.report(_touched(allocation, each, context.here()))
    within = context.calls[-2].name if len(context.calls) > 1 else ""
    detail = f" at address {address:#x}" * (signal == SIGSEGV and code != _NO_ADDRESS)
    detail += f", within {within}" * bool(within)
    finding = crash_finding(signal, detail, context.here())
    if not context.process.is_child:
        context.observer.report(finding)
    elif context.process.uses_cuda:  # its parent may expect this, as a death test does
        message = f"a child of {finding.message}"
        context.observer.report(replace(finding, severity="warning", message=message))


def _touched(allocation: Allocation, address: int, here: tuple[Site, ...]) -> Finding:
    what, sites = f"host code touches {allocation.describe(address)}", (*here, *allocation.history)
    if allocation.freed is not None:
        return Finding("lifetime", "error", f"{what}, which was freed", sites, AFTER_LAST_USE)
    if allocation.placement != "device":
        message = f"{what}, which has {allocation.size} bytes"
        return Finding("out-of-bounds", "error", message, sites, "guard the index")
    fix = "copy it to the host with cudaMemcpy, or allocate it with cudaMallocManaged"
    return Finding("out-of-bounds", "error", f"{what}, which is device memory", sites, fix)
