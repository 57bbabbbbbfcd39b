"""CUDA C++ through NVRTC."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from labkit.compiler import headers
from labkit.compiler.assembler import explain_refusal
from labkit.compiler.cache import cached
from labkit.compiler.host_code import without_host_code
from labkit.compiler.isolation import isolated, require_compiler
from labkit.job import Binary
from labkit.results import CompileError

# An extern "C" name holds no types, so a template is instantiated on the kernel's type instead.
_SIGNATURE_PROBE = "\ntemplate <class Kernel> __global__ void labkit_signature() {}\n"
_MOST_ATTEMPTS = 50
# Where there is a driver, NVRTC has a cache of its own, and a hit there loses ptxas's report.
_ALWAYS = ("-lineinfo", "--ptxas-options=-v", "--device-int128", "--no-cache")


def signature_expression(entry: str) -> str:
    return f"labkit_signature<decltype({entry})>"


@dataclass(frozen=True)
class Source:
    files: dict[str, str]  # as `headers.gather` gives them
    arch: str
    options: tuple[str, ...] = ()
    include_dirs: tuple[Path, ...] = ()  # the source's own folder first
    expressions: tuple[str, ...] = ()  # kernels to instantiate, such as "gemm<64>"

    @property
    def file(self) -> str:
        return next(iter(self.files))


def library_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def build(source: Source) -> Binary:
    require_compiler()
    if any(map(headers.includes_by_macro, source.files.values())):
        return _build(source)
    # Installing another version of a header package rewrites its folder.
    system = [(folder, os.stat(folder).st_mtime_ns) for folder in headers.system_directories()]
    inputs = [repr(source), _ALWAYS, headers.STAND_INS, system, library_version()]
    return cached(inputs, lambda: _build(source))


def _build(source: Source) -> Binary:
    written = source.files
    left_out: list[str] = []
    # A host function that NVRTC cannot parse can hide those after it, hence the loop.
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        binary = _run_nvrtc(source)
        if binary.cubin:
            break
        files = {}
        for file, text in source.files.items():
            files[file], lines = without_host_code(text, file, binary.log)
            left_out += [f"{file}({line})" for line in lines]
        if files == source.files or not attempts_left:
            raise _refusal(source, written, binary.log, left_out)
        source = replace(source, files=files)

    unmangled = [name for name in binary.syntax.kernels if not name.startswith("_Z")]
    if unmangled:
        probe = replace(
            source,
            files=source.files | {source.file: source.files[source.file] + _SIGNATURE_PROBE},
            options=(*source.options, "--fdevice-syntax-only"),
            expressions=tuple(map(signature_expression, unmangled)),
        )
        binary.symbols |= _run_nvrtc(probe, virtual=True).symbols
    return replace(binary, sources=written)


def _refusal(
    source: Source, written: dict[str, str], log: str, left_out: list[str]
) -> CompileError:
    if re.search(r"^ptxas .*line \d+", log, re.MULTILINE):
        ptx = _run_nvrtc(source, virtual=True).ptx
        return explain_refusal(Binary(source.arch, ptx, b"", log, written))
    if "--gpu-architecture" in log:
        return CompileError(f"CUDA 13.0 does not know the target {source.arch}")
    if left_out and "undefined" in log:
        log += (
            f"\nHost code was left out at {', '.join(left_out)}. "
            "If a kernel needs any of it, mark that __device__."
        )
    return CompileError(log.strip())


def to_ptx(source: Source) -> str:
    """PTX alone, for code that is not a whole program."""
    binary = _run_nvrtc(source, virtual=True)
    if not binary.ptx:
        raise CompileError(binary.log.strip())
    return binary.ptx


def _run_nvrtc(source: Source, virtual: bool = False) -> Binary:
    """One pass of the compiler. A virtual target stops at PTX. What failed comes back empty."""
    return isolated(_call_nvrtc, source, virtual)


def _call_nvrtc(source: Source, virtual: bool) -> Binary:
    from cuda.bindings import nvrtc

    if source.include_dirs:
        os.chdir(source.include_dirs[0])  # NVRTC takes the source to lie in the working directory
    options = [
        f"-arch={source.arch.replace('sm_', 'compute_') if virtual else source.arch}",
        *_ALWAYS,
        *(f"-I{folder}" for folder in (*source.include_dirs, *headers.system_directories())),
        *source.options,
    ]
    included = headers.STAND_INS | dict(list(source.files.items())[1:])
    _, program = nvrtc.nvrtcCreateProgram(
        source.files[source.file].encode(),
        source.file.encode(),
        len(included),
        _encoded(list(included.values())),
        _encoded(list(included)),
    )

    def output(get_size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        data = bytearray(get_size(program)[1] or 0)
        get(program, data)
        return bytes(data)

    def text(get_size: Callable[..., Any], get: Callable[..., Any]) -> str:
        return output(get_size, get).decode(errors="replace").rstrip("\0")

    try:
        for expression in source.expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), _encoded(options))
        log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if failed:
            return Binary(source.arch, "", b"", log)
        symbols = {
            expression: nvrtc.nvrtcGetLoweredName(program, expression.encode())[1].decode()
            for expression in source.expressions
        }
        ptx = _name_files(text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), source.file)
        cubin = b"" if virtual else output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return Binary(source.arch, ptx, cubin, log, symbols=symbols)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _encoded(texts: Sequence[str]) -> list[bytes]:
    return [text.encode() for text in texts]


def _name_files(ptx: str, main_file: str) -> str:
    """NVRTC places the main file in the working directory. Give it back its own name."""

    def rename(match: re.Match[str]) -> str:
        # Bytes past ASCII are written as octal escapes.
        written = match[2].encode().decode("unicode_escape").encode("latin-1")
        path = Path(os.fsdecode(written)).resolve()
        return f'{match[1]}"{main_file if path == Path(main_file).resolve() else path}"'

    return re.sub(r'(\.file\s+\d+\s+)"([^"]*)"', rename, ptx)
