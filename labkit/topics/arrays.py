"""For the topics' functions, which take NumPy and device arrays alike."""

from typing import Any

import numpy as np

from labkit.core.buffers import ArrayInfo, is_array
from labkit.core.options import default_backend


def array_module(*arrays: Any) -> Any:
    """CuPy if any of these is a device array, and otherwise NumPy."""
    if not any(is_array(array) and not isinstance(array, np.ndarray) for array in arrays):
        return np
    import cupy

    return cupy


def loadable(xp: Any, array: Any, dtype: Any = None) -> Any:
    """Contiguous, and aligned for 16-byte loads. It is copied only if it must be."""
    array = xp.ascontiguousarray(xp.asarray(array), dtype)
    info = ArrayInfo.of(array)
    return array.copy() if (info.address - info.allocation_start) % 16 else array


def with_stream(xp: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Device arrays follow CuPy's rule: the work is enqueued on the current stream."""
    emulated = (options.get("backend") or default_backend()) == "emulator"
    if xp is np or emulated or options.get("check") or options.get("trace"):
        return options
    return options | {"stream": xp.cuda.get_current_stream()}
