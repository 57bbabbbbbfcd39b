"""The process that submits work, as far as a device needs to know it."""

import ctypes
import mmap
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from labkit.emulator import Region
from labkit.support import pages

_MOST_ARGUMENTS = 6
_Function = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * (1 + _MOST_ARGUMENTS))


def as_words(arguments: Sequence[int]) -> list[int]:
    """A C function takes no harm from arguments that it does not expect."""
    return [each % 2**64 for each in arguments] + [0] * (_MOST_ARGUMENTS - len(arguments))


@dataclass(frozen=True)
class _Fetched:
    """What the process had in a registered region, when each part was last read or written."""

    data: np.ndarray
    spans: set[tuple[int, int]] = field(default_factory=set)  # that a launch may have changed


class Host(ABC):
    def __init__(self) -> None:
        self._strings: dict[bytes, int] = {}
        self._callbacks: dict[int, Callable[[], bool]] = {}  # what `call_on_thread` gave, by thread
        self._fetched: WeakKeyDictionary[Region, _Fetched] = WeakKeyDictionary()
        # It is told an address before labkit uses that memory in its own process.
        self.will_use: Callable[[int], None] = lambda address: None

    @abstractmethod
    def read(self, address: int, size: int) -> bytearray: ...

    @abstractmethod
    def write(self, address: int, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def write_some(self, address: int, data: np.ndarray, chosen: np.ndarray) -> None: ...

    @abstractmethod
    def symbol(self, name: str) -> int:
        """The address of one of its functions, or of the C library's."""

    @abstractmethod
    def call(self, function: int, *arguments: int) -> int: ...

    @abstractmethod
    def call_on_thread(self, function: int, *arguments: int) -> Callable[[], bool]:
        """Start the function on another thread. The result says whether it has returned."""

    @abstractmethod
    def running_threads(self) -> int:
        """How many threads the program has, including those that are waiting for a device."""

    @abstractmethod
    def share(self, address: int, size: int) -> np.ndarray:
        """Put fresh pages at that address, and return the same memory as an array."""

    def fetch(self, region: Region, span: slice) -> None:
        """Before a launch uses those bytes of registered memory, of which the region is a copy.

        Its pages also hold other data, even a stack, so shared ones cannot replace them.
        """
        if region not in self._fetched:
            self._fetched[region] = _Fetched(np.zeros(len(region.data), np.uint8))
        fetched = self._fetched[region]
        data = self.read(region.base + span.start, span.stop - span.start)
        region.data[span] = fetched.data[span] = np.frombuffer(data, np.uint8)
        fetched.spans.add((span.start, span.stop))

    def store(self, region: Region) -> None:
        """Only the bytes that the launch changed, since the host may be using the others."""
        fetched = self._fetched.get(region)
        while fetched and fetched.spans:
            span = slice(*fetched.spans.pop())
            data = region.data[span]
            if (changed := data != fetched.data[span]).any():
                self.write_some(region.base + span.start, data, changed)
                fetched.data[span] = data

    def runs_callback_on(self, thread: int) -> bool:
        """Whether `call_on_thread` started that thread. A later one can get the same number."""
        return thread in self._callbacks and not self._callbacks[thread]()

    def watch(self, address: int) -> Callable[[], bool]:
        """The result says whether that memory is known to have been freed, or to have gone from
        the stack."""
        return lambda: False

    def run(self, name: str, *arguments: int) -> int:
        return self.call(self.symbol(name), *arguments)

    def reserve(self, size: int, address: int = 0) -> int:
        """Pages that cannot be touched, in place of any at `address`. Raises MemoryError."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (pages.FIXED if address else 0)
        if (start := self.run("mmap", address, size, pages.NO_ACCESS, flags, -1)) == pages.FAILED:
            raise MemoryError
        return start

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def text(self, address: int) -> str:
        return self.read(address, self.run("strlen", address)).decode(errors="replace")

    def string(self, text: bytes) -> int:
        """The address of a copy, which stays."""
        if text not in self._strings:
            self._strings[text] = self.run("malloc", len(text) + 1)
            self.write(self._strings[text], text + b"\0")
        return self._strings[text]


class ThisProcess(Host):
    def read(self, address: int, size: int) -> bytearray:
        return bytearray(self.view(address, size).data)

    def write(self, address: int, data: bytes | memoryview) -> None:
        self.view(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def write_some(self, address: int, data: np.ndarray, chosen: np.ndarray) -> None:
        np.copyto(self.view(address, len(data)), data, where=chosen)

    def symbol(self, name: str) -> int:
        return ctypes.cast(pages.libc[name], ctypes.c_void_p).value or 0

    def call(self, function: int, *arguments: int) -> int:
        return int(_Function(function)(*as_words(arguments)))

    def call_on_thread(self, function: int, *arguments: int) -> Callable[[], bool]:
        thread = threading.Thread(target=self.call, args=(function, *arguments), daemon=True)
        thread.start()
        self._callbacks[thread.ident or 0] = has_returned = lambda: not thread.is_alive()
        return has_returned

    def running_threads(self) -> int:
        """Daemons, such as those of Jupyter, are taken to have no part in the program."""
        return sum(not each.daemon for each in threading.enumerate())

    def share(self, address: int, size: int) -> np.ndarray:
        """The array is a second mapping, so it can be used while the first is protected."""
        with open(os.memfd_create("labkit"), "r+b") as file:
            file.truncate(size)
            how = pages.READ_WRITE, mmap.MAP_SHARED | pages.FIXED, file.fileno()
            if self.run("mmap", address, size, *how) == pages.FAILED:
                raise MemoryError
            return pages.map_file(file.fileno(), size)

    def view(self, address: int, size: int) -> np.ndarray:
        self.will_use(address)
        return pages.array_at(address, size)
