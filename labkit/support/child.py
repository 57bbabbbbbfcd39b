"""A reusable child process, for calls that can crash or hang the process that makes them."""

import atexit
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, TypeVar

if sys.platform == "win32":
    raise ImportError("labkit needs Linux. On Windows, install it inside WSL 2")

import fcntl

Result = TypeVar("Result")
EMULATION_VARIABLE = "LABKIT_EMULATION"  # if it is set, a new Python's "cuda" is the emulator

_START = """import importlib.util, sys
sys.path[:] = sys.argv[2:]
{}
from labkit.support.child import serve
serve(int(sys.argv[1]))"""
_WITHOUT_INIT = (
    "sys.modules['labkit'] = importlib.util.module_from_spec(importlib.util.find_spec('labkit'))"
)


class ChildDied(RuntimeError):
    pass


class Answer(NamedTuple):
    value: Any
    error: str | None

    def result(self) -> Any:
        if self.error:
            raise RuntimeError(self.error)
        return self.value


class Child:
    """It starts with the first call, and again after it has died or been stopped.

    A `bare` one skips `labkit/__init__.py`, which imports the whole package, and so starts sooner.
    """

    def __init__(self, bare: bool = False) -> None:
        self._start = _START.format(_WITHOUT_INIT if bare else "")
        self._forget()
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def start(self) -> None:
        self.stop()
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    self._start,
                    str(theirs.fileno()),
                    *map(os.path.abspath, sys.path),
                ],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                # NumPy would start idle threads, and this child needs the real libraries.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", EMULATION_VARIABLE: ""},
                start_new_session=True,  # an interrupt that comes between calls spares it
            )

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        """`function(*args)` in the child. An interrupt kills the child, and so ends the call."""
        with self._lock:
            if self.process is None or self.process.poll() is not None:
                self.start()
            try:
                self.send(function, *args)
                while not self.has_answered(0.1):
                    pass  # a blocking read would miss an interrupt that another thread received
                answer = self.receive()
            except BaseException:
                self.stop()
                raise
        return answer.result()

    def send(self, function: Callable[..., Any], *args: Any) -> None:
        with self._noticing_death():
            self._connection.send((function, args))

    def has_answered(self, patience: float) -> bool:
        """A child that has died counts too."""
        return self._connection.poll(patience)

    def receive(self) -> Answer:
        with self._noticing_death():
            return Answer(*self._connection.recv())

    @contextmanager
    def _noticing_death(self) -> Iterator[None]:
        assert self.process
        try:
            yield
        except (EOFError, ConnectionError):
            raise ChildDied(f"exit status {self.process.wait()}") from None

    def stop(self) -> None:
        if self.process:
            with self.process, self._connection:
                self.process.kill()
            self.process = None


def with_temporary_folder(folder: str, function: Callable[..., Result], *args: Any) -> Result:
    """For the child: `function(*args)`, with its temporary files in a folder of the parent's."""
    tempfile.tempdir = folder
    try:
        return function(*args)
    finally:
        tempfile.tempdir = None


def _die_with_parent() -> None:
    """Nothing is ever written to the input, so its one event is that the parent has gone.

    A thread could wait for that, but a second thread makes the C library lock, which slows NVRTC.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit()


def serve(descriptor: int) -> None:
    _die_with_parent()
    connection = Connection(descriptor)
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send((function(*args), None))
        except Exception as error:
            connection.send((None, f"{type(error).__name__}: {error}"))
