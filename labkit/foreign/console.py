"""A running program's output, which is passed on whenever something waits for the program."""

import os
import select
import socket
import subprocess
import time
from collections.abc import Callable

Sink = Callable[[bytes], object]
_POLL_SECONDS = 0.02  # its own children can hold the pipes open, so their end proves nothing


class Ended(Exception):
    """The program is no longer there."""


class PastLimit(Exception):
    """The program must be stopped. The message says why."""


class Console:
    def __init__(
        self, process: "subprocess.Popen[bytes]", stdout: Sink, stderr: Sink, timeout: float
    ) -> None:
        assert process.stdout and process.stderr
        self._process, self._stdout, self._timeout = process, stdout, timeout
        self._sinks = {process.stdout.fileno(): stdout, process.stderr.fileno(): stderr}
        self._deadline = time.monotonic() + timeout

    def seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise PastLimit(f"it was still running after the time-out of {self._timeout:g} s")
        return left

    def wait_for(self, connection: socket.socket) -> None:
        """Until there is something to read there, and all earlier output has been passed on."""
        while connection.fileno() not in self._pass_on([connection.fileno()], _POLL_SECONDS):
            if self._process.poll() is not None:
                raise Ended

    def wait_for_exit(self) -> int:
        while self._process.poll() is None:
            self._pass_on([], _POLL_SECONDS)
        self._pass_on([], 0)
        return self._process.returncode

    def print(self, text: str) -> None:
        """As if the program had."""
        self._stdout(text.encode())

    def _pass_on(self, others: list[int], seconds: float) -> list[int]:
        self.seconds_left()
        ready = select.select([*self._sinks, *others], [], [], seconds)[0]
        for pipe in [each for each in ready if each in self._sinks]:
            if data := os.read(pipe, 2**20):  # more than a pipe holds
                self._sinks[pipe](data)
            else:
                del self._sinks[pipe]
        return ready
