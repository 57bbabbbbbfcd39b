"""A device, with its modules and its streams, and events."""

import copy
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from labkit.device.work import Lane, Where, Work, nowhere
from labkit.job import Binary


@dataclass(eq=False)
class Stream(Lane):
    device: int = 0
    is_blocking: bool = True  # it waits for the device's default stream, which also waits for it
    priority: int = 0  # which changes no result
    empty_wait: Where = nowhere


@dataclass(eq=False)
class Event:
    recorded: Work | None = None
    time: float = 0.0  # at which that last ran


@dataclass(eq=False)
class Device:
    number: int
    default_stream: Stream
    # The latest work of each stream, until the host knows that it is over.
    latest: dict[Stream, Work] = field(default_factory=dict)
    peers: set[int] = field(default_factory=set)  # the devices whose memory its kernels can use
    has_failed: bool = False  # a front end sets it after a fault, so that work is passed over
    was_reset: bool = False
    _modules: WeakKeyDictionary[Binary, Binary] = field(default_factory=WeakKeyDictionary)

    def module(self, binary: Binary) -> Binary:
        """Each copy of a binary has variables of its own. The first device needs no copy."""
        if self.number == 0 and not self.was_reset:
            return binary
        if binary not in self._modules:
            self._modules[binary] = copy.copy(binary)
        return self._modules[binary]

    def reset(self) -> None:
        self._modules.clear()
        self.peers.clear()
        self.has_failed, self.was_reset = False, True

    def predecessors(self, stream: Stream) -> list[Work]:
        """What the next work on that stream has to wait for."""
        if stream is self.default_stream:
            return [work for each, work in self.latest.items() if each.is_blocking]
        streams = (stream, self.default_stream) if stream.is_blocking else (stream,)
        return [self.latest[each] for each in streams if each in self.latest]
