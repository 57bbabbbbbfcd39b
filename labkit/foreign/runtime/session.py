"""Serving a program from its first call to its last, in each of its processes.

Every process has a connection and a context of its own, as it would on a GPU. A forked child does
not register its kernels again, so it is given the calls with which its parent did.
"""

import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from labkit.device.guard import Guard
from labkit.foreign.build.linked import Linked
from labkit.foreign.console import Console
from labkit.foreign.observer import Observer
from labkit.foreign.runtime import endings, images
from labkit.foreign.runtime.answers import answer
from labkit.foreign.runtime.api import Call
from labkit.foreign.runtime.calls.faults import protect_pages
from labkit.foreign.runtime.card import Card
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Lacking, Refused
from labkit.foreign.runtime.handles import Handles
from labkit.foreign.runtime.host_lines import HostLines, LoadedFiles
from labkit.foreign.runtime.return_values import ReturnValues
from labkit.foreign.runtime.states import Process
from labkit.foreign.runtime.wire import Ended, OtherProcess, Request
from labkit.foreign.settings import Settings
from labkit.hardware.targets import Target
from labkit.job import Binary
from labkit.support.progress import Progress

_SECONDS_FOR_CHILDREN = 2.0  # to begin using CUDA, once the program itself has ended
_CREDENTIALS = struct.Struct("3i")  # a process, its user and its group


@contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    """In the stand-in's own folder, where shim.cpp looks for it."""
    descriptor = os.open(folder, os.O_PATH)  # a socket's own path may have only 107 bytes
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/self/fd/{descriptor}/socket")
            listener.listen(socket.SOMAXCONN)
            yield listener
    finally:
        os.close(descriptor)


@dataclass(frozen=True, eq=False)
class _Inheritance:
    """What a child gets that is forked now: the first so many of its parent's registrations."""

    registrations: list[Call]
    count: int
    is_too_late: bool


@dataclass(frozen=True)
class _Client:
    host: OtherProcess
    loaded: LoadedFiles
    context: Context


