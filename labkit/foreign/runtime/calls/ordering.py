"""Streams, events and host functions, and the capture of a stream's work as a graph."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

from labkit.device.streams import Stream
from labkit.device.tasks import HostFunction
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, export
from labkit.foreign.runtime.captures import Capture, Event
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused

_LOWEST_PRIORITY, _HIGHEST_PRIORITY = 0, -5
_NON_BLOCKING = 1  # a stream's flag
_NO_TIMING = 2  # an event's flag


@export("cudaStreamCreateWithPriority")
def create_with_priority(context: Context, result: WordOut, flags: int, priority: int) -> None:
    priority = min(max(priority, _HIGHEST_PRIORITY), _LOWEST_PRIORITY)
    stream = Stream(_next_name(context), device=context.device.number, priority=priority)
    stream.is_blocking = not flags & _NON_BLOCKING
    result.set(context.handles.of(stream))


def _next_name(context: Context) -> str:
    """Its number, and its variable if the line is like `cudaStreamCreate(&loader)`."""
    context.streams_made += 1
    line = "".join(site.source for site in context.here())
    variables = re.findall(r"StreamCreate\w*\s*\(\s*&\s*\(?([\w.>\[\]-]+)", line)
    name = f"stream {context.streams_made}"
    return f"{name} ({variables[0]})" if len(variables) == 1 else name


@export("cudaStreamCreateWithFlags", "cuStreamCreate")
def create_with_flags(context: Context, result: WordOut, flags: int) -> None:
    create_with_priority(context, result, flags, 0)


@export("cudaStreamCreate")
def create(context: Context, result: WordOut) -> None:
    create_with_flags(context, result, 0)


@export("cudaStreamDestroy", "cuStreamDestroy_v2")
def destroy(context: Context, stream: Word) -> None:
    context.handles.destroy(stream, Stream)


@export("cudaDeviceGetStreamPriorityRange")
def priorities(context: Context, lowest: IntOut, highest: IntOut) -> None:
    lowest.offer(_LOWEST_PRIORITY)
    highest.offer(_HIGHEST_PRIORITY)


@export("cudaStreamGetPriority")
def priority_of(context: Context, stream: Word, result: IntOut) -> None:
    result.set(context.stream(stream).priority)


@export("cudaStreamGetFlags")
def flags_of(context: Context, stream: Word, result: IntOut) -> None:
    result.set(0 if context.stream(stream).is_blocking else _NON_BLOCKING)


@export("cudaStreamGetDevice")
def device_of(context: Context, stream: Word, result: IntOut) -> None:
    result.set(context.stream(stream).device)


def _outside_capture(context: Context, handle: int, why: str) -> Stream:
    if capture := context.capture_for_work(stream := context.stream(handle)):
        raise capture.spoil(Error.CAPTURE_UNSUPPORTED, why)
    return stream


@export("cudaStreamSynchronize", "cuStreamSynchronize")
def synchronize(context: Context, handle: Word) -> None:
    stream = _outside_capture(context, handle, "the stream is being captured")
    context.wait_for(context.machine.work_of(stream))


@export("cudaStreamQuery")
def query(context: Context, handle: Word) -> int:
    return _query(context, _outside_capture(context, handle, "the stream is being captured"))


def _query(context: Context, asked_of: Stream | Event) -> int:
    """To be told that work is over is as good as a wait, if the program looks at the answer."""
    awaited = context.machine.work_of(asked_of)
    if not all(work.is_done for work in awaited):
        return Error.NOT_READY
    context.wait_for([] if context.ignores_result() else awaited)
    return 0


def host_function_task(context: Context, function: int, *arguments: int) -> HostFunction:
    start = partial(context.host.call_on_thread, function, *arguments)
    return HostFunction(context.machine, start, context.where)


@export("cudaLaunchHostFunc")
def host_function(context: Context, stream: Word, function: Word, data: Word) -> None:
    context.submit(stream, host_function_task(context, function, data))


@export("cudaStreamAddCallback")
def callback(context: Context, stream: Word, function: Word, data: Word) -> None:
    def start() -> Callable[[], bool]:
        return context.host.call_on_thread(function, stream, context.fault or 0, data)

    _outside_capture(context, stream, "a callback cannot be captured")
    task = HostFunction(context.machine, start, context.where)
    task.runs_after_fault = True
    context.submit(stream, task)


@export("labkitAttend", fails_after_fault=False)
def attend(context: Context) -> None:
    """A thread of labkit's own stays in this call, which keeps work going between the program's."""
    context.thread.conditions.append(lambda: not context.machine.pending)


@export("cudaEventCreateWithFlags")
def create_event_with_flags(context: Context, result: WordOut, flags: int) -> None:
    result.set(context.handles.of(Event(flags=flags)))


@export("cudaEventCreate")
def create_event(context: Context, result: WordOut) -> None:
    create_event_with_flags(context, result, 0)


@export("cudaEventDestroy")
def destroy_event(context: Context, event: Word) -> None:
    context.handles.destroy(event, Event)


@export("cudaEventRecord", "cudaEventRecordWithFlags")
def record(context: Context, handle: Word, stream_handle: Word) -> None:
    event, stream = context.handles.get(handle, Event), context.stream(stream_handle)
    event.capture = context.capture_for_work(stream)
    if event.capture:
        event.nodes, event.time = event.capture.latest[stream], None
    else:
        context.machine.record(event, stream, context.where)
        event.time = time.perf_counter()


@export("cudaStreamWaitEvent")
def wait_for_event(context: Context, stream_handle: Word, handle: Word) -> None:
    event, stream = context.handles.get(handle, Event), context.stream(stream_handle)
    if event.capture and event.capture in context.captures:
        latest = event.capture.latest
        latest[stream] = list(dict.fromkeys([*latest.get(stream, ()), *event.nodes]))
    elif not context.capture_of(stream):
        context.machine.wait_for_event(stream, event, context.where)


@export("cudaEventSynchronize")
def synchronize_event(context: Context, event: Word) -> None:
    context.wait_for(context.machine.work_of(context.handles.get(event, Event)))


@export("cudaEventQuery")
def query_event(context: Context, event: Word) -> int:
    return _query(context, context.handles.get(event, Event))


@export("cudaEventElapsedTime")
def elapsed(context: Context, result: Annotated[Out, "f"], first: Word, second: Word) -> None:
    start, end = (context.handles.get(each, Event) for each in (first, second))
    if start.time is None or end.time is None or (start.flags | end.flags) & _NO_TIMING:
        raise Refused(Error.INVALID_HANDLE, "both events must have been recorded, with timing")
    context.observer.note("the times between events are the emulator's, and not a GPU's")
    result.set(1000 * (end.time - start.time))


@export("cudaStreamBeginCapture")
def begin_capture(context: Context, handle: Word, mode: int) -> None:
    if context.is_legacy(stream := context.stream(handle)):
        raise Refused(Error.CAPTURE_UNSUPPORTED, "the default stream cannot be captured")
    if context.capture_of(stream):
        raise Refused(Error.ILLEGAL_STATE, "the stream is already being captured")
    began, thread = context.here("begins the capture"), context.calls[-1].thread
    context.captures.append(Capture(stream, mode, began, thread, latest={stream: []}))


@export("cudaStreamEndCapture")
def end_capture(context: Context, handle: Word, result: WordOut) -> None:
    if not (capture := context.capture_of(context.stream(handle))):
        raise Refused(Error.ILLEGAL_STATE, "the stream is not being captured")
    context.captures.remove(capture)
    result.set(0)
    if capture.is_invalid:
        raise Refused(Error.CAPTURE_INVALIDATED)
    if not capture.is_joined():
        raise Refused(Error.CAPTURE_UNJOINED, "the stream does not wait for all that it forked")
    result.set(context.handles.of(capture.graph))


@export("cudaStreamIsCapturing")
def capture_status(context: Context, stream: Word, result: IntOut) -> None:
    capture = context.capture_of(context.stream(stream))
    result.set(1 + capture.is_invalid if capture else 0)
