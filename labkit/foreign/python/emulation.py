"""The emulated devices of this process, which all the libraries in it share."""

import sys
from collections.abc import Callable, Iterable

from labkit.core.launch import Entry
from labkit.core.options import Options
from labkit.device.host import ThisProcess
from labkit.device.streams import Stream
from labkit.device.wording import Advice
from labkit.device.work import Task, Work
from labkit.foreign.observer import Observer
from labkit.foreign.python.lines import here
from labkit.foreign.runtime.card import Card
from labkit.foreign.runtime.context import Context, Process
from labkit.foreign.runtime.launching import launch_of
from labkit.foreign.settings import Settings
from labkit.hardware.targets import Target
from labkit.job import Binary, Value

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
    def __init__(self, target: Target, settings: Settings, say: Callable[[str], object]) -> None:
        self.target, self.settings = target, settings
        self.observer = Observer(say, settings.checking)
        self.binaries: dict[bytes, Binary] = {}  # by the fat binary that an extension registers
        # CUDA's own calls, which extensions and cuda.bindings make, are answered in this.
        self.context = Context(
            process=Process(),
            host=ThisProcess(),
            card=Card(target),
            binary_for=self.binaries.get,
            settings=settings,
            observer=self.observer,
            print=lambda text: sys.stdout.write(text),
            advice=_ADVICE,
        )
        self.machine = self.context.machine

    def launch(
        self, stream: Stream, name: str, entry: Entry, options: Options, parameters: list[Value]
    ) -> Work:
        """The parameters are bytes, in which a pointer is the address that the program holds."""
        entry.check_fit(options, None)
        job = entry.job(name, options, [], parameters)
        return self.submit(stream, launch_of(self.context, entry.binary, job, options, here()))

    def submit(self, stream: Stream, task: Task) -> Work:
        """It has usually run when this returns, but the host does not know that."""
        with self.machine.lock:
            work = self.machine.submit(stream, task)
            self.machine.advance()
        self.machine.attend_in_background()
        return work

    def wait(self, awaited: Iterable[Work]) -> None:
        self.machine.wait(awaited, here())
        self.context.take_output()
