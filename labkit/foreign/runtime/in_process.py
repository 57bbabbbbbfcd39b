"""CUDA's calls from this very process, whether Python makes them or compiled code does."""

import ctypes
import re
import struct
import tempfile
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from labkit.device.guard import Guard
from labkit.device.work import Where
from labkit.foreign.build import linking, tools
from labkit.foreign.runtime import library
from labkit.foreign.runtime.answers import answer
from labkit.foreign.runtime.api import EXPORTS, Call, Out
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Stopped
from labkit.results import CompileError

_POLL_SECONDS = 0.001
RELEASES = re.compile("Free|Destroy|Unload|Unregister|Release")  # the calls that finalizers make
_Answer = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)


def set_pointer(loaded: ctypes.CDLL, name: str, callback: Any) -> None:
    ctypes.c_void_p.in_dll(loaded, name).value = ctypes.cast(callback, ctypes.c_void_p).value


class CudaError(RuntimeError):
    def __init__(self, name: str, code: int) -> None:
        super().__init__(f"{name} fails with CUDA's error {code}")
        self.code = code


class CudaCalls:
    def __init__(self, context: Context, here: Callable[[], Where]) -> None:
        self.context, self._here = context, here
        # By thread, a list for each `raising` that it is in.
        self._failures: dict[int, list[list[BaseException]]] = defaultdict(list)
        self._postponed: list[Call] = []
        self._callback = _Answer(self.guarded(self._from_library))
        self._library: ctypes.CDLL | None = None
        if tools.has_host_compiler():  # the library's signal handler is needed
            context.guard, context.host.will_use = Guard(context.machine), self._open_registered

    def call(self, name: str, *arguments: Any) -> Any:
        """From Python. Leave out each pointer for a result, since the results are returned."""
        export, given = EXPORTS[name], iter(arguments)
        packed, results = b"", []
        for kind, layout in export.parameters:
            if kind is Out:
                results.append((layout, ctypes.create_string_buffer(struct.calcsize(layout))))
                packed += struct.pack("Q", ctypes.addressof(results[-1][1]))
            else:
                value = next(given)
                packed += struct.pack(layout, *(value if isinstance(value, tuple) else [value]))
        if code := self.answer(name, packed):
            raise CudaError(name, code)
        values = [value for layout, result in results for value in struct.unpack(layout, result)]
        return values[0] if len(values) == 1 else values

    def load_library(self) -> None:
        """Whatever is loaded afterwards finds CUDA's functions, and `libcuda.so.1`, in it."""
        if not self._library:
            if not tools.has_host_compiler():
                raise CompileError(tools.NO_COMPILER.replace("a whole program", "CUDA's stand-in"))
            text = library.source_of("in_process.cpp", "faults.cpp")
            with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
                path = linking.shared_library(text, Path(scratch, library.NAME))
                self._library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            set_pointer(self._library, "labkit_answer", self._callback)
        self._library.labkit_watch_for_faults()

    @property
    def is_the_driver(self) -> bool:
        """Otherwise, the process had loaded a real driver first."""
        return hasattr(ctypes.CDLL(library.NAME), "labkit_answer")

    def protect_pages(self) -> None:
        """After each piece of work, so that the host's races with it fault."""
        if not (guard := self.context.guard):
            return
        for allocation in guard.take_new_flags():
            # A thread that was running meanwhile may have read them before they were protected.
            if threading.current_thread().daemon or self.context.host.running_threads() > 1:
                guard.see_flags(allocation, 0, allocation.size)
        guard.close()
        self._apply(guard)

    def _open_registered(self, address: int) -> None:
        """It has no second mapping, so work uses the host's own pages. They close when it ends."""
        allocation, guard = self.context.memory.holding(address), self.context.guard
        if guard and allocation and allocation.placement == "registered":
            guard.open(allocation, allocation.region.base, allocation.size)
            self._apply(guard)

    def _apply(self, guard: Guard) -> None:
        for change in guard.changes():
            self.load_library()
            self.context.host.run("labkit_protect", *change)
        if self._library:
            ctypes.c_uint64.in_dll(self._library, "labkit_work_done").value += 1

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Around compiled code that makes calls: raises what could not pass through its frames."""
        failures: list[BaseException] = []
        self._failures[threading.get_ident()].append(failures)
        try:
            yield
        finally:
            self._failures[threading.get_ident()].pop()
            if failures:
                raise failures[0] from None

    def guarded(self, function: Callable[..., int]) -> Callable[..., int]:
        """For compiled code to call. It is given an error code in place of an exception."""

        def call(*arguments: Any) -> int:
            try:
                return function(*arguments)
            except BaseException as failure:
                if waiting := self._failures[threading.get_ident()]:
                    waiting[-1].append(failure)
                elif not isinstance(failure, Stopped):  # which has been reported as a finding
                    traceback.print_exception(failure)
                return Error.LAUNCH_FAILURE

        return call

    def answer(self, name: str, arguments: bytes) -> int:
        call = Call(name, threading.get_ident(), arguments, self._here())
        # The garbage collector can release something while this thread is inside the machine.
        if self.context.machine.lock._is_owned() and RELEASES.search(name):  # type: ignore[attr-defined]
            self._postponed.append(call)
            return 0
        while self._postponed:
            self._answer(self._postponed.pop(0))
        return self._answer(call)

    def _answer(self, call: Call) -> int:
        """A call that waits gives up the lock, so that other threads can make theirs."""
        machine = self.context.machine
        try:
            while True:
                with machine.lock:
                    result = answer(self.context, call)
                    is_idle = not machine.can_advance()
                if result is not None:
                    break
                time.sleep(_POLL_SECONDS if is_idle else 0)
        except BaseException:  # such as an interrupt, after which the thread makes other calls
            thread = self.context.threads[call.thread]
            thread.outcome, thread.conditions, thread.last_steps = None, [], []
            raise
        machine.attend_in_background()
        return result

    def _from_library(self, name: bytes, arguments: int, size: int) -> int:
        return self.answer(name.decode(), ctypes.string_at(arguments, size))
