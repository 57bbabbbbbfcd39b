"""CUDA's rules for copies and fills: which are refused, and which make the host wait."""

import copy as copying
from dataclasses import replace

from labkit.device.memory import Allocation
from labkit.device.streams import Stream
from labkit.device.transfers import Copy, Extent, Fill, Place, touches
from labkit.device.work import Task, Work
from labkit.foreign.runtime.api import Word
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, require
from labkit.results import Finding

HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, DEFAULT = range(5)
_SYNC_MEMOPS = 0x80  # a device's flag
_CAVEAT = "{} returns before it is over, although its name has no Async"


class NoBytes(Task):
    """An empty copy or fill, which CUDA leaves out altogether."""


def copy(context: Context, target: Place, source: Place, extent: Extent, direction: int) -> Task:
    if not HOST_TO_HOST <= direction <= DEFAULT:
        raise Refused(Error.INVALID_DIRECTION, f"{direction} is not a cudaMemcpyKind")
    if 0 in extent:
        return NoBytes("the copy", context.where)
    target = _checked(target, extent, direction in (HOST_TO_DEVICE, DEVICE_TO_DEVICE))
    source = _checked(source, extent, direction in (DEVICE_TO_HOST, DEVICE_TO_DEVICE))
    task = Copy(context.memory, target, source, extent, context.where)
    _check_direction(context, task, direction)
    _check_overlap(context, task)
    return task


def _check_direction(context: Context, task: Copy, direction: int) -> None:
    on_host = {
        "target": task.into if direction in (HOST_TO_HOST, DEVICE_TO_HOST) else None,
        "source": task.out_of if direction in (HOST_TO_HOST, HOST_TO_DEVICE) else None,
    }
    for side, allocation in on_host.items():
        if allocation and _is_on_device(allocation):
            message = (
                f"the copy's direction puts its {side} on the host, but {allocation.region.name} "
                "is device memory. An H100 copies it all the same, though CUDA does not promise to"
            )
            fix = "the target comes first and the source second: check them against the direction"
            context.observer.report(Finding("fault", "warning", message, context.here(), fix))


def _check_overlap(context: Context, task: Copy) -> None:
    if task.into and task.into is task.out_of and task.target.address != task.source.address:
        (read,) = touches(task.out_of, task.source, task.extent, 0)
        (written,) = touches(task.into, task.target, task.extent, 0)
        if len(read.overlaps(written.starts, written.ends)[0]):
            message = (
                f"the copy's source and target overlap in {read.name}, so it may overwrite bytes "
                "before it has read them"
            )
            fix = "copy to another buffer, and then back"
            context.observer.report(Finding("race", "error", message, context.here(), fix))


def fill(context: Context, target: Place, extent: Extent, value: int, size: int) -> Task:
    """With elements of that size."""
    if 0 in extent:
        return NoBytes("the fill", context.where)
    require(extent[1] == 1 or target.pitch >= extent[0], "its rows are longer than their pitch")
    rows = target.slice_pitch // (target.pitch or 1)
    require(extent[2] == 1 or extent[1] <= rows, "its slices have more rows than the allocation's")
    require(target.address % size == 0, f"its address is not a multiple of {size}")
    element = (value % 256**size).to_bytes(size, "little")
    return Fill(context.memory, _checked(target, extent, True), extent, element, context.where)


def _checked(place: Place, extent: Extent, must_be_allocated: bool) -> Place:
    if extent[1] > 1 and place.pitch < extent[0]:
        why = f"its rows have {extent[0]} bytes, but a pitch of {place.pitch}"
        raise Refused(Error.INVALID_PITCH, why)
    return replace(place, must_be_allocated=must_be_allocated)


def _is_on_device(allocation: Allocation | None) -> bool:
    return allocation is not None and allocation.placement == "device"


def submit(context: Context, task: Task) -> None:
    """For cudaMemcpy and cudaMemset, which wait less than their names suggest."""
    if not isinstance(task, Copy | Fill):
        return None
    if isinstance(task, Copy) and task.into and task.out_of:
        sides = task.into, task.out_of
        if all(map(_is_on_device, sides)) and len(ends := {each.device for each in sides}) > 1:
            return _submit_between_devices(context, task, ends | {context.device.number})
    earlier = context.machine.work_of(context.uncaptured_stream(0))
    work = context.submit(0, task)
    assert work
    if not _is_on_device(task.into) or context.state.flags & _SYNC_MEMOPS:
        context.wait_for([work])
    elif isinstance(task, Fill):
        task.caveat = _CAVEAT.format("A fill of device memory")
    elif _is_on_device(task.out_of):
        task.caveat = _CAVEAT.format("A copy within device memory")
    elif task.out_of:
        context.wait_for([work])
    else:  # it returns once the source has been copied to a staging buffer
        task.caveat = _CAVEAT.format("A copy from pageable memory to the device")
        context.state.staged_copies.append(task)
        context.wait_for(earlier)
        context.return_after(work)


def _submit_between_devices(context: Context, task: Copy, numbers: set[int]) -> None:
    """The host does not wait for it, but it comes between all the work of those devices."""
    machine, own = context.machine, context.uncaptured_stream(0)
    devices = [machine.devices[number] for number in numbers]
    work = machine.submit(own, task, [each for d in devices for each in machine.work_of(d)])
    task.caveat = _CAVEAT.format("A copy between two devices")
    for stream in [*(each.default_stream for each in devices), *context.handles.every(Stream)]:
        if stream.device in numbers and not context.capture_of(stream):
            machine.submit(stream, Task("a wait", context.where), [work])


def submit_async(context: Context, task: Task, stream: Word) -> None:
    """For cudaMemcpyAsync, which is not always asynchronous."""
    if isinstance(task, NoBytes):
        return
    if not ((work := context.submit(stream, task)) and isinstance(task, Copy)):
        return
    if _holds_host_back(task):
        context.wait_for([work])
    elif not task.out_of:
        task.stage()


def _holds_host_back(task: Copy) -> bool:
    sides = [each.placement if each else "pageable" for each in (task.into, task.out_of)]
    return not task.into or not {"device", "managed"} & set(sides)


def begin_in_graph(context: Context, nodes: list[Work]) -> None:
    """A graph's launch treats its copies as cudaMemcpyAsync would at that moment."""
    awaited: list[Work] = []
    for work in nodes:
        if not isinstance(task := work.task, Copy):
            continue
        if _holds_host_back(task) or (awaited and not task.out_of):
            awaited.append(work)
        elif not (task.out_of or task.has_lost_buffer()):
            work.task = staged = copying.copy(task)  # an earlier launch may still be waiting to run
            staged.stage()
    if awaited:
        context.wait_for(awaited)
