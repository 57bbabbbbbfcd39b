"""CuPy's devices, streams and events, which are thin objects over CUDA's calls."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from cuda.bindings import driver, runtime

from labkit.foreign.python import starting
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.runtime.errors import Error
from labkit.foreign.runtime.in_process import CudaError

__tracebackhide__ = True
_NON_BLOCKING, _NO_TIMING = 1, 2  # a stream's flag, and an event's
_PER_THREAD = 2  # the handle of each thread's own default stream
_waiting_functions: dict[int, Callable[[], object]] = {}  # host functions, by a number


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(runtime.cudaError_t(status).name)
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(driver.CUresult(status).name)
        self.status = status


def lacks(name: str) -> str:
    return f"labkit's emulation of CuPy lacks {name}"


class Partial:
    """A class that has only the commonly used part of CuPy's."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(lacks(f"{type(self).__name__}.{name}"))


def emulation() -> Emulation:
    assert starting.started
    return starting.started.emulation


def call(name: str, *arguments: Any) -> Any:
    try:
        return emulation().call(name, *arguments)
    except CudaError as error:
        kind = CUDARuntimeError if name.startswith("cuda") else CUDADriverError
        raise kind(error.code) from None


def release_with(owner: object, name: str, handle: int) -> None:
    """Make that call once the owner is garbage."""
    weakref.finalize(owner, emulation().calls.call, name, handle).atexit = False


def _is_done(query: str, handle: int) -> bool:
    try:
        call(query, handle)
    except CUDARuntimeError as error:
        if error.status != Error.NOT_READY:
            raise
        return False
    return True


@ctypes.CFUNCTYPE(None, ctypes.c_uint64)
def _run_host_function(number: int) -> None:
    _waiting_functions.pop(number)()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}  # the current one of each device
        self.restorers: list[Callable[[], object]] = []  # one for each open `with`


_thread = _Thread()


def get_device_id() -> int:
    return emulation().context.threads[threading.get_ident()].device


class Device(Partial):
    def __init__(self, device: "int | Device | None" = None) -> None:
        self.id = get_device_id() if device is None else int(device)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __enter__(self) -> Self:
        previous = Device()
        self.use()
        _thread.restorers.append(previous.use)
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.restorers.pop()()

    def use(self) -> Self:
        call("cudaSetDevice", self.id)
        return self

    def synchronize(self) -> None:
        with self:
            call("cudaDeviceSynchronize")

    @property
    def attributes(self) -> dict[str, int]:
        known = emulation().context.card.attributes
        names = {each.value: each.name for each in runtime.cudaDeviceAttr}
        return {names[key].removeprefix("cudaDevAttr"): value for key, value in known.items()}

    @property
    def compute_capability(self) -> str:
        return str(emulation().target.capability)

    @property
    def mem_info(self) -> tuple[int, ...]:
        with self:
            return tuple(call("cudaMemGetInfo"))


class Event(Partial):
    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        self.ptr = call("cudaEventCreateWithFlags", _NO_TIMING if disable_timing else 0)
        release_with(self, "cudaEventDestroy", self.ptr)

    @property
    def done(self) -> bool:
        return _is_done("cudaEventQuery", self.ptr)

    def record(self, stream: "Stream | None" = None) -> None:
        call("cudaEventRecord", self.ptr, handle_of(stream))

    def synchronize(self) -> None:
        call("cudaEventSynchronize", self.ptr)


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    return float(call("cudaEventElapsedTime", start_event.ptr, end_event.ptr))


class Stream(Partial):
    null: "Stream"
    ptds: "Stream"  # each thread's own default stream

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        self.ptr, self.device_id = _PER_THREAD if ptds else 0, -1
        if not (null or ptds):
            flags = _NON_BLOCKING if non_blocking else 0
            self.ptr = call("cudaStreamCreateWithPriority", flags, priority or 0)
            self.device_id = get_device_id()
            release_with(self, "cudaStreamDestroy", self.ptr)

    @staticmethod
    def from_external(stream: Any) -> "Stream":
        return ExternalStream(stream.__cuda_stream__()[1], owner=stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __enter__(self) -> Self:
        _thread.restorers.append(get_current_stream().use)
        return self.use()

    def __exit__(self, *exception: object) -> None:
        _thread.restorers.pop()()

    def use(self) -> Self:
        _thread.streams[get_device_id()] = self
        return self

    @property
    def done(self) -> bool:
        return _is_done("cudaStreamQuery", self.ptr)

    def synchronize(self) -> None:
        call("cudaStreamSynchronize", self.ptr)

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        call("cudaStreamWaitEvent", self.ptr, event.ptr, 0)

    def launch_host_func(self, callback: Callable[[Any], object], arg: Any) -> None:
        function = partial(callback, arg)
        _waiting_functions[id(function)] = function
        address = ctypes.cast(_run_host_function, ctypes.c_void_p).value
        call("cudaLaunchHostFunc", self.ptr, address, id(function))


class ExternalStream(Stream):
    def __init__(self, ptr: int, device_id: int = -1, owner: object = None) -> None:
        self.ptr, self.device_id, self._owner = ptr, device_id, owner


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


def get_current_stream() -> Stream:
    return _thread.streams.get(get_device_id(), Stream.null)


def handle_of(stream: Stream | None) -> int:
    return (stream or get_current_stream()).ptr
