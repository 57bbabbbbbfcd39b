"""Compile real CUDA kernels, and run them on a GPU or on an emulator of the same PTX."""

import sys
from typing import TYPE_CHECKING, Any

from labkit.core.buffers import pointers
from labkit.core.module import compile, load_ptx
from labkit.core.numba_kernels import from_numba
from labkit.core.structs import struct
from labkit.core.tensor_maps import tensor_map
from labkit.core.timing import benchmark
from labkit.debugger import debug
from labkit.foreign.frontends.cute_kernels import from_cute
from labkit.foreign.frontends.tensors import as_tensor
from labkit.foreign.frontends.triton_kernels import from_triton
from labkit.foreign.python.starting import emulate
from labkit.foreign.scripted import run_program
from labkit.results.errors import CompileError, CompileWarning, KernelError
from labkit.support.interrupted_cells import shorten_interrupts

if TYPE_CHECKING:
    from labkit.profiling import profile

__all__ = [
    "CompileError",
    "CompileWarning",
    "KernelError",
    "as_tensor",
    "benchmark",
    "compile",
    "debug",
    "emulate",
    "from_cute",
    "from_numba",
    "from_triton",
    "load_ptx",
    "pointers",
    "profile",
    "run_program",
    "struct",
    "tensor_map",
]


def __getattr__(name: str) -> Any:
    """The profiler brings in the widgets, which would slow the start of every program."""
    if name != "profile":
        raise AttributeError(f"module 'labkit' has no attribute {name!r}")
    from labkit.profiling import profile

    return profile


def load_ipython_extension(shell: Any) -> None:
    from labkit.magic import CudaMagics

    shell.register_magics(CudaMagics)
    shorten_interrupts(shell)


# In a notebook, the import is enough. Another package's %%cuda gives way only to %load_ext.
_shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
if _shell and not _shell.find_cell_magic("cuda"):
    load_ipython_extension(_shell)
elif _shell:
    shorten_interrupts(_shell)
