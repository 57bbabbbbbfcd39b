"""A numba kernel as one module of PTX. numba compiles it, with no driver, and labkit links it."""

import inspect
import linecache
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from numba.core.errors import NumbaError
from numba.cuda import dispatcher
from numba.cuda import types as numba_types
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core import errors
from numba.cuda.dispatcher import _Kernel
from numba.cuda.np.numpy_support import as_dtype

from labkit.compiler.assembler import assemble
from labkit.compiler.removed_code import UNEXPLAINED, can_return, does_nothing
from labkit.core import numba_linking
from labkit.hardware.targets import Target
from labkit.job import Binary
from labkit.ptx.files import file_names
from labkit.results import CompileError

_usual_compile_device = dispatcher.CUDADispatcher.compile_device

if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # numba-cuda 0.30 on NumPy 2.5


def compile_kernel(
    function: Any, types: Sequence[Any], options: dict[str, Any], target: Target
) -> tuple[Any, Binary]:
    """numba's own object for the kernel, and its code. `options` are those of `cuda.jit`."""
    kernel, ptx, shared_types = _compile(function, types, options, target)
    main, *others = [function.__code__.co_filename, *file_names(ptx)]
    # A helper in another of the user's files is as likely a place for the mistake.
    own_files = [main, *(name for name in others if not numba_linking.is_numbas(name))]
    sources = {name: "".join(linecache.getlines(name)) for name in own_files}
    binary, symbol = assemble(ptx, str(target), sources), kernel.entry_name
    code = binary.syntax.kernels[symbol]
    if does_nothing(code) and not can_return(code):
        binary.removed[symbol] = UNEXPLAINED
    binary.language, binary.symbols = "numba", {function.__name__: symbol}
    binary.variable_types = shared_types
    named = zip(inspect.signature(function).parameters, types, strict=False)
    declared = [each for name, kind in named for each in _parameters(name, kind)]
    binary.declared = declared if len(declared) == len(code.parameters) else ()
    debugging = options | {"debug": True, "opt": False}
    recompile = partial(_compile, function, types, debugging, target)
    binary.compile_for_debugging = partial(_for_debugging, recompile, target, symbol, sources)
    return kernel, binary


def _parameters(name: str, kind: Any) -> list[tuple[str, np.dtype | None]]:
    """Those of the PTX for one argument. A finding about an array can then name its element."""
    if isinstance(kind, numba_types.BaseTuple):
        return [each for n, item in enumerate(kind) for each in _parameters(f"{name}[{n}]", item)]
    if not isinstance(kind, numba_types.Array):
        return [("", None)] * (2 if isinstance(kind, numba_types.Complex) else 1)
    # Four fields come before its pointer, and its shape and strides come after.
    has_elements = kind.layout == "C" and kind.dtype in numba_types.number_domain
    pointer = name, as_dtype(kind.dtype) if has_elements else None
    return [*[("", None)] * 4, pointer, *[("", None)] * (2 * kind.ndim)]


def _for_debugging(
    recompile: Any, target: Target, symbol: str, sources: dict[str, str]
) -> Binary | None:
    try:
        kernel, ptx, shared_types = recompile()
    except (CompileError, NumbaError, errors.NumbaError):
        return None
    ptx = ptx.replace(kernel.entry_name, symbol)  # a symbol holds numba's flags
    return Binary(str(target), ptx, b"", "", sources, variable_types=shared_types)


def _compile(
    function: Any, types: Sequence[Any], options: dict[str, Any], target: Target
) -> tuple[Any, str, dict[str, np.dtype]]:
    """The kernel, its PTX, and the type of each shared array by its symbol."""
    link = list(options.get("link") or ())  # numba adds to it
    options = options | {"lineinfo": not options.get("debug"), "lto": False, "link": link}
    with _without_driver(target), noting_lines(), _quiet(), _noting_shared_types() as shared_types:
        kernel = _Kernel(function, types, **options)
        own_ptx, *libraries = kernel.library.get_asm_strs()
    ptx = numba_linking.linked(own_ptx, libraries, kernel, target)
    if most := options.get("max_registers"):  # numba gives that to its linker
        ptx = re.sub(r"(\.entry [^)]*\))", rf"\1\n.maxnreg {most}", ptx, count=1)
    symbols = _symbols_with_names(ptx, function)
    ptx = re.sub(r"_cudapy_smem_\d+", lambda old: symbols.get(old[0], old[0]), ptx)
    return kernel, ptx, {symbols.get(old, old): dtype for old, dtype in shared_types.items()}


@contextmanager
def _without_driver(target: Target) -> Iterator[None]:
    """numba asks the driver for the target in these two places."""
    capability = divmod(target.capability, 10)
    chip = SimpleNamespace(compute_capability=capability)
    with (
        mock.patch.object(dispatcher, "get_current_device", return_value=chip),
        mock.patch.object(CUDACodeLibrary, "_ensure_cc", return_value=(*capability, target.suffix)),
    ):
        yield


def noting_lines() -> Any:
    """A patch to start or to enter, by which device functions get line information too."""

    def compile_device(function: Any, *args: Any, **kwargs: Any) -> Any:
        function.targetoptions["lineinfo"] = not function.targetoptions.get("debug")
        with _quiet():
            return _usual_compile_device(function, *args, **kwargs)

    return mock.patch.object(dispatcher.CUDADispatcher, "compile_device", compile_device)


def _quiet() -> Any:
    """numba warns if a function has no source, but only labkit asked for its lines."""
    return warnings.catch_warnings(action="ignore", category=errors.NumbaDebugInfoWarning)


@contextmanager
def _noting_shared_types() -> Iterator[dict[str, np.dtype]]:
    """numba knows each array's type and shape as it makes the array, but leaves neither in PTX."""
    from numba.cuda import cudaimpl  # importing it uses row_stack

    found, make_array = {}, cudaimpl._generic_array

    def noted(*args: Any, **array: Any) -> Any:
        with suppress(errors.NumbaNotImplementedError):  # NumPy lacks CUDA's vector types
            found[array["symbol_name"]] = np.dtype((as_dtype(array["dtype"]), (*array["shape"],)))
        return make_array(*args, **array)

    with mock.patch.object(cudaimpl, "_generic_array", noted):
        yield found


def _symbols_with_names(ptx: str, function: Any) -> dict[str, str]:
    """numba only numbers them, in order. Findings and pictures want the names in the source."""
    lines = [line for *_, line in function.__code__.co_lines() if line]
    source = linecache.getlines(function.__code__.co_filename)[min(lines) - 1 : max(lines)]
    names = re.findall(
        r"^\s*([A-Za-z_]\w*) *= *[\w.]*shared\.array\(", "".join(source), re.M | re.A
    )
    symbols = list(dict.fromkeys(re.findall(r"\.shared .*\b(_cudapy_smem_\d+)\[", ptx)))
    if not len(symbols) == len(names) == len(set(names)):
        return {}  # some are a device function's, or are dynamic
    # As C++ mangles a variable of a function called `k`.
    return {symbol: f"_ZZ1kE{len(name)}{name}" for symbol, name in zip(symbols, names, strict=True)}
