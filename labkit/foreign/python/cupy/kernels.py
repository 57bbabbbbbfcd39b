"""RawKernel and RawModule: compiled as CuPy would, and launched through the driver's calls."""

import ctypes
import math
import re
import warnings
from functools import cache, cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings.driver import CUfunction_attribute

from labkit.compiler import headers, nvrtc
from labkit.compiler.signatures import signature_of
from labkit.core.arguments import CPP_DTYPES, Parameter, parameters_of
from labkit.foreign.python.cupy.arrays import ndarray
from labkit.foreign.python.cupy.memory import MemoryPointer, UnownedMemory
from labkit.foreign.python.cupy.streams import Partial, Stream, call, emulation, handle_of, lacks
from labkit.foreign.python.lines import here
from labkit.foreign.runtime.modules import Module
from labkit.results import CompileError, Finding
from labkit.results.findings import Dim3, Severity

__tracebackhide__ = True
_ATTRIBUTES = """max_threads_per_block shared_size_bytes const_size_bytes local_size_bytes num_regs
    ptx_version binary_version cache_mode_ca max_dynamic_shared_size_bytes
    preferred_shared_memory_carveout""".split()
_ALWAYS = ("-ftz=true", "--device-as-default-execution-space")  # CuPy adds these
_INCLUDE_OPTION = re.compile(r"(?:-I|--include-path=?)\s*(.*)")


class CompileException(Exception):
    pass


@cache
def installed_cupy() -> Path:
    """The real one's folder. Kernels can include its headers."""
    spec = PathFinder.find_spec("cupy")
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _compiled(code: str, options: tuple[str, ...], expressions: tuple[str, ...]) -> int:
    """The module's handle. As in CuPy, equal sources share a module, and so its variables."""
    named = [Path(found[1]) for each in options if (found := _INCLUDE_OPTION.match(each))]
    folders = (Path.cwd(), *(each.resolve() for each in named), installed_cupy() / "_core/include")
    others = [each for each in options if not _INCLUDE_OPTION.match(each)]
    source = nvrtc.Source(
        files=headers.gather("kernel.cu", code, folders),
        arch=f"sm_{emulation().target.capability}",  # with no "a", and so with no wgmma
        options=(*others, *_ALWAYS),
        include_dirs=folders,
        expressions=expressions,
    )
    try:
        binary = nvrtc.build(source)
    except CompileError as error:
        raise CompileException(str(error)) from None
    emulation().binaries[binary.ptx.encode()] = binary
    return _loaded(binary.ptx.encode())


def _loaded(image: bytes) -> int:
    buffer = ctypes.create_string_buffer(image)
    return int(call("cuModuleLoadData", ctypes.addressof(buffer)))


def _look_up(function: str, module: int, name: str) -> Any:
    text = ctypes.create_string_buffer(name.encode())
    return call(function, module, ctypes.addressof(text))


class RawModule(Partial):
    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Any = None,
        jitify: bool | None = None,
    ) -> None:
        """NVRTC compiles it, whatever the backend."""
        if (code is None) == (path is None):
            raise TypeError("give a RawModule either `code` or `path`")
        if not isinstance(options, tuple):
            raise TypeError(f"options must be a tuple, not a {type(options).__name__}")
        if translate_cucomplex:
            raise NotImplementedError(lacks("translate_cucomplex"))
        self.code, self.file_path, self.options, self.backend = code, path, options, backend
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = tuple(name_expressions or ())

    @cached_property
    def handle(self) -> int:
        if self.code is None:
            return _loaded(Path(str(self.file_path)).read_bytes())
        return _compiled(self.code, self.options, self.name_expressions)

    def compile(self, log_stream: object = None) -> None:
        _ = self.handle

    def get_function(self, name: str) -> "RawKernel":
        kernel = RawKernel.__new__(RawKernel)
        kernel.name, kernel._module = name, self
        kernel.compile()
        return kernel

    def get_global(self, name: str) -> MemoryPointer:
        address, size = _look_up("cuModuleGetGlobal_v2", self.handle, name)
        return MemoryPointer(UnownedMemory(address, size, self), 0)


