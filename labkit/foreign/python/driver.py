"""The stand-in for CUDA as this process's driver, for the libraries that open `libcuda.so.1`."""

from labkit.foreign.python.emulation import Emulation
from labkit.results import CompileError


def install(emulation: Emulation) -> None:
    try:
        emulation.calls.load_library()
    except CompileError as error:
        raise ImportError(str(error)) from None
    if not emulation.calls.is_the_driver:
        raise ImportError(
            "this process has loaded NVIDIA's driver already, so restart it, and start labkit's "
            "emulation before anything uses the GPU"
        )
