"""The emulated devices of this process, which all the libraries in it share."""

import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from labkit import emulator
from labkit.core.launch import Entry
from labkit.core.options import Options
from labkit.device.host import ThisProcess
from labkit.device.streams import Stream
from labkit.device.wording import Advice
from labkit.device.work import Task, Work
from labkit.foreign.python.choices import Choices
from labkit.foreign.python.lines import here
from labkit.foreign.python.naming import assigned_name
from labkit.foreign.python.reporting import Reporter
from labkit.foreign.runtime.card import Card
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.in_process import CudaCalls
from labkit.foreign.runtime.launching import launch_of
from labkit.foreign.runtime.states import Process
from labkit.foreign.settings import Settings, Traced
from labkit.hardware.targets import Target
from labkit.job import Binary, Value
from labkit.results import Finding, Run
from labkit.results.timeline import Timeline
from labkit.support.words import counted

_ADVICE = Advice(
    streams=(
        "have {second_lane} wait for {first_lane} before {second}, with wait_stream or with an "
        "event that is recorded after {first}"
    ),
    host="synchronize {first_lane} before {second}",
    peer_access="move the array to the device that launches the kernel",
    host_pointer="move the array to the device first",
)


class Emulation:
    """`launch`, `submit` and `wait` raise KernelError when reporting.py says that one is due."""

    def __init__(self, choices: Choices) -> None:
        self.choices, self.target, settings = (
            choices,
            Target.parse(choices.arch),
            choices.settings(),
        )
        self.observer = Reporter(settings.checking, emulator.device(choices.arch))
        self.binaries: dict[bytes, Binary] = {}  # by the fat binary that an extension registers
        # CUDA's own calls, which extensions and cuda.bindings make, are answered in this.
        self.context = Context(
            process=Process(starts_cuda_itself=True),  # until it imports a library that would
            host=ThisProcess(),
            card=Card(self.target),
            binary_for=self.binaries.get,
            settings=settings,
            observer=self.observer,
            print=lambda text: sys.stdout.write(text),
            advice=_ADVICE,
            assigned_name=assigned_name,
        )
        self.machine = self.context.machine
        self.machine.on_done = self._work_done  # the context's own would fail the device for good
        self.calls = CudaCalls(self.context, here)
        self._native_calls = 0

    def __repr__(self) -> str:
        cards = counted(len(self.machine.devices), "device")
        return f'"cuda" is the emulator, with {cards}: {self.context.card.name}, {self.target}'

    @property
    def settings(self) -> Settings:
        return self.context.settings

    @property
    def runs(self) -> list[Run]:
        return self.observer.runs

    @property
    def findings(self) -> list[Finding]:
        """Those that were said. One that was raised is in its KernelError."""
        return self.observer.findings

    @property
    def timeline(self) -> Timeline:
        """Of the work since `labkit.emulate` was last called, for `draw_streams`."""
        return self.observer.timeline or Timeline()

    def choose(self, choices: Choices, trace: Traced = False) -> None:
        """For later work. The devices stay as they are."""
        self.choices, self.context.settings = choices, choices.settings(trace)
        self.observer.checking = self.settings.checking
        self.timeline.clear()

    def stream(self, handle: int, device: int = 0) -> Stream:
        """Libraries pass streams to each other as CUDA's handles, and 0 is the default stream."""
        if handle == 0:
            return self.machine.devices[device].default_stream
        return self.context.handles.get(handle, Stream)

    def launch(
        self, stream: Stream, name: str, entry: Entry, options: Options, parameters: list[Value]
    ) -> Work | None:
        """The parameters are bytes, in which a pointer is the address that the program holds."""
        entry.check_fit(options, None)
        job = entry.job(name, options, [], parameters)
        return self.submit(stream, launch_of(self.context, entry.binary, job, options, here()))

    def submit(self, stream: Stream, task: Task) -> Work | None:
        """None in a capture. Otherwise it has usually run, but the host does not know that."""
        with self.machine.lock:
            work = self.context.submit_from(threading.get_ident(), stream, task)
            self.machine.advance()
        self.machine.attend_in_background()
        self.raise_error()
        return work

    def wait(self, awaited: Iterable[Work]) -> None:
        self.machine.wait(awaited, here())
        self.context.take_output()
        self.raise_error()

    def wait_for_all(self) -> None:
        self.wait([work for each in self.machine.devices for work in self.machine.work_of(each)])

    def untimed(self, function: Callable[[], object]) -> float:
        """In the place of a library's benchmark."""
        self.observer.note("labkit times nothing, so a benchmark runs once and gives nan")
        function()
        self.wait_for_all()
        return math.nan

    def call(self, name: str, *arguments: Any) -> Any:
        """One of CUDA's calls, as `CudaCalls.call` makes it."""
        with self.native_call():
            return self.calls.call(name, *arguments)

    def raise_error(self) -> None:
        """If one is due. Call it after giving a finding to the observer."""
        if not self._native_calls and (error := self.observer.take_error()):
            raise error

    @contextmanager
    def native_call(self) -> Iterator[None]:
        """An exception cannot pass through C or C++ frames, so an error waits until the end."""
        self._native_calls += 1
        try:
            with self.calls.raising():
                yield
        finally:
            self._native_calls -= 1
            self.raise_error()

    def _work_done(self, work: Work) -> None:
        self.observer.work_done(work)
        self.calls.protect_pages()
        if work.run:
            self.context.unprinted += work.run.stdout
