"""What CUDA keeps for each process, each of its threads and each device."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from labkit.device.memory import Allocation, Placement
from labkit.device.streams import Stream
from labkit.device.transfers import Copy
from labkit.foreign.runtime.api import Call
from labkit.foreign.runtime.captures import GLOBAL
from labkit.foreign.runtime.errors import Error
from labkit.foreign.runtime.modules import Function
from labkit.results import Finding


@dataclass
class Process:
    is_child: bool = False
    other_executable: Path | None = None  # if it runs one that is not the program
    registrations: list[Call] = field(default_factory=list)  # of its modules, kernels and variables
    uses_cuda: bool = False
    was_forked_too_late: bool = False
    shows_every_call: bool = False  # as a whole program does. A library in Python does not
    # Otherwise, a library's own calls might have started CUDA and made a context.
    starts_cuda_itself: bool = False


@dataclass(eq=False)
class DriverContext:
    """A CUcontext. Only one is in use on a device at a time, so it has no state of its own."""

    device: int
    is_destroyed: bool = False


@dataclass
class HostThread:
    device: int = 0
    contexts: list[DriverContext] = field(default_factory=list)  # the last is the current one
    capture_mode: int = GLOBAL
    last_error: int = 0
    unnoticed: list[tuple[Error, Finding]] = field(default_factory=list)  # see lost_work.py
    streams: dict[int, Stream] = field(default_factory=dict)  # its own default one, by device
    device_of_call: int = 0  # whose fault its present call reports: that of its stream or event
    # Its present call returns once all these are true, and first does those.
    conditions: list[Callable[[], bool]] = field(default_factory=list)
    last_steps: list[Callable[[], object]] = field(default_factory=list)
    outcome: tuple[str, int, int] | None = None  # of a call that waits: its name, result and error

    def make_current(self, chosen: DriverContext) -> None:
        self.contexts[-1:], self.device = [chosen], chosen.device


@dataclass(eq=False)
class Pool:
    """Memory is never used twice here, so a pool only keeps accounts."""

    device: int
    placement: Placement = "device"
    peers: set[int] = field(default_factory=set)  # the other devices that may use its memory
    attributes: dict[int, int] = field(default_factory=dict)  # by number
    in_use: set[Allocation] = field(default_factory=set)  # as of the latest call, whatever has run


class DeviceState:
    def __init__(self, number: int, limits: dict[int, int]) -> None:
        self.primary = self.context = DriverContext(number)  # the second is the one last used
        self.references = 0  # to the primary context, from cuDevicePrimaryCtxRetain
        self.is_used_by_runtime = False  # which then holds one more
        self.default_pool = self.pool = Pool(number)
        self.graph_pool = Pool(number)
        self.flags, self.limits = 0, dict(limits)
        self.cache_preference = 0
        self.launched: set[Function] = set()
        self.staged_copies = deque[Copy](maxlen=64)  # by cudaMemcpy, which did not wait for them
        self.fault: Error | None = None  # that ended a kernel
        self.has_seen_fault = False
