"""The connection to shim.cpp, through which another process calls and its memory is reached."""

import os
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labkit.device.host import Host, as_words
from labkit.foreign.console import Console
from labkit.support import pages

_RETURN, _ASK_AGAIN, _READ, _WRITE, _WRITE_SOME, _RUN, _RUN_ON_THREAD, _LOOK_UP, _SHARE = range(9)
_ANSWER = 0
_CALL = struct.Struct("96sQQQ48Q128s")
_SHIMS_FRAMES = 4  # the exported function, `forward`, `labkit_forward` and `call_stack`


class Ended(Exception):
    """The process is no longer there."""


@dataclass(frozen=True)
class Request:
    """A call as the shim sends it."""

    name: str
    thread: int
    inheritance: int  # as the process last heard it, or its parent before the fork
    frames: tuple[int, ...]  # the call stack, as places in the executable
    arguments: bytes

    @property
    def callers(self) -> tuple[int, ...]:
        return self.frames[_SHIMS_FRAMES:]


class OtherProcess(Host):
    """It can be reached only while one of its threads is in a call."""

    def __init__(
        self,
        connection: socket.socket,
        process_id: int,
        console: Console,
        answer: Callable[[Request], int | None],
    ) -> None:
        """`answer` returns None for a call that has to wait. The shim will then ask again."""
        super().__init__()
        self._connection, self._console, self._answer = connection, console, answer
        self._process_id = process_id
        self._threads = f"/proc/{process_id}/task"
        self.inheritance = 0  # a number that the process keeps, and so hands to any child it forks
        self.has_attendant = False  # a thread of labkit's own
        self._symbols: dict[str, int] = {}

    def answer_next_call(self) -> None:
        """Call it when the console has found that the connection is ready."""
        self._answer_call(self._next_message()[1])

    def read(self, address: int, size: int) -> bytearray:
        """Where Linux refuses, the process is asked, so a bad address is its own crash or fault."""
        if data := pages.read_from_process(self._process_id, address, size):
            return data
        self._send(_READ, address, size)
        return self._next_answer()

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._ask(_WRITE, address, data)

    def symbol(self, name: str) -> int:
        if name not in self._symbols:
            self._symbols[name] = self._ask(_LOOK_UP, 0, name.encode() + b"\0")
        return self._symbols[name]

    def call(self, function: int, *arguments: int) -> int:
        return self._ask(_RUN, function, struct.pack("6Q", *as_words(arguments)))

    def call_on_thread(self, function: int, *arguments: int) -> Callable[[], bool]:
        thread = self._ask(_RUN_ON_THREAD, function, struct.pack("6Q", *as_words(arguments)))
        self._callbacks[thread] = lambda: not os.path.exists(f"{self._threads}/{thread}")
        return self._callbacks[thread]

    def watch(self, address: int) -> Callable[[], bool]:
        word = self.run("labkitWatch", address)
        while_alive = self.read(word, 8)
        return lambda: self.read(word, 8) != while_alive

    def running_threads(self) -> int:
        return len(os.listdir(self._threads)) - self.has_attendant

    def share(self, address: int, size: int) -> np.ndarray:
        with open(os.memfd_create("labkit"), "r+b") as file:
            file.truncate(size)
            path = f"/proc/{os.getpid()}/fd/{file.fileno()}\0"
            if self._ask(_SHARE, address, struct.pack("Q", size) + path.encode()) == pages.FAILED:
                raise MemoryError
            return pages.map_file(file.fileno(), size)

    def write_some(self, address: int, data: np.ndarray, chosen: np.ndarray) -> None:
        self._ask(_WRITE_SOME, address, data.tobytes() + chosen.tobytes())

    def _ask(self, order: int, target: int, data: bytes | memoryview) -> int:
        self._send(order, target, len(data), data)
        return int.from_bytes(self._next_answer(), "little")

    def _send(self, order: int, target: int, size: int, data: bytes | memoryview = b"") -> None:
        try:
            self._connection.sendall(struct.pack("3Q", order, target, size) + data)
        except ConnectionError:
            raise Ended from None

    def _next_answer(self) -> bytearray:
        """Calls can come first: from a function that was run, or to say that it crashed."""
        while True:
            self._wait()
            kind, message = self._next_message()
            if kind == _ANSWER:
                return message
            self._answer_call(message)

    def _answer_call(self, message: bytearray) -> None:
        padded_name, thread, inheritance, depth, *frames, arguments = _CALL.unpack(message)
        name = padded_name.rstrip(b"\0").decode()
        result = self._answer(Request(name, thread, inheritance, tuple(frames[:depth]), arguments))
        if result is None:
            self._send(_ASK_AGAIN, 0, self.inheritance)
        else:
            self._send(_RETURN, result, self.inheritance)

    def _next_message(self) -> tuple[int, bytearray]:
        kind, size = struct.unpack("2Q", self._receive(16))
        return kind, self._receive(size)

    def _receive(self, size: int) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            try:
                count = self._connection.recv_into(rest, 0, socket.MSG_DONTWAIT)
            except BlockingIOError:
                self._wait()
                continue
            except ConnectionError:
                count = 0
            if not count:
                raise Ended
            rest = rest[count:]
        return data

    def _wait(self) -> None:
        while not self._console.wait_a_little([self._connection]):
            pass
