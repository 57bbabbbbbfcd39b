"""`cuda.bindings.runtime`: its calls for devices, memory, streams, events and captured graphs.

It holds NVIDIA's own runtime, which works only with NVIDIA's driver. So its functions are replaced.
"""

import ctypes
import inspect
import re
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import runtime

from labkit.foreign.python.emulation import Emulation
from labkit.foreign.runtime.api import EXPORTS, Out
from labkit.foreign.runtime.in_process import CudaError

__tracebackhide__ = True
_NEEDS_NO_DRIVER = ("cudaGetErrorName", "cudaGetErrorString")


def device_properties(data: bytes) -> Any:
    properties = runtime.cudaDeviceProp()
    ctypes.memmove(properties.getPtr(), data, len(data))
    return properties


# These take only numbers, handles and buffers. They are listed under the type of their results.
_CALLS = {
    int: """DriverGetVersion RuntimeGetVersion GetLastError PeekAtLastError GetDeviceCount GetDevice
        SetDevice DeviceGetAttribute DeviceGetLimit DeviceSetLimit DeviceCanAccessPeer
        DeviceEnablePeerAccess DeviceDisablePeerAccess DeviceSynchronize DeviceReset MemGetInfo
        Malloc MallocManaged MallocHost MallocPitch MallocAsync HostAlloc HostRegister
        HostUnregister HostGetDevicePointer Free FreeHost FreeAsync Memcpy MemcpyAsync Memcpy2D
        Memcpy2DAsync MemcpyPeer MemcpyPeerAsync Memset MemsetAsync StreamSynchronize StreamQuery
        StreamWaitEvent StreamDestroy StreamBeginCapture EventRecord EventSynchronize EventQuery
        EventDestroy GraphLaunch GraphDestroy GraphExecDestroy LibraryUnload ProfilerStart
        ProfilerStop""",
    float: "EventElapsedTime",
    device_properties: "GetDeviceProperties",
    runtime.cudaStream_t: "StreamCreate StreamCreateWithFlags StreamCreateWithPriority",
    runtime.cudaEvent_t: "EventCreate EventCreateWithFlags",
    runtime.cudaStreamCaptureStatus: "StreamIsCapturing",
    runtime.cudaGraph_t: "StreamEndCapture",
    runtime.cudaGraphExec_t: "GraphInstantiate GraphInstantiateWithFlags",
}
_RESULT_TYPES = {f"cuda{name}": kind for kind, names in _CALLS.items() for name in names.split()}


def install(emulation: Emulation) -> None:
    for name in filter(re.compile("cuda[A-Z]").match, dir(runtime)):
        function = getattr(runtime, name)
        if name in _RESULT_TYPES:
            setattr(runtime, name, partial(_call, emulation, name, inspect.signature(function)))
        elif callable(function) and not isinstance(function, type) and name not in _NEEDS_NO_DRIVER:
            setattr(runtime, name, partial(_refuse, emulation, name))


def _call(
    emulation: Emulation, name: str, signature: inspect.Signature, /, *args: Any, **kwargs: Any
) -> tuple[Any, ...]:
    arguments = signature.bind(*args, **kwargs).args
    count = sum(kind is Out for kind, _ in EXPORTS[name].parameters)
    try:
        returned = emulation.call(name, *map(_as_number, arguments))
    except CudaError as error:
        return runtime.cudaError_t(error.code), *[None] * count
    results = [returned] if count == 1 else returned
    return runtime.cudaError_t.cudaSuccess, *map(_RESULT_TYPES[name], results)


def _as_number(value: Any) -> int:
    """A buffer, such as a NumPy array, stands for its address."""
    if not isinstance(value, np.generic):
        with suppress(TypeError):
            return int(np.asarray(memoryview(value)).ctypes.data)
    return 0 if value is None else int(value)


def _refuse(emulation: Emulation, name: str, /, *args: Any, **kwargs: Any) -> None:
    with emulation.native_call():
        emulation.calls.answer(f"cuda.bindings.runtime.{name}", b"")  # which it does not know
