"""The library that CuTe DSL's host code is linked with, which passes its calls to the stand-in."""

import ctypes
import os
import tempfile
from pathlib import Path

from labkit.foreign.build import linking
from labkit.foreign.frontends import cute_host
from labkit.foreign.python import driver
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.runtime.in_process import set_pointer

_NAME = "libcute_dsl_runtime.so"  # the DSL's own has that name, and other libraries look for it
_kept_alive: list[object] = []


def install(emulation: Emulation) -> None:
    """The DSL reads these environment variables as it is imported."""
    driver.install(emulation)
    callbacks = cute_host.callbacks(emulation.calls, emulation.binaries)
    text = Path(__file__).with_suffix(".cpp").read_text()
    text += "".join(f"FORWARD({name})\n" for name in callbacks)
    folder = tempfile.TemporaryDirectory(prefix="labkit-")
    path = str(linking.shared_library(text, Path(folder.name, _NAME)))
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    ctypes.c_int.in_dll(library, "labkit_devices").value = len(emulation.machine.devices)
    for name, callback in callbacks.items():
        set_pointer(library, f"labkit{name}", callback)
    _kept_alive.extend([callbacks, folder])
    os.environ["CUTE_DSL_LIBS"] = path
    os.environ["CUTE_DSL_LINEINFO"] = "1"
    os.environ["CUTE_DSL_DISABLE_FILE_CACHING"] = "1"  # what a GPU left in that cache has no PTX
