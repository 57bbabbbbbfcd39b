"""Compile real CUDA kernels, and run them on a GPU or on an emulator of the same PTX."""

from typing import Any

from labkit.buffers import pointers
from labkit.module import compile, load_ptx
from labkit.numba_kernels import from_numba
from labkit.results import CompileError, KernelError
from labkit.tensor_maps import tensor_map
from labkit.timing import benchmark

__all__ = [
    "CompileError",
    "KernelError",
    "benchmark",
    "compile",
    "from_numba",
    "load_ptx",
    "pointers",
    "tensor_map",
]


def load_ipython_extension(shell: Any) -> None:
    from labkit.magic import CudaMagics

    shell.register_magics(CudaMagics)
