"""Building backend.cpp for the PyTorch that is installed, and loading it."""

import ctypes
import sys
import tempfile
from pathlib import Path

import torch

from labkit.compiler import cache
from labkit.foreign.build import tools
from labkit.results import CompileError

HOME = Path(torch.__file__).parent
# What any C++ needs, to be compiled against this PyTorch.
FLAGS = ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
_UNTESTED = (
    f"labkit's cuda device did not build for PyTorch {torch.__version__}, so install a release "
    "from 2.11 to 2.14, and g++ 11 or later"
)


def load() -> ctypes.PyDLL:
    if not tools.has_host_compiler():
        raise CompileError(
            tools.NO_COMPILER.replace("a whole program", "PyTorch's emulated device")
        )
    source = Path(__file__).with_name("backend.cpp")
    inputs = [source.read_text(), FLAGS, torch.__version__, torch.version.git_version]
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        path = Path(scratch, "labkit_pytorch.so")

        def build() -> cache.Entry:
            activity = f"building the emulated device for PyTorch {torch.__version__}"
            print(f"labkit: {activity}. This is done only once.", file=sys.stderr, flush=True)
            command = ["g++", *FLAGS, "-shared", "-fPIC", "-w", f"-I{HOME}/include", str(source)]
            libraries = [f"-L{HOME}/lib", "-lc10", "-ltorch_cpu"]
            try:
                tools.run_or_refuse([*command, *libraries, "-o", str(path)], path.parent, activity)
            except CompileError as error:
                raise CompileError(f"{error}\n{_UNTESTED}") from None
            return {"library": path.read_bytes()}

        path.write_bytes(cache.cached(lambda: cache.Inputs(inputs), build)["library"])
        library = ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)
    library.labkit_current_stream.restype = ctypes.c_int64
    library.labkit_share_cpu_kernel.argtypes = [ctypes.c_char_p, ctypes.c_char_p]
    library.labkit_mark_as_number.argtypes = [ctypes.c_void_p]
    library.labkit_swap_memory.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    library.labkit_philox.argtypes = [*[ctypes.c_uint64] * 4, ctypes.c_void_p]
    return library
