"""Capturing the work of streams as a graph."""

import struct

from labkit.device.graphs import Graph, Node
from labkit.foreign.runtime.api import IntOut, Word, WordOut, both, export
from labkit.foreign.runtime.calls.graphs import graph_of, nodes_in
from labkit.foreign.runtime.captures import GLOBAL, RELAXED, Capture
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, check_flags, require

_NOT_CAPTURING, _ACTIVE, _INVALIDATED = range(3)
_REPLACE = 1  # a flag, for a stream's dependencies


def _check_mode(mode: int) -> None:
    require(GLOBAL <= mode <= RELAXED, f"there is no mode {mode}")


def _begin(context: Context, handle: int, mode: int, graph: Graph, after: list[Node]) -> None:
    _check_mode(mode)
    if context.is_legacy(stream := context.stream(handle)):
        raise Refused(Error.CAPTURE_UNSUPPORTED, "the default stream cannot be captured")
    if context.capture_of(stream):
        raise Refused(Error.ILLEGAL_STATE, "the stream is already being captured")
    began, thread = context.here("begins the capture"), context.calls[-1].thread
    context.captures.append(Capture(stream, mode, began, thread, graph, {stream: after}))


@export(*both("StreamBeginCapture_v2"))
def begin(context: Context, handle: Word, mode: int) -> None:
    _begin(context, handle, mode, Graph(), [])


@export(*both("StreamBeginCaptureToGraph"))
def begin_in_graph(
    context: Context, handle: Word, into: Word, after: Word, edges: Word, count: Word, mode: int
) -> None:
    graph = graph_of(context, into)
    _begin(context, handle, mode, graph, nodes_in(context, graph, after, count, edges))


def _capture_of(context: Context, handle: int) -> Capture:
    if not (capture := context.capture_of(context.stream(handle))):
        raise Refused(Error.ILLEGAL_STATE, "the stream is not being captured")
    return capture


@export(*both("StreamEndCapture"))
def end(context: Context, handle: Word, result: WordOut) -> None:
    capture = _capture_of(context, handle)
    result.offer(0)
    if context.stream(handle) is not capture.origin:
        raise capture.spoil(Error.CAPTURE_UNMATCHED, "another stream began the capture")
    context.captures.remove(capture)
    if capture.mode != RELAXED and capture.thread != context.calls[-1].thread:
        raise Refused(Error.CAPTURE_WRONG_THREAD, "another thread began the capture")
    if capture.is_invalid:
        raise Refused(Error.CAPTURE_INVALIDATED)
    if not capture.is_joined():
        raise Refused(Error.CAPTURE_UNJOINED, "the stream does not wait for all that it forked")
    if capture.escaped:
        context.captured_by.update((node.task, capture) for node in capture.graph.nodes)
    result.offer(context.handles.of(capture.graph))


@export(*both("StreamIsCapturing"))
def status_of(context: Context, handle: Word, result: IntOut) -> None:
    if context.capture_that_blocks(stream := context.stream(handle)):
        raise Refused(Error.CAPTURE_IMPLICIT)
    if capture := context.capture_of(stream):
        result.set(_INVALIDATED if capture.is_invalid else _ACTIVE)
    else:
        result.set(_NOT_CAPTURING)


@export(*both("StreamGetCaptureInfo_v3"))
def about_capture(
    context: Context,
    handle: Word,
    status: IntOut,
    identity: WordOut,
    graph: WordOut,
    after: WordOut,
    edges: WordOut,
    count: WordOut,
) -> None:
    require(after.address or not edges.address, "it asks for the edges without their nodes")
    status_of(context, handle, status)
    capture = context.capture_of(stream := context.stream(handle))
    if not capture or capture.is_invalid:
        return
    handles = [context.handles.of(node) for node in capture.latest[stream]]
    identity.offer(context.handles.of(capture))
    graph.offer(context.handles.of(capture.graph))
    after.offer(context.host.string(struct.pack(f"{len(handles)}Q", *handles)))
    edges.offer(context.host.string(bytes(8 * len(handles))))
    count.offer(len(handles))


@export(*both("StreamUpdateCaptureDependencies_v2"))
def change_dependencies(
    context: Context, handle: Word, after: Word, edges: Word, count: Word, flags: int
) -> None:
    check_flags(flags, _REPLACE)
    capture, stream = _capture_of(context, handle), context.stream(handle)
    kept = [] if flags else capture.latest[stream]
    added = nodes_in(context, capture.graph, after, count, edges)
    capture.latest[stream] = list(dict.fromkeys([*kept, *added]))


@export(*both("ThreadExchangeStreamCaptureMode"), fails_after_fault=False)
def exchange_mode(context: Context, mode: IntOut) -> None:
    require(mode.address, "the pointer to the mode is null")
    (wanted,) = context.host.unpack("i", mode.address)
    _check_mode(wanted)
    mode.set(context.thread.capture_mode)
    context.thread.capture_mode = wanted
