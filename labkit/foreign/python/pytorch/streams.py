"""The current device, streams and events. A stream's or an event's number is its handle in CUDA."""

import ctypes
import threading
import warnings
from typing import Any

import torch
from cuda.bindings import runtime

from labkit.device.streams import Stream
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.python.naming import assigned_name
from labkit.foreign.runtime.captures import Event
from labkit.foreign.runtime.errors import Error
from labkit.foreign.runtime.in_process import CudaError

__tracebackhide__ = True
HIGHEST_PRIORITY = -3  # of those that PyTorch uses
_WARN, _RAISE = 1, 2  # the modes of torch.cuda.set_sync_debug_mode
_SYNCHRONIZES = "called a synchronizing CUDA operation"


def cuda_error(code: int) -> Exception:
    text = runtime.cudaGetErrorString(runtime.cudaError_t(code))[1].decode()
    return torch.AcceleratorError(f"CUDA error: {text}")


class Streams:
    def __init__(self, emulation: Emulation, library: ctypes.PyDLL) -> None:
        self.emulation, self._library = emulation, library
        self._context, self._machine = emulation.context, emulation.machine
        self.sync_debug_mode = 0

    def call(self, name: str, *arguments: Any) -> Any:
        """One of CUDA's own functions."""
        try:
            with self.emulation.native_call():
                return self.emulation.calls.call(name, *arguments)
        except CudaError as error:
            self._context.threads[threading.get_ident()].last_error = 0
            raise cuda_error(error.code) from None

    def device(self) -> int:
        return self._context.threads[threading.get_ident()].device

    def set_device(self, device: int) -> None:
        if not 0 <= device < len(self._machine.devices):
            raise cuda_error(Error.INVALID_DEVICE)
        self._context.threads[threading.get_ident()].make_current(
            self._context.states[device].primary
        )

    def current_handle(self, device: int) -> int:
        return self._library.labkit_current_stream(device)

    def current(self, device: int) -> Stream:
        return self.emulation.stream(self.current_handle(device), device)

    def new_stream(self, device: int, priority: int) -> int:
        self._context.streams_made += 1
        name = f"stream {self._context.streams_made}"
        if variable := assigned_name():
            name += f" ({variable})"
        priority = min(max(priority, HIGHEST_PRIORITY), 0)
        stream = Stream(name, device=device, is_blocking=False, priority=priority)
        return self._context.handles.of(stream)

    def is_capturing(self, device: int, handle: int) -> bool:
        return bool(self._context.capture_of(self.emulation.stream(handle, device)))

    def query_stream(self, device: int, handle: int) -> bool:
        return self._query(self.emulation.stream(handle, device))

    def synchronize_stream(self, device: int, handle: int) -> None:
        self.wait_for(self.emulation.stream(handle, device))

    def wait_for(self, stream: Stream) -> None:
        if self.sync_debug_mode == _RAISE:
            raise RuntimeError(_SYNCHRONIZES)
        if self.sync_debug_mode == _WARN:
            warnings.warn(_SYNCHRONIZES, stacklevel=1)
        if capture := self._context.capture_of(stream):
            capture.is_invalid = True
            raise cuda_error(Error.CAPTURE_UNSUPPORTED)
        self.emulation.wait(self._machine.work_of(stream))

    def synchronize_device(self, device: int) -> None:
        self._call_on(device, "cudaDeviceSynchronize")

    def record_event(self, device: int, handle: int, event: int) -> int:
        event = event or self._context.handles.of(Event(device=device))
        self._call_on(device, "cudaEventRecord", event, handle)
        return event

    def wait_for_event(self, device: int, handle: int, event: int) -> None:
        self._call_on(device, "cudaStreamWaitEvent", handle, event, 0)

    def query_event(self, event: int) -> bool:
        return self._query(self._context.handles.get(event, Event))

    def synchronize_event(self, event: int) -> None:
        self.call("cudaEventSynchronize", event)

    def elapsed_time(self, start: int, end: int) -> float:
        return self.call("cudaEventElapsedTime", start, end)

    def destroy_event(self, event: int) -> None:
        self._context.handles.forget(self._context.handles.get(event, Event))

    def _query(self, asked_of: Stream | Event) -> bool:
        """To be told that work is over is as good as a wait."""
        if is_over := not self._context.seems_busy(asked_of):
            self.emulation.wait(self._machine.work_of(asked_of))
        return is_over

    def _call_on(self, device: int, name: str, *arguments: int) -> None:
        """Handle 0 is the default stream of whichever device is current."""
        previous = self.device()
        self.set_device(device)
        try:
            self.call(name, *arguments)
        finally:
            self.set_device(previous)
