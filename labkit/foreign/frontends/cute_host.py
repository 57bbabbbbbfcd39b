"""The calls that CuTe DSL's host code makes, as calls of the stand-in for CUDA.

Each has the name of one of CUDA's, with an underscore in front, and all its arguments are scalars.
"""

import ctypes
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from labkit.foreign.frontends import prepared
from labkit.foreign.runtime.api import EXPORTS
from labkit.foreign.runtime.in_process import CudaCalls
from labkit.job import Binary
from labkit.ptx.files import file_names
from labkit.results import CompileError

_UNCHANGED = """cudaGetDevice cudaSetDevice cudaDeviceGetAttribute cudaLibraryGetKernel
    cudaFuncSetAttribute cudaKernelSetAttributeForDevice cuKernelGetAttribute
    cudaOccupancyMaxActiveBlocksPerMultiprocessor""".split()
_MOST_ARGUMENTS = 10  # those that the caller does not pass are never used
_Function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * _MOST_ARGUMENTS)


def callbacks(calls: CudaCalls, binaries: dict[bytes, Binary]) -> dict[str, Any]:
    """By name. `binaries` is where the calls' context looks for a module."""
    functions: dict[str, Callable[..., int]] = {
        **{f"_{name}": partial(_call, calls, name) for name in _UNCHANGED},
        "_cudaLaunchKernelEx": partial(_call, calls, "cudaLaunchKernelExC"),
        "_cudaLaunchKernel": partial(_launch, calls),
        "_cudaLibraryLoadData": partial(_load, calls, binaries),
    }
    return {name: _Function(calls.guarded(function)) for name, function in functions.items()}


def _call(calls: CudaCalls, name: str, *words: int) -> int:
    sized = zip(words, EXPORTS[name].sizes, strict=False)
    return calls.answer(name, b"".join(struct.pack("Q", word)[:size] for word, size in sized))


def _launch(calls: CudaCalls, *words: int) -> int:
    *kernel_and_shape, arguments, shared_bytes, stream = words
    return _call(calls, "cuLaunchKernel", *kernel_and_shape, shared_bytes, stream, arguments, 0)


def _load(calls: CudaCalls, binaries: dict[bytes, Binary], *words: int) -> int:
    image = ctypes.string_at(words[1])
    if image not in binaries and b".target" in image:
        with suppress(CompileError):  # the call then fails, and says why
            binaries[image] = _binary_of(image.decode(), str(calls.context.card.target))
    return _call(calls, "cudaLibraryLoadData", *words)


def _binary_of(ptx: str, arch: str) -> Binary:
    """With the user's files, and the names that the kernels have there."""
    import cutlass

    library = f"{Path(cutlass.__file__).parent}/"
    files = file_names(ptx)
    main = next((each for each in files if not each.startswith(library)), "")
    binary = prepared.assembled(ptx, arch, main, library)
    binary.language = "cute"
    functions = re.findall(r"\bdef (\w+)", "".join(binary.sources.values()))
    for symbol in binary.syntax.kernels:
        if names := [each for each in functions if symbol.startswith(f"kernel_cutlass_{each}_")]:
            binary.symbols.setdefault(max(names, key=len), symbol)
    return binary