class Session:
    def __init__(
        self,
        name: str,
        linked: Linked,
        target: Target,
        console: Console,
        settings: Settings,
        observer: Observer,
    ) -> None:
        self._name, self._linked, self._target, self._console = name, linked, target, console
        self._executable = Path(linked.executable)
        self._settings, self._observer = settings, observer
        self._lines = HostLines(linked)
        self._return_values = ReturnValues(self._executable)
        self._inheritances = Handles()
        self._connected: dict[socket.socket, _Client] = {}
        self._has_kernels = False
        self._began = self._last_busy = time.monotonic()

    def run(self, listener: socket.socket) -> int:
        """Returns the program's status. Raises Stopped if it cannot go on."""
        contexts: list[Context] = []
        try:
            with Progress(f"running {self._name}") as progress:
                while self._is_running():
                    for ready in self._console.wait_a_little([listener, *self._connected]):
                        if ready is listener:
                            contexts.append(self._accept(listener))
                        else:
                            self._serve(ready, progress)
            status = self._console.wait_for_exit()
        finally:
            for connection in self._connected:
                connection.close()
            for context in contexts:
                self._console.print(context.unprinted)
        for context in contexts:
            endings.report_on_process(context, status)
        if status == 0 and self._has_kernels:
            endings.report_unchecked(self._observer, len(self._console.family.members()))
        return status

    def _is_running(self) -> bool:
        """A program that has succeeded may have left its kernels to a child."""
        status = self._console.status
        if status:
            return False
        if status is None or any(
            each.context.process.uses_cuda for each in self._connected.values()
        ):
            self._last_busy = time.monotonic()
            return True
        is_early = time.monotonic() < self._last_busy + _SECONDS_FOR_CHILDREN
        return self._has_kernels and is_early and bool(self._console.family.members())

    def _accept(self, listener: socket.socket) -> Context:
        connection, _ = listener.accept()
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        process_id, _, _ = _CREDENTIALS.unpack(peer)
        process = Process(is_child=process_id != self._console.process_id, shows_every_call=True)
        process.starts_cuda_itself = True
        with suppress(OSError):  # it has been killed already
            if not (executable := Path(f"/proc/{process_id}/exe")).samefile(self._executable):
                process.other_executable = executable.readlink()
        console, loaded = self._console, LoadedFiles(process_id, self._linked.executable)
        host = OtherProcess(connection, process_id, console, partial(self._answer, connection))
        context = Context(
            process=process,
            host=host,
            card=Card(self._target),
            binary_for=partial(self._binary_for, loaded),
            settings=self._settings,
            observer=self._observer,
            print=console.print,
            seconds_left=console.seconds_left,
        )
        context.guard = Guard(context.machine)
        self._connected[connection] = _Client(host, loaded, context)
        return context

    def _binary_for(self, loaded: LoadedFiles, fat_binary: bytes) -> Binary | None:
        loaded.refresh()  # it may be from a library that has only just been opened
        if binary := self._linked.binary_for(fat_binary, loaded.spans, self._target):
            return binary
        with suppress(Lacking, Refused):  # another compiler's code can have PTX in it
            return images.assembled(fat_binary, self._target)
        return None

    def _serve(self, connection: socket.socket, progress: Progress) -> None:
        launches_before = len(self._observer.runs)
        try:
            self._connected[connection].host.answer_next_call()
        except Ended:
            del self._connected[connection]
            connection.close()
        # A long launch shows its own progress, but thousands of short ones would be silent.
        if (launches := len(self._observer.runs)) > max(launches_before, 1):
            progress.update(time.monotonic() - self._began, f"It has made {launches:,} launches.")

    def _answer(self, connection: socket.socket, request: Request) -> int | None:
        client = self._connected[connection]
        host, context, process = client.host, client.context, client.context.process
        if request.inheritance and not host.inheritance:
            host.inheritance = request.inheritance
            self._inherit(context, self._inheritances.get(request.inheritance, _Inheritance))
        frames = () if process.other_executable else request.frames
        where = partial(self._lines.sites, client.loaded, frames)
        is_ignored = partial(self._return_values.is_ignored, request.callers)
        call = Call(request.name, request.thread, request.arguments, where, is_ignored)
        had_used_cuda, result = process.uses_cuda, answer(context, call)
        if is_registration := call.name.startswith("__cudaRegister"):
            process.registrations.append(call)
        self._has_kernels |= bool(context.functions)
        if is_registration or process.uses_cuda != had_used_cuda:
            is_too_late = process.uses_cuda or process.was_forked_too_late
            now = _Inheritance(process.registrations, len(process.registrations), is_too_late)
            host.inheritance = self._inheritances.of(now)
        if not context.calls:
            _guard_pages(client, call)
        if result is not None and not context.calls:
            host.has_attendant &= call.name != "labkitAttend"
            _keep_work_going(client)
        return result

    def _inherit(self, context: Context, inheritance: _Inheritance) -> None:
        context.process.registrations = inheritance.registrations[: inheritance.count]
        context.process.was_forked_too_late = inheritance.is_too_late
        for call in context.process.registrations:
            answer(context, call)


def _guard_pages(client: _Client, call: Call) -> None:
    guard = client.context.guard
    assert guard
    if not call.name.startswith("labkit"):
        guard.close()
    for allocation in guard.take_new_flags():
        # A thread that was running meanwhile may have read them before they were protected.
        if call.name == "labkitAttend" or client.host.running_threads() > 1:
            guard.see_flags(allocation, 0, allocation.size)
    protect_pages(client.context)


def _keep_work_going(client: _Client) -> None:
    """Work runs only during a call. So while any is unfinished, our own thread stays in one."""
    host = client.host
    if client.context.machine.pending and not host.has_attendant:
        host.has_attendant = True
        host.call_on_thread(host.symbol("labkitAttend"))
