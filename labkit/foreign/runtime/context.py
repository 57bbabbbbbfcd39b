"""All that the stand-in knows of one process that makes CUDA's calls."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from labkit.device.guard import Guard
from labkit.device.host import Host
from labkit.device.launches import Launch
from labkit.device.machine import Machine
from labkit.device.streams import Device, Stream
from labkit.device.wording import Advice
from labkit.device.work import Task, Where, Work
from labkit.foreign.observer import Observer
from labkit.foreign.runtime.api import PER_THREAD_SUFFIXES, Call
from labkit.foreign.runtime.captures import RELAXED, Capture
from labkit.foreign.runtime.card import Card
from labkit.foreign.runtime.errors import Error, Refused, Stopped, error_for
from labkit.foreign.runtime.modules import Function, Module
from labkit.foreign.settings import Settings
from labkit.job import Binary
from labkit.results import Finding, Site
from labkit.results.findings import Dim3

Thing = TypeVar("Thing")
_LEGACY, _PER_THREAD = 1, 2  # the handles of the default streams


class Handles:
    """The numbers by which the program knows streams, events, graphs and the like."""

    def __init__(self) -> None:
        self._things: dict[int, object] = {}
        self._numbers: dict[object, int] = {}
        self._unused = itertools.count(0x1000, 0x10)

    def of(self, thing: object) -> int:
        if thing not in self._numbers:
            self._numbers[thing] = next(self._unused)
            self._things[self._numbers[thing]] = thing
        return self._numbers[thing]

    def get(self, handle: int, kind: type[Thing]) -> Thing:
        if not isinstance(thing := self._things.get(handle), kind):
            why = f"its {kind.__name__.lower()} was never created, or has been destroyed"
            raise Refused(Error.INVALID_HANDLE, why)
        return thing

    def destroy(self, handle: int, kind: type) -> None:
        del self._numbers[self.get(handle, kind)], self._things[handle]


@dataclass
class HostThread:
    device: int = 0
    last_error: int = 0
    unnoticed: list[tuple[Error, Finding]] = field(default_factory=list)  # see lost_work.py
    streams: dict[int, Stream] = field(default_factory=dict)  # its own default one, by device
    configurations: list[tuple[Dim3, Dim3, int, int, Call]] = field(default_factory=list)
    launched_by: Call | None = None  # the <<<...>>> whose launch is the next call
    # Its present call returns once all these are true, and first does those.
    conditions: list[Callable[[], bool]] = field(default_factory=list)
    last_steps: list[Callable[[], object]] = field(default_factory=list)
    outcome: tuple[str, int, int] | None = None  # of a call that waits: its name, result and error


@dataclass
class Process:
    is_child: bool = False
    other_executable: Path | None = None  # if it runs one that is not the program
    registrations: list[Call] = field(default_factory=list)  # of its modules, kernels and variables
    uses_cuda: bool = False
    was_forked_too_late: bool = False


@dataclass
class Context:
    process: Process
    host: Host
    card: Card
    binary_for: Callable[[bytes], Binary | None]  # given a fat binary
    settings: Settings
    observer: Observer
    print: Callable[[str], object]  # as if the program had
    seconds_left: Callable[[], float] | None = None  # if the whole program has a time-out
    advice: Advice = field(default_factory=Advice)

    def __post_init__(self) -> None:
        self.machine = Machine(self.settings.devices, self.host, self.advice, self._work_done)
        self.memory = self.machine.memory
        self.calls: list[Call] = []  # the last is being answered, within the others
        self.guard: Guard | None = None  # where the host's own accesses can be watched
        self.handles = Handles()
        self.modules: list[Module] = []
        self.functions: dict[int, Function] = {}  # by host address, as are the variables
        self.variables: dict[int, tuple[Module, str]] = {}
        self.captures: list[Capture] = []
        self.streams_made = 0
        self.device_flags = 0
        self.unprinted = ""  # what kernels printed, which a GPU shows when the host next waits
        self.fault: Error | None = None  # that ended a kernel
        self.has_seen_fault = False
        self.threads: dict[int, HostThread] = defaultdict(HostThread)

    @property
    def thread(self) -> HostThread:
        return self.threads[self.calls[-1].thread]

    @property
    def device(self) -> Device:
        return self.machine.devices[self.thread.device]

    @property
    def where(self) -> Where:
        """For the line of the present call to be looked up later."""
        return (self.thread.launched_by or self.calls[-1]).where

    def here(self, note: str = "") -> tuple[Site, ...]:
        return self.where(note)

    def ignores_result(self) -> bool:
        """Whether the program never looks at what the present call returns."""
        return self.calls[-1].is_result_ignored()

    def function(self, address: int) -> Function:
        if address not in self.functions:
            raise Refused(Error.INVALID_HANDLE, "that function is not a kernel")
        return self.functions[address]

    def stream(self, handle: int) -> Stream:
        if not handle:
            handle = _PER_THREAD if self.calls[-1].name.endswith(PER_THREAD_SUFFIXES) else _LEGACY
        if handle == _LEGACY:
            return self.device.default_stream
        if handle != _PER_THREAD:
            return self.handles.get(handle, Stream)
        thread, number = self.thread, list(self.threads).index(self.calls[-1].thread) + 1
        fresh = Stream(f"the default stream of thread {number}", device=thread.device)
        return thread.streams.setdefault(thread.device, fresh)

    def is_legacy(self, stream: Stream) -> bool:
        return stream is self.machine.devices[stream.device].default_stream

    def submit(self, handle: int, task: Task) -> Work | None:
        """None if a capture has taken it."""
        stream = self.stream(handle)
        if capture := self.capture_for_work(stream):
            node = capture.graph.add(task, stream.device, capture.latest[stream])
            capture.latest[stream] = [node]
            return None
        if isinstance(task, Launch) and self.is_legacy(stream):
            self._warn_of_escape(task)
        return self.machine.submit(stream, task)

    def _warn_of_escape(self, launch: Launch) -> None:
        for capture in (each for each in self.captures if each.thread == self.calls[-1].thread):
            message = (
                f"{launch.name} is launched on the default stream while {capture.origin.name} is "
                "being captured. So it runs now, once, and the graph leaves it out"
            )
            sites = (*self.here(f"launches {launch.name}"), *capture.began)
            fix = "pass the stream that is being captured to this launch too"
            self.observer.report(Finding("race", "warning", message, sites, fix))

    def capture_of(self, stream: Stream) -> Capture | None:
        return next((each for each in self.captures if stream in each.latest), None)

    def capture_for_work(self, stream: Stream) -> Capture | None:
        """For a stream that is about to get work."""
        for capture in self.captures if self.is_legacy(stream) else ():
            if any(each.is_blocking and each.device == stream.device for each in capture.latest):
                why = "the default stream would have to wait for one that is being captured"
                raise capture.spoil(Error.CAPTURE_IMPLICIT, why)
        if (own := self.capture_of(stream)) and own.is_invalid:
            raise Refused(Error.CAPTURE_INVALIDATED)
        return own

    def refuse_in_capture(self, even_if_relaxed: bool = False) -> None:
        for capture in self.captures:
            if even_if_relaxed or capture.mode != RELAXED:
                raise capture.spoil(Error.CAPTURE_UNSUPPORTED, "a stream is being captured")

    def wait_for(self, awaited: Iterable[Work], task: Task | None = None) -> None:
        """The present call returns only once that work, and then the host's own task, are over.

        The host then also learns what the kernels printed, and whether one failed.
        """
        self.return_after(self.machine.begin_wait(awaited, task or Task("a wait", self.where)))
        self.thread.last_steps.append(self.take_output)

    def return_after(self, work: Work) -> None:
        """By itself, this orders nothing."""
        self.thread.conditions.append(lambda: work.is_done)

    def take_output(self) -> None:
        self.print(self.unprinted)
        self.unprinted, self.has_seen_fault = "", bool(self.fault)

    def _work_done(self, work: Work) -> None:
        if run := work.run:
            self.observer.launched(run, lambda: work.task.where(f"launches {run.kernel}"))
            self.unprinted += run.stdout
        for finding in work.findings:
            self.observer.report(finding)
        if run and run.ended_early and run.findings[-1].kind in ("unsupported", "limit"):
            raise Stopped
        if work.fault:
            self.fault = error_for(work.fault)
            for device in self.machine.devices:
                device.has_failed = True
