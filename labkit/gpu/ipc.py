"""Device memory that processes share through CUDA IPC. Each function runs in one of them."""

import numpy as np

from labkit.gpu.driver import device_bytes
from labkit.hardware.targets import align_up

GRANULE = 2**21  # an allocation of any other size could share a driver block, and so a handle


def allocate(rank: int, size: int) -> tuple[int, bytes, int]:
    """The address and handle of fresh zeros, on the GPU whose turn it is, and that GPU's number."""
    from cupy.cuda import runtime

    number = rank % runtime.getDeviceCount()
    runtime.setDevice(number)
    address = runtime.malloc(align_up(size, GRANULE))
    clear(address, size)
    return address, runtime.ipcGetMemHandle(address), number


def map_others(handles: list[bytes], rank: int, own_address: int) -> list[int]:
    """Where each process's memory lies in this one."""
    from cupy.cuda import runtime

    return [
        own_address if owner == rank else runtime.ipcOpenMemHandle(handle)
        for owner, handle in enumerate(handles)
    ]


def read(address: int, size: int) -> np.ndarray:
    return device_bytes(address, size).get()


def write(address: int, data: np.ndarray) -> None:
    device_bytes(address, data.size).set(data)
    _finish()


def clear(address: int, size: int) -> None:
    from cupy.cuda import runtime

    runtime.memset(address, 0, size)
    _finish()


def _finish() -> None:
    """Another process may look next, and it shares no stream with this one."""
    from cupy.cuda import runtime

    runtime.deviceSynchronize()
