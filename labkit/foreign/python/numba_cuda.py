"""`numba.cuda`. Its own arrays, streams and launcher run, on the stand-in for the driver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.core import ObjectCode
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devicearray

from labkit.core.numba_compiler import compile_kernel, noting_lines
from labkit.foreign.python.bindings import served
from labkit.foreign.python.emulation import Emulation

_usual_core = devicearray.array_core


def install(emulation: Emulation) -> None:
    def make_kernel(function: Any, types: Sequence[Any], **options: Any) -> Any:
        """numba would link it into machine code, in which the PTX is lost."""
        kernel, binary = compile_kernel(function, types, options, emulation.target)
        emulation.binaries[binary.cubin] = binary
        kernel.library.get_cubin = lambda cc=None: ObjectCode.from_cubin(binary.cubin)
        return kernel

    noting_lines().start()  # one that has a signature is compiled before any kernel
    dispatcher._Kernel = make_kernel
    dispatcher.launch = served(emulation, dispatcher.launch)
    dispatcher.CUDADispatcher.enable_caching = lambda self: None  # that cache has no PTX either
    devicearray.array_core = _array_core


def _array_core(array: Any) -> Any:
    """To learn its type, numba would fetch a broadcast scalar before it has copied the value in."""
    is_broadcast_scalar = array.size and array.strides and not any(array.strides)
    if is_broadcast_scalar and devicearray.is_cuda_ndarray(array):
        return np.zeros(1, array.dtype)[0]
    return _usual_core(array)
