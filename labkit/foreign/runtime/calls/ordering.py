"""Streams, events and host functions."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated

from labkit.device.graphs import RecordEvent, WaitForEvent
from labkit.device.streams import Stream
from labkit.device.tasks import HostFunction
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export
from labkit.foreign.runtime.captures import Event
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, check_flags, require
from labkit.results import Finding

_LOWEST_PRIORITY, _HIGHEST_PRIORITY = 0, -5
_NON_BLOCKING = 1  # a stream's flag
_PRIORITY = 8
_ATTRIBUTES = (1, 3, _PRIORITY, 9, 10)  # of a stream. They change only its speed
_BLOCKING_SYNC, _NO_TIMING, _INTERPROCESS = 1, 2, 4  # an event's flags
_EXTERNAL = 1  # a flag: a capture is to make a node of this record or wait, and not an edge


@export(*both("StreamCreateWithPriority"))
def create_with_priority(context: Context, result: WordOut, flags: int, priority: int) -> None:
    check_flags(flags, _NON_BLOCKING)
    stream = Stream(_next_name(context), device=context.device.number, priority=_clamped(priority))
    stream.is_blocking = not flags
    result.set(context.handles.of(stream))


def _clamped(priority: int) -> int:
    return min(max(priority, _HIGHEST_PRIORITY), _LOWEST_PRIORITY)


def _next_name(context: Context) -> str:
    """Its number, and its variable if the line is like `cudaStreamCreate(&loader)`."""
    context.streams_made += 1
    line = "".join(site.source for site in context.here())
    variables = re.findall(r"StreamCreate\w*\s*\(\s*&\s*\(?([\w.>\[\]-]+)", line)
    name = f"stream {context.streams_made}"
    variable = variables[0] if len(variables) == 1 else context.assigned_name()
    return f"{name} ({variable})" if variable else name


@export("cudaStreamCreateWithFlags", "cuStreamCreate")
def create_with_flags(context: Context, result: WordOut, flags: int) -> None:
    create_with_priority(context, result, flags, 0)


@export("cudaStreamCreate")
def create(context: Context, result: WordOut) -> None:
    create_with_flags(context, result, 0)


@export(*both("StreamDestroy_v2"))
def destroy(context: Context, handle: Word) -> None:
    context.handles.destroy(stream := context.handles.get(handle, Stream))
    context.captures[:] = [each for each in context.captures if each.origin is not stream]


@export("cudaDeviceGetStreamPriorityRange", "cuCtxGetStreamPriorityRange")
def priorities(context: Context, lowest: IntOut, highest: IntOut) -> None:
    lowest.offer(_LOWEST_PRIORITY)
    highest.offer(_HIGHEST_PRIORITY)


@export(*both("StreamGetPriority"))
def priority_of(context: Context, stream: Word, result: IntOut) -> None:
    result.set(context.stream(stream).priority)


@export(*both("StreamGetFlags"))
def flags_of(context: Context, stream: Word, result: IntOut) -> None:
    result.set(0 if context.stream(stream).is_blocking else _NON_BLOCKING)


@export(*both("StreamGetDevice"))
def device_of(context: Context, stream: Word, result: IntOut) -> None:
    result.set(context.stream(stream).device)


@export(*both("StreamGetId"))
def identity_of(context: Context, stream: Word, result: WordOut) -> None:
    result.set(id(context.stream(stream)))


@export(*both("StreamSetAttribute"))
def set_attribute(context: Context, handle: Word, number: int, value: Word) -> None:
    stream = context.stream(handle)
    require(number in _ATTRIBUTES and value, f"a stream has no attribute {number}")
    if number == _PRIORITY:
        stream.priority = _clamped(*context.host.unpack("i", value))


@export(*both("StreamGetAttribute"))
def attribute(context: Context, handle: Word, number: int, result: IntOut) -> None:
    require(number in _ATTRIBUTES, f"a stream has no attribute {number}")
    if number != _PRIORITY:
        raise Lacking("a way to read a stream's attributes other than its priority")
    priority_of(context, handle, result)


def _stream_to_wait_for(context: Context, handle: int) -> Stream:
    stream = context.uncaptured_stream(handle)
    context.refuse_in_capture()
    return stream


def _event_to_wait_for(context: Context, handle: int) -> Event:
    event = context.handles.get(handle, Event)
    context.thread.device_of_call = event.device
    if event.capture:
        require(event.capture in context.captures, "the event was last recorded in a capture")
        raise event.capture.spoil(Error.CAPTURED_EVENT, "the event is part of a capture")
    context.refuse_in_capture()
    return event


@export(*both("StreamSynchronize"))
def synchronize(context: Context, stream: Word) -> None:
    context.wait_for(context.machine.work_of(_stream_to_wait_for(context, stream)))


@export(*both("EventSynchronize"))
def synchronize_event(context: Context, event: Word) -> None:
    context.wait_for(context.machine.work_of(_event_to_wait_for(context, event)))


@export(*both("StreamQuery"))
def query(context: Context, stream: Word) -> int:
    return _query(context, _stream_to_wait_for(context, stream))


@export(*both("EventQuery"))
def query_event(context: Context, event: Word) -> int:
    return _query(context, _event_to_wait_for(context, event))


def _query(context: Context, queried: Stream | Event) -> int:
    """To be told that work is over is as good as a wait, if the program looks at the answer."""
    if context.seems_busy(queried):
        return Error.NOT_READY
    context.wait_for([] if context.ignores_result() else context.machine.work_of(queried))
    return 0


def host_function_task(context: Context, function: int, *arguments: int) -> HostFunction:
    require(function, "its function is a null pointer")
    start = partial(context.host.call_on_thread, function, *arguments)
    return HostFunction(context.machine, start, context.where)


@export(*both("LaunchHostFunc"))
def host_function(context: Context, stream: Word, function: Word, data: Word) -> None:
    context.submit(stream, host_function_task(context, function, data))


@export(*both("StreamAddCallback"))
def callback(context: Context, stream: Word, function: Word, data: Word, flags: int) -> None:
    check_flags(flags)
    require(function, "its function is a null pointer")
    state = context.states[context.uncaptured_stream(stream).device]

    def start() -> Callable[[], bool]:
        return context.host.call_on_thread(function, stream, state.fault or 0, data)

    task = HostFunction(context.machine, start, context.where)
    task.runs_after_fault = True
    context.submit(stream, task)


@export("labkitAttend", fails_after_fault=False)
def attend(context: Context) -> None:
    """A thread of labkit's own stays in this call, which keeps work going between the program's."""
    context.thread.conditions.append(lambda: not context.machine.pending)


@export("cudaEventCreateWithFlags", "cuEventCreate")
def create_event_with_flags(context: Context, result: WordOut, flags: int) -> None:
    check_flags(flags, _BLOCKING_SYNC | _NO_TIMING | _INTERPROCESS)
    require(flags & _NO_TIMING or not flags & _INTERPROCESS, "a shared event cannot have timing")
    result.set(context.handles.of(Event(device=context.device.number, flags=flags)))


@export("cudaEventCreate")
def create_event(context: Context, result: WordOut) -> None:
    create_event_with_flags(context, result, 0)


@export(*both("EventDestroy_v2"))
def destroy_event(context: Context, event: Word) -> None:
    context.handles.destroy(context.handles.get(event, Event))


@export(*both("EventRecord"))
def record(context: Context, event: Word, stream: Word) -> None:
    record_with_flags(context, event, stream, 0)


@export(*both("EventRecordWithFlags"))
def record_with_flags(context: Context, handle: Word, stream_handle: Word, flags: int) -> None:
    check_flags(flags, _EXTERNAL)
    event, stream = context.handles.get(handle, Event), context.stream(stream_handle)
    why = f"the event is device {event.device}'s, and {stream.name} is device {stream.device}'s"
    require(event.device == stream.device, why, Error.INVALID_HANDLE)
    capture = context.capture_for_work(stream)
    require(capture or not flags, "the stream is not being captured", Error.ILLEGAL_STATE)
    if capture and not flags:
        event.capture, event.nodes = capture, capture.latest[stream]
    elif work := context.submit(stream_handle, RecordEvent(event, context.where)):
        event.capture, event.recorded = None, work


@export(*both("StreamWaitEvent"))
def wait_for_event(context: Context, stream_handle: Word, handle: Word, flags: int) -> None:
    check_flags(flags, _EXTERNAL)
    event, stream = context.handles.get(handle, Event), context.stream(stream_handle)
    own, theirs = context.capture_for_work(stream), event.capture
    if flags:
        require(own, "the stream is not being captured", Error.ILLEGAL_STATE)
        context.submit(stream_handle, WaitForEvent(event, context.where))
    elif theirs:
        if theirs not in context.captures:
            why = "the event was recorded in a capture that has ended"
            raise own.spoil(Error.INVALID_VALUE, why) if own else Refused(Error.INVALID_VALUE, why)
        if context.is_legacy(stream):
            raise theirs.spoil(Error.CAPTURE_IMPLICIT, "the default stream cannot join a capture")
        if own and own is not theirs:
            theirs.is_invalid = True
            raise own.spoil(Error.CAPTURE_MERGE, "the event is part of another capture")
        theirs.latest[stream] = list(dict.fromkeys([*theirs.latest.get(stream, ()), *event.nodes]))
    elif not own:
        context.machine.wait_for_event(stream, event, context.where)
    elif event.recorded:
        raise own.spoil(Error.CAPTURE_ISOLATION, "the event was recorded outside the capture")


@export(*both("EventElapsedTime_v2"))
def elapsed(context: Context, result: Annotated[Out, "f"], first: Word, second: Word) -> int:
    start, end = (context.handles.get(each, Event) for each in (first, second))
    require(not (start.capture or end.capture), "an event was captured", Error.CAPTURED_EVENT)
    records = [each.recorded for each in (start, end) if each.recorded]
    is_timed = len(records) == 2 and not (start.flags | end.flags) & _NO_TIMING
    require(is_timed, "both events must have been recorded, with timing", Error.INVALID_HANDLE)
    require(start.device == end.device, "the events are two devices'", Error.INVALID_HANDLE)
    if not all(work.is_known_to(context.machine.host_clock) for work in records):
        message = "the host has not waited for both events, so a GPU may have no time to give yet"
        fix = "call cudaEventSynchronize on the later event first"
        context.observer.report(Finding("race", "warning", message, context.here(), fix))
    if not_ready := _query(context, end) or _query(context, start):
        return not_ready
    context.observer.note("the times between events are the emulator's, and not a GPU's")
    result.set(1000 * (end.time - start.time))
    return 0