class RawKernel(Partial):
    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        **rest: Any,
    ) -> None:
        self.name = name
        self._module = RawModule(code=code, options=options, backend=backend, **rest)

    def __getattr__(self, name: str) -> Any:
        if name in ("code", "options", "backend", "enable_cooperative_groups"):
            return getattr(self._module, name)
        if name in _ATTRIBUTES:
            return call("cuFuncGetAttribute", _number_of(name), self._handle)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ATTRIBUTES:
            call("cuFuncSetAttribute", self._handle, _number_of(name), value)
        else:
            super().__setattr__(name, value)

    def __call__(
        self, grid: Any, block: Any, args: Any, *, shared_mem: int = 0, stream: Stream | None = None
    ) -> None:
        grid, block = _dimensions(grid), _dimensions(block)
        if len(args) < len(self._parameters):  # on a GPU, the driver would crash
            raise TypeError(f"{self._signature} is given only {len(args)} arguments")
        values = [
            ctypes.create_string_buffer(self._bytes_for(n, parameter, args[n]))
            for n, parameter in enumerate(self._parameters)
        ]
        addresses = (ctypes.c_uint64 * len(values))(*map(ctypes.addressof, values))
        name = "cuLaunchKernel"
        if self.enable_cooperative_groups:
            name, grid = "cuLaunchCooperativeKernel", self._resident(grid, block, shared_mem)
        places = handle_of(stream), ctypes.addressof(addresses)
        call(name, self._handle, *grid, *block, shared_mem, *places, 0)

    @property
    def attributes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _ATTRIBUTES}

    def compile(self, log_stream: object = None) -> None:
        _ = self._handle

    @cached_property
    def _handle(self) -> int:
        binary = emulation().context.handles.get(self._module.handle, Module).binary
        symbol = (
            binary.symbols[self.name] if self.name in self._module.name_expressions else self.name
        )
        return int(_look_up("cuModuleGetFunction", self._module.handle, symbol))

    @cached_property
    def _parameters(self) -> list[Parameter]:
        entry = emulation().context.function(self._handle).entry
        variables = entry.binary.syntax.kernels[entry.symbol].parameters
        return parameters_of(signature_of(entry.binary, entry.symbol), variables)

    @property
    def _signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self._parameters))})"

    def _bytes_for(self, position: int, parameter: Parameter, value: Any) -> bytes:
        """CuPy passes each value as it is, whatever the parameter's type."""
        given = _as_passed(value)
        data = given.tobytes().ljust(parameter.ptx.size, b"\0")
        if mistake := _mistake(parameter, value, given, data):
            severity, what, fix = mistake
            message = f"args[{position}] of {self._signature} {what}"
            sites = here()(f"launches {self.name}")
            emulation().observer.report(Finding("fault", severity, message, sites, fix))
            emulation().raise_error()
        return data

    def _resident(self, grid: Dim3, block: Dim3, shared_bytes: int) -> Dim3:
        """CuPy shortens a cooperative grid that is too long, if it has one dimension."""
        occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        most = call(occupancy, self._handle, math.prod(block), shared_bytes)
        most *= emulation().context.card.multiprocessors
        if grid[0] > most and grid[1:] == (1, 1):
            warnings.warn(f"The grid size will be reduced from {grid[0]} to {most}", stacklevel=3)
            return most, 1, 1
        return grid


def _number_of(attribute: str) -> int:
    return int(getattr(CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute.upper()}"))


def _dimensions(sizes: Any) -> Dim3:
    if not isinstance(sizes, tuple):
        raise TypeError(f"a grid or a block must be a tuple, not {sizes!r}")
    x, y, z, *_ = (max(1, int(each)) for each in (*sizes, 1, 1))
    return x, y, z


def _as_passed(value: Any) -> np.ndarray:
    if isinstance(value, ndarray):
        value = value.data
    if value is None or isinstance(value, MemoryPointer):
        return np.array(int(value or 0), np.uint64)
    if not isinstance(value, np.ndarray | np.generic | int | float | complex):
        raise TypeError(f"Unsupported type {type(value)}")
    if np.size(value) != 1:
        raise TypeError(
            f"a numpy.ndarray of shape {np.shape(value)} cannot be passed by value. For a "
            "pointer, pass a cupy.ndarray"
        )
    return np.asarray(value).reshape(())


def _mistake(
    parameter: Parameter, value: Any, given: np.ndarray, data: bytes
) -> tuple[Severity, str, str] | None:
    """Its severity, what it is, and the fix."""
    if isinstance(value, ndarray):
        expected = np.dtype(CPP_DTYPES.get(parameter.plain_type.removesuffix("*"), value.dtype))
        if expected.kind == value.dtype.kind and expected != value.dtype and expected.itemsize > 1:
            fix = f"make the array with dtype={expected}"
            return "warning", f"holds {value.dtype}, which is read as {expected}", fix
    if given.nbytes < parameter.ptx.size:
        what = f"has {given.nbytes} bytes, but the kernel reads {parameter.ptx.size}"
        return "error", what, "pass a NumPy scalar of the parameter's own type"
    if parameter.plain_type in CPP_DTYPES and given.dtype.kind in "iuf":
        seen = np.frombuffer(data, CPP_DTYPES[parameter.plain_type], 1)[0]
        are_integers = {given.dtype.kind, seen.dtype.kind} <= {"i", "u"}
        if seen.dtype != given.dtype and seen != given and not are_integers:
            what = f"is the {given.dtype} {given}, whose bits the kernel reads as {seen:g}"
            return "error", what, f"CuPy converts nothing, so pass cupy.{seen.dtype}(...)"
    return None
