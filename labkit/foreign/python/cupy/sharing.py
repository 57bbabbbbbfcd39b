"""How arrays pass between CuPy and other libraries, with no copy."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from labkit.core.buffers import ArrayInfo, described
from labkit.foreign.python.cupy.memory import MemoryPointer, UnownedMemory
from labkit.foreign.python.cupy.streams import ExternalStream, get_current_stream

DLPACK_CPU, DLPACK_CUDA = 1, 2  # as DLPack numbers the kinds of device
_DEFAULT_STREAM, NO_WAIT = 1, -1  # as the two protocols spell those streams
_capsule_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def layout_of(shape: Any, dtype: Any, strides: Any, order: Any) -> np.ndarray:
    """Such an array, of zeros. Their pages take no memory, since nothing writes them."""
    if strides is None:
        return np.zeros(shape, dtype, order)
    dtype = np.dtype(dtype)
    start = 1  # any address will do, since this is never read
    outline = described(start, None, shape=tuple(shape), strides=tuple(strides), typestr=dtype.str)
    low, high = np.lib.array_utils.byte_bounds(outline)
    return np.ndarray(shape, dtype, np.zeros(high - low, np.uint8), start - low, strides)


def array_interface(layout: np.ndarray, address: int) -> dict[str, Any]:
    return {
        **layout.__array_interface__,
        "data": (address if layout.size else 0, False),
        "stream": get_current_stream().ptr or _DEFAULT_STREAM,
    }


def from_array_interface(other: Any) -> tuple[np.ndarray, MemoryPointer]:
    """Like CuPy, it waits for the stream that the other library names."""
    info = ArrayInfo.of(other)
    if stream := other.__cuda_array_interface__.get("stream"):
        ExternalStream(stream).synchronize()
    layout = layout_of(info.shape, info.dtype, info.strides, "C")
    return layout, MemoryPointer(UnownedMemory(info.address, layout.nbytes, other), 0)


def dlpack(layout: np.ndarray, data: MemoryPointer, stream: int | None) -> Any:
    """NumPy makes the capsule. It takes the memory for the host's, which is then put right."""
    own = get_current_stream()
    if stream != NO_WAIT and (stream or _DEFAULT_STREAM) != (own.ptr or _DEFAULT_STREAM):
        ExternalStream(stream or _DEFAULT_STREAM).wait_event(own.record())
    interface = layout.__array_interface__ | {"data": (data.ptr or 1, False)}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=data)).__dlpack__()
    _device_in(capsule)[:] = DLPACK_CUDA, data.device_id
    return capsule


def from_dlpack(other: Any) -> tuple[np.ndarray, MemoryPointer]:
    """NumPy opens the capsule, once that says that the memory is the host's."""
    stream = get_current_stream().ptr or _DEFAULT_STREAM
    capsule = other.__dlpack__(stream=stream) if hasattr(other, "__dlpack__") else other
    _device_in(capsule)[:] = DLPACK_CPU, 0
    owner = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    layout = layout_of(owner.shape, owner.dtype, owner.strides, "C")
    return layout, MemoryPointer(UnownedMemory(owner.ctypes.data, layout.nbytes, owner), 0)


def _device_in(capsule: Any) -> Any:
    """Its kind and its number, which follow the address."""
    return (ctypes.c_int32 * 2).from_address(_capsule_contents(capsule, b"dltensor") + 8)
