"""All that the stand-in knows of one process that makes CUDA's calls."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from labkit.device.graphs import Graph, Node
from labkit.device.guard import Guard
from labkit.device.host import Host
from labkit.device.launches import Launch
from labkit.device.machine import Machine
from labkit.device.memory import Allocation
from labkit.device.streams import Device, Event, Stream
from labkit.device.transfers import Copy
from labkit.device.wording import Advice
from labkit.device.work import Task, Where, Work
from labkit.foreign.observer import Observer
from labkit.foreign.runtime.api import PER_THREAD_SUFFIXES, Call
from labkit.foreign.runtime.captures import Capture
from labkit.foreign.runtime.card import Card
from labkit.foreign.runtime.errors import Error, Lacking, Refused, Stopped, error_for, require
from labkit.foreign.runtime.handles import Handles
from labkit.foreign.runtime.modules import Function, Module
from labkit.foreign.runtime.states import DeviceState, HostThread, Pool, Process
from labkit.foreign.runtime.unguarded import UnguardedEnds
from labkit.foreign.settings import Settings
from labkit.job import Binary
from labkit.results import Site
from labkit.support.words import counted

_LEGACY, _PER_THREAD = 1, 2  # the handles of the default streams


@dataclass
class Context:
    process: Process
    host: Host
    card: Card
    binary_for: Callable[[bytes], Binary | None]  # given a fat binary or a cubin
    settings: Settings
    observer: Observer
    print: Callable[[str], object]  # as if the program had
    seconds_left: Callable[[], float] | None = None  # if the whole program has a time-out
    advice: Advice = field(default_factory=Advice)
    assigned_name: Callable[[], str | None] = lambda: None  # of what a Python line is making

    def __post_init__(self) -> None:
        self.machine = Machine(self.settings.devices, self.host, self.advice, self._work_done)
        self.memory, self.machine.timeline = self.machine.memory, self.observer.timeline
        self.calls: list[Call] = []  # the last is being answered, within the others
        self.guard: Guard | None = None  # where the host's own accesses can be watched
        self.unguarded = UnguardedEnds(self.machine)
        self.freed_while_registered: set[int] = set()  # by address
        self.reported_busy = WeakSet[Stream | Event]()  # by the latest query of each
        self.handles = Handles()
        self.functions: dict[int, Function] = {}  # by host address, or else by handle
        self.variables: dict[int, tuple[Module, str]] = {}  # by host address
        self.pools: dict[Allocation, Pool] = {}
        self.captures: list[Capture] = []
        self.captured_by = WeakKeyDictionary[Task, Capture]()  # for captures that work escaped
        self.streams_made = 0
        self.states = [DeviceState(n, self.card.limits) for n in range(self.settings.devices)]
        self.unprinted = ""  # what kernels printed, which a GPU shows when the host next waits
        self.threads: dict[int, HostThread] = defaultdict(HostThread)

    @property
    def thread(self) -> HostThread:
        return self.threads[self.calls[-1].thread]

    @property
    def device(self) -> Device:
        """That of the thread's current context."""
        thread = self.thread
        if not thread.contexts:
            if self.calls[-1].is_for_driver and self.process.starts_cuda_itself:
                raise Refused(Error.INVALID_CONTEXT, "this thread has no current context")
            thread.make_current(self.states[thread.device].primary)
        if thread.contexts[-1].is_destroyed:
            raise Refused(Error.CONTEXT_DESTROYED, "another thread has destroyed its context")
        state = self.states[thread.device]
        if state.context is not thread.contexts[-1]:
            if any(each.device == thread.device for each in self.memory.live):
                raise Lacking("two contexts that are in use on one device")
            state.context = thread.contexts[-1]
        return self.machine.devices[thread.device]

    @property
    def state(self) -> DeviceState:
        return self.states[self.device.number]

    @property
    def fault(self) -> Error | None:
        """On any device."""
        return next((each.fault for each in self.states if each.fault), None)

    def start_runtime(self) -> None:
        """The runtime takes the thread's current context, or else the device's primary one."""
        state = self.state
        state.is_used_by_runtime |= state.context is state.primary

    def state_of(self, device: int) -> DeviceState:
        if not 0 <= device < len(self.states):
            there = counted(len(self.states), "device")
            why = f"there is no device {device}, since labkit emulates {there}. --devices sets that"
            raise Refused(Error.INVALID_DEVICE, why)
        return self.states[device]

    @property
    def where(self) -> Where:
        """For the line of the present call to be looked up later."""
        return self.calls[-1].where

    def here(self, note: str = "") -> tuple[Site, ...]:
        return self.where(note)

    def ignores_result(self) -> bool:
        """Whether the program never looks at what the present call returns."""
        return self.calls[-1].is_result_ignored()

    def function(self, address: int) -> Function:
        require(address in self.functions, "that function is not a kernel", Error.INVALID_HANDLE)
        return self.functions[address]

    def stream(self, handle: int) -> Stream:
        if not handle:
            handle = _PER_THREAD if self.calls[-1].name.endswith(PER_THREAD_SUFFIXES) else _LEGACY
        if handle == _LEGACY:
            return self.device.default_stream
        if handle != _PER_THREAD:
            stream = self.handles.get(handle, Stream)
            self.thread.device_of_call = stream.device
            return stream
        device, number = self.device.number, list(self.threads).index(self.calls[-1].thread) + 1
        fresh = Stream(f"the default stream of thread {number}", device=device)
        return self.thread.streams.setdefault(device, fresh)

    def is_legacy(self, stream: Stream) -> bool:
        return stream is self.machine.devices[stream.device].default_stream

    def submit(self, handle: int, task: Task, after: Iterable[Work] = ()) -> Work | None:
        """None if a capture has taken it."""
        return self.submit_from(self.calls[-1].thread, self.stream(handle), task, after)

    def submit_from(
        self, thread: int, stream: Stream, task: Task, after: Iterable[Work] = ()
    ) -> Work | None:
        if capture := self.capture_for_work(stream):
            node = self.add_node(capture.graph, task, stream.device, capture.latest[stream])
            capture.latest[stream] = [node]
            return None
        work = self.machine.submit(stream, task, after)
        for capture in (each for each in self.captures if each.thread == thread):
            if isinstance(task, Launch) and self.is_legacy(stream):  # it was given no stream
                self.observer.report(capture.escape_finding(work))
            else:
                capture.note_escape(work)
        return work

    def add_node(self, graph: Graph, task: Task, device: int, after: Iterable[Node]) -> Node:
        if isinstance(task, Copy):
            task.watch_pageable_memory()
        return graph.add(task, device, after)

    def capture_of(self, stream: Stream) -> Capture | None:
        return next((each for each in self.captures if stream in each.latest), None)

    def capture_that_blocks(self, stream: Stream) -> Capture | None:
        """The default stream cannot wait for a stream that is being captured."""
        for capture in self.captures if self.is_legacy(stream) else ():
            if any(each.is_blocking and each.device == stream.device for each in capture.latest):
                return capture
        return None

    def capture_for_work(self, stream: Stream) -> Capture | None:
        """For a stream that is about to get work."""
        if capture := self.capture_that_blocks(stream):
            why = "the default stream would have to wait for one that is being captured"
            raise capture.spoil(Error.CAPTURE_IMPLICIT, why)
        if (own := self.capture_of(stream)) and own.is_invalid:
            raise Refused(Error.CAPTURE_INVALIDATED)
        return own

    def uncaptured_stream(self, handle: int) -> Stream:
        """For a call that a capture cannot take."""
        if capture := self.capture_for_work(stream := self.stream(handle)):
            raise capture.spoil(Error.CAPTURE_UNSUPPORTED, "the stream is being captured")
        return stream

    def refuse_in_capture(self) -> None:
        """For the calls that CUDA counts as unsafe while any stream is being captured."""
        for capture in self.captures:
            if capture.forbids_unsafe_calls(self.calls[-1].thread, self.thread.capture_mode):
                raise capture.spoil(Error.CAPTURE_UNSUPPORTED, "a stream is being captured")

    def refuse_in_callback(self) -> None:
        if self.host.runs_callback_on(self.calls[-1].thread):
            raise Refused(Error.NOT_PERMITTED, "a host function or a callback must not call CUDA")

    def wait_for(self, awaited: Iterable[Work], task: Task | None = None) -> None:
        """The present call returns only once that work, and then the host's own task, are over.

        The host then also learns what the kernels printed, and whether one failed.
        """
        self.return_after(self.machine.begin_wait(awaited, task or Task("a wait", self.where)))
        state = self.states[self.thread.device_of_call]
        self.thread.last_steps += [self.take_output, partial(_learn_of_fault, state)]

    def seems_busy(self, queried: Stream | Event) -> bool:
        """Work takes no time here. But a program must cope with the answer that a GPU is busy, so
        it gets that answer once, unless it has waited."""
        machine = self.machine
        awaited = [w for w in machine.work_of(queried) if not w.is_known_to(machine.host_clock)]
        is_first = awaited and machine.history and queried not in self.reported_busy
        if is_first or not all(work.is_done for work in awaited):
            self.reported_busy.add(queried)
            return True
        self.reported_busy.discard(queried)
        return False

    def return_after(self, work: Work) -> None:
        """By itself, this orders nothing."""
        self.thread.conditions.append(lambda: work.is_done)

    def take_output(self) -> None:
        self.print(self.unprinted)
        self.unprinted = ""

    def _work_done(self, work: Work) -> None:
        if run := work.run:
            self.observer.launched(run, lambda: work.task.where(f"launches {run.kernel}"))
            self.unprinted += run.stdout
        for finding in work.findings:
            self.observer.report(finding)
        if isinstance(work.task, Copy):
            self._copy_done(work, work.task)
        if run and run.ended_early and run.findings[-1].kind in ("unsupported", "limit"):
            raise Stopped
        if work.fault:
            self.states[work.device].fault = error_for(work.fault)
            self.machine.devices[work.device].has_failed = True

    def _copy_done(self, work: Work, copy: Copy) -> None:
        if self.process.shows_every_call:
            self.unguarded.add(work, copy)
        places = [each.placement if each else "pageable" for each in (copy.out_of, copy.into)]
        if places[0] in ("pageable", "pinned") and places[1] == "device":
            for earlier in self.states[work.device].staged_copies:
                is_no_larger = math.prod(earlier.extent) <= math.prod(copy.extent)
                if earlier is not copy and is_no_larger and not earlier.outlasted_by:
                    earlier.outlasted_by = work


def _learn_of_fault(state: DeviceState) -> None:
    state.has_seen_fault = bool(state.fault)
