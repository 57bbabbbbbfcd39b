"""Which front end serves which library, and how it is installed when that library is imported."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from labkit.foreign.python.emulation import Emulation


@dataclass(frozen=True)
class FrontEnd:
    library: str  # as it is imported
    module: str  # in this package. It has a function `install(emulation)`
    # Such a front end runs before any of the library's code. If it puts a module of its own in
    # sys.modules under the library's name, that module takes the library's place.
    is_before_import: bool = False

    def install(self, emulation: Emulation) -> None:
        if not self.library.startswith("cuda.bindings"):
            emulation.context.process.starts_cuda_itself = False
        importlib.import_module(f"{__package__}.{self.module}").install(emulation)


FRONT_ENDS: list[FrontEnd] = [
    # PyTorch and its extensions
    FrontEnd("torch", "pytorch"),
    FrontEnd("torch.utils.cpp_extension", "pytorch.extensions"),
    FrontEnd("torch._inductor.compile_fx", "pytorch.inductor"),
    # numba, CuPy, CuTe DSL and CUDA's own bindings
    FrontEnd("cuda.bindings.driver", "bindings"),
    FrontEnd("cuda.bindings.runtime", "bindings_runtime"),
    FrontEnd("cuda.bindings.nvrtc", "bindings_nvrtc"),
    FrontEnd("numba.cuda", "driver", is_before_import=True),
    FrontEnd("numba.cuda", "numba_cuda"),
    FrontEnd("cutlass", "cute_runtime", is_before_import=True),
    FrontEnd("cutlass", "cute_dsl"),
    FrontEnd("cutlass.testing", "cute_testing"),
    FrontEnd("cupy", "cupy", is_before_import=True),
    FrontEnd("cupyx", "cupy", is_before_import=True),
    # Triton and Gluon
    FrontEnd("triton", "triton_backend"),
    # TileLang only needs to find a driver
    FrontEnd("tilelang", "driver", is_before_import=True),
    # This is last because others import it, and a message is to name what the program imported.
    FrontEnd("cuda.core", "driver", is_before_import=True),
]


def imported_too_early() -> str | None:
    """A library that can no longer be taken over."""
    early = (each.library for each in FRONT_ENDS if each.is_before_import)
    return next((library for library in early if library in sys.modules), None)


def take_over(emulation: Emulation) -> None:
    """Install the front ends of the libraries that are imported, and the others when they are."""
    imported = [each for each in FRONT_ENDS if each.library in sys.modules]
    sys.meta_path.insert(0, _Finder(emulation, [e for e in FRONT_ENDS if e not in imported]))
    for front_end in imported:
        front_end.install(emulation)


class _Finder:
    """It leaves the search to Python's other finders, and wraps the loader that they choose."""

    def __init__(self, emulation: Emulation, waiting: list[FrontEnd]) -> None:
        self._emulation, self._waiting = emulation, waiting

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(each.library == name for each in self._waiting):
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
                return spec
        return None

    def install(self, library: str, is_before_import: bool) -> None:
        for each in list(self._waiting):
            if (each.library, each.is_before_import) == (library, is_before_import):
                each.install(self._emulation)
                self._waiting.remove(each)


class _Loader:
    def __init__(self, finder: _Finder, usual: Any) -> None:
        self._finder, self._usual = finder, usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec
        spec.loader = module.__loader__ = self._usual
        self._finder.install(spec.name, is_before_import=True)
        if sys.modules.get(spec.name, module) is module:
            self._usual.exec_module(module)
        self._finder.install(spec.name, is_before_import=False)
