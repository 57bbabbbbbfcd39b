"""`cuda.bindings.runtime`, as far as libraries use it to find the devices and wait for them.

It holds NVIDIA's own runtime, which works only with NVIDIA's driver. So none of its calls is made.
"""

import re
from functools import partial
from typing import Any

from cuda.bindings import runtime

from labkit.foreign.python.emulation import Emulation
from labkit.foreign.runtime.in_process import CudaError

__tracebackhide__ = True
_NEEDS_NO_DRIVER = ("cudaGetErrorName", "cudaGetErrorString")
# These take only numbers and handles. Each has this many results, which are numbers.
_RESULTS = {
    "cudaDriverGetVersion": 1,
    "cudaRuntimeGetVersion": 1,
    "cudaGetDeviceCount": 1,
    "cudaGetDevice": 1,
    "cudaSetDevice": 0,
    "cudaDeviceGetAttribute": 1,
    "cudaMemGetInfo": 2,
    "cudaGetLastError": 0,
    "cudaPeekAtLastError": 0,
    "cudaDeviceSynchronize": 0,
    "cudaStreamSynchronize": 0,
    "cudaLibraryUnload": 0,
}


def install(emulation: Emulation) -> None:
    for name in filter(re.compile("cuda[A-Z]").match, dir(runtime)):
        function = getattr(runtime, name)
        if name in _RESULTS:
            setattr(runtime, name, partial(_call, emulation, name))
        elif callable(function) and not isinstance(function, type) and name not in _NEEDS_NO_DRIVER:
            setattr(runtime, name, partial(_refuse, emulation, name))


def _call(emulation: Emulation, name: str, *arguments: Any) -> tuple[Any, ...]:
    try:
        results = emulation.call(name, *map(int, arguments))
    except CudaError as error:
        return runtime.cudaError_t(error.code), *[None] * _RESULTS[name]
    return runtime.cudaError_t.cudaSuccess, *([results] if _RESULTS[name] == 1 else results)


def _refuse(emulation: Emulation, name: str, /, *args: Any, **kwargs: Any) -> None:
    with emulation.native_call():
        emulation.calls.answer(f"cuda.bindings.runtime.{name}", b"")  # which it does not know
