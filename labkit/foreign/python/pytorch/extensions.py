"""`load` and `load_inline`. PyTorch writes the source files, and labkit builds them."""

import importlib.util
import re
import shlex
import sysconfig
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import reduce, wraps
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import torch
from torch.utils import cpp_extension

from labkit.compiler import cache
from labkit.foreign.build import linking, tools
from labkit.foreign.build.command_line import CommandLine
from labkit.foreign.build.program import Build
from labkit.foreign.build.units import Source, Unit
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.python.pytorch import headers, native
from labkit.foreign.runtime.library import source_of
from labkit.results import CompileError
from labkit.support.watching import read_source

__tracebackhide__ = True
_LOCAL_HEADER = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
_IN_CUDA_LIBRARIES = re.compile("(at|c10)::(cuda::|CUDAGenerator)")
_TORCH_LIBRARIES = ("-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python")
Flags = Iterable[str] | None


def install(emulation: Emulation) -> None:
    usual, builder = cpp_extension._jit_compile, _Builder(emulation)

    @wraps(usual)
    def jit_compile(*positional: Any, **options: Any) -> Any:
        arguments = dict(zip(usual.__code__.co_varnames, positional, strict=False)) | options
        has_kernels = any(str(each).endswith((".cu", ".cuh")) for each in arguments["sources"])
        if not (has_kernels or arguments["with_cuda"]):
            return usual(**arguments)
        return builder.load(**arguments)

    cpp_extension._jit_compile = jit_compile
    cpp_extension.CUDA_HOME = cpp_extension.CUDA_HOME or tools.toolkit()


class _Builder:
    def __init__(self, emulation: Emulation) -> None:
        self._emulation = emulation
        self._scratch = tempfile.TemporaryDirectory(prefix="labkit-")
        self._loaded: dict[str, Any] = {}  # by the digest of their object code

    def load(
        self,
        name: str,
        sources: list[str],
        extra_cflags: Flags,
        extra_cuda_cflags: Flags,
        extra_ldflags: Flags,
        extra_include_paths: Flags,
        is_python_module: bool,
        is_standalone: bool,
        **_: Any,
    ) -> Any:
        if is_standalone:
            raise NotImplementedError("labkit does not build an extension with is_standalone=True")
        folders = [Path(each).absolute() for each in extra_include_paths or ()]
        common = [f"-DTORCH_EXTENSION_NAME={name}", *(f"-I{each}" for each in folders)]
        for_host = [f"-Xcompiler={each}" for each in _words(extra_cflags)]
        for_device = [*cpp_extension.COMMON_NVCC_FLAGS, *_words(extra_cuda_cflags)]

        def compiled(source: str) -> Unit:
            own = for_device if str(source).endswith((".cu", ".cuh")) else for_host
            return self._compiled(Path(source), [*common, *own], folders)

        try:
            with ThreadPoolExecutor(2) as pool:
                units = list(pool.map(compiled, sources))
            key = cache.digest(b"".join(unit.object_code for unit in units))
            if key not in self._loaded:
                path = self._linked(Path(self._scratch.name, key), name, units, extra_ldflags)
                self._loaded[key] = self._imported(path, units, is_python_module)
        except CompileError as error:
            raise RuntimeError(f"Error building extension '{name}': {error}") from None
        return self._loaded[key]

    def _compiled(self, source: Path, flags: list[str], folders: list[Path]) -> Unit:
        def with_headers(*own: Path) -> Unit:
            python = sysconfig.get_path("include", scheme="posix_prefix")
            searched = (*own, headers.helpers(), *headers.USUAL_FOLDERS, python)
            words = [*native.FLAGS, "-DTORCH_API_INCLUDE_EXTENSION_H", "-Xcompiler=-fPIC", *flags]
            words += [f"-isystem={each}" for each in searched]
            words += ["-x=cu"] if source.suffix == ".cuh" else []
            line = CommandLine.parse(_with_last_standard(words))
            return Build([Source(str(source))], line, str(self._emulation.target)).units[0]

        if lean := headers.lean(_with_own_headers(source, folders)):
            with suppress(CompileError):
                return with_headers(lean)
        return with_headers()

    def _linked(self, folder: Path, name: str, units: list[Unit], flags: Flags) -> Path:
        folder.mkdir(exist_ok=True)
        objects = [folder / f"{number}.o" for number in range(len(units))]
        for path, unit in zip(objects, units, strict=True):
            path.write_bytes(unit.object_code)
        listing = ["nm", "--undefined-only", "--demangle", "--format=just-symbols"]
        needed = tools.run_or_refuse([*listing, *map(str, objects)], folder, "linking").split("\n")
        if lacking := next(filter(_IN_CUDA_LIBRARIES.match, needed), None):
            raise CompileError(f"labkit lacks {lacking}, which is in PyTorch's CUDA libraries")
        calls = sorted(set(filter(linking.NVIDIAS_FUNCTION.fullmatch, needed)))
        (folder / "calls.cpp").write_text(source_of("in_process.cpp", functions=calls))
        libraries = [each for each in _words(flags) if not linking.NVIDIAS_LIBRARY.fullmatch(each)]
        libraries += [f"-L{native.HOME}/lib", f"-Wl,-rpath,{native.HOME}/lib", *_TORCH_LIBRARIES]
        library = folder / f"{name}.so"
        files = [*map(str, objects), str(folder / "calls.cpp"), "-o", str(library)]
        # It calls its own copies of CUDA's functions, since PyTorch may have loaded the real ones.
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions"]
        tools.run_or_refuse([*command, *files, *libraries], folder, "linking")
        return library

    def _imported(self, path: Path, units: list[Unit], is_python_module: bool) -> Any:
        emulation = self._emulation
        emulation.binaries.update({unit.fat_binary: unit.binary for unit in units if unit.binary})
        emulation.calls.load_library()
        known = {*torch._C._dispatch_get_all_op_names()}
        with emulation.native_call():
            if is_python_module:
                # pybind11 would give back an earlier build that had the same full name.
                module = _module_at(path, f"build_{len(self._loaded)}.{path.stem}")
            else:
                torch.ops.load_library(module := str(path))
        for name, member in vars(module).items() if is_python_module else ():
            if isinstance(member, BuiltinFunctionType):
                setattr(module, name, self._raising_findings(member))
        for name in {*torch._C._dispatch_get_all_op_names()} - known:  # from TORCH_LIBRARY
            qualified, _, overload = name.partition(".")
            packet = reduce(getattr, qualified.split("::"), torch.ops)
            for operator in (packet, getattr(packet, overload or "default")):
                operator._op = self._raising_findings(operator._op)
        return module

    def _raising_findings(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            with self._emulation.native_call():
                return function(*arguments, **options)

        return call


def _module_at(path: Path, name: str) -> Any:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _words(flags: Flags) -> list[str]:
    """PyTorch gives them to a shell, so one string can hold several."""
    return shlex.split(" ".join(flags or ()))


def _with_last_standard(words: list[str]) -> list[str]:
    """nvcc warns if it is given two."""
    standards = [each for each in words if re.match("--?std=", each)]
    return [each for each in words if each not in standards] + standards[-1:]


def _with_own_headers(source: Path, folders: list[Path]) -> str:
    texts, unread = {}, [source.resolve()]
    while unread:
        path = unread.pop()
        texts[path] = read_source(path)
        names = _LOCAL_HEADER.findall(texts[path])
        found = {(each / name).resolve() for name in names for each in (path.parent, *folders)}
        unread += [each for each in found if each.is_file() and each not in texts]
    return "\n".join(texts.values())
