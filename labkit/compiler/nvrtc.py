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
from labkit.job import Binary
from labkit.results import CompileError

# An extern "C" name holds no types, so a template is instantiated on the kernel's type instead.
_SIGNATURE_PROBE = "\ntemplate <class Kernel> __global__ void labkit_signature() {}\n"


def signature_expression(entry: str) -> str:
    return f"labkit_signature<decltype({entry})>"


@dataclass(frozen=True)
class Source:
    file: str
    text: str
    arch: str
    options: tuple[str, ...] = ()
    include_dirs: tuple[Path, ...] = ()
    expressions: tuple[str, ...] = ()  # kernels to instantiate, such as "gemm<64>"


def build(source: Source) -> Binary:
    from cuda.bindings import nvrtc

    files = {source.file: source.text} | headers.user_headers(source.text, source.include_dirs)
    if any(map(headers.includes_by_macro, files.values())):
        return _build(source, files)
    # Installing another version of a header package rewrites its folder.
    system = [(folder, os.stat(folder).st_mtime_ns) for folder in headers.system_directories()]
    inputs = [repr(source), files, headers.STAND_INS, system, nvrtc.nvrtcVersion()[1:]]
    return cached(inputs, lambda: _build(source, files))


def _build(source: Source, files: dict[str, str]) -> Binary:
    binary = _run_nvrtc(source)
    host_lines: list[int] = []
    # A host function that NVRTC cannot parse can hide those after it, hence the loop.
    while not binary.cubin:
        text, removed = without_host_code(source.text, source.file, binary.log)
        if text == source.text or len(text) > 2 * len(files[source.file]):
            raise _refusal(source, files, binary.log, host_lines)
        source, host_lines = replace(source, text=text), host_lines + removed
        binary = _run_nvrtc(source)

    unmangled = [name for name in binary.syntax.kernels if not name.startswith("_Z")]
    if unmangled:
        probe = replace(
            source,
            text=source.text + _SIGNATURE_PROBE,
            options=(*source.options, "--fdevice-syntax-only"),
            expressions=tuple(map(signature_expression, unmangled)),
        )
        binary.symbols |= _run_nvrtc(probe, virtual=True).symbols
    return replace(binary, sources=files)


def _refusal(source: Source, files: dict[str, str], log: str, host: list[int]) -> CompileError:
    if re.search(r"^ptxas .*line \d+", log, re.MULTILINE):
        ptx = _run_nvrtc(source, virtual=True).ptx
        return explain_refusal(Binary(source.arch, ptx, b"", log, files))
    if host and "undefined" in log:
        log += (
            f"\nHost code was left out at line {', '.join(map(str, sorted(host)))}. "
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
    from cuda.bindings import nvrtc

    options = [
        f"-arch={source.arch.replace('sm_', 'compute_') if virtual else source.arch}",
        "-lineinfo",
        "--ptxas-options=-v",
        "--device-int128",
        *(f"-I{folder}" for folder in (*source.include_dirs, *headers.system_directories())),
        *source.options,
    ]
    _, program = nvrtc.nvrtcCreateProgram(
        source.text.encode(),
        source.file.encode(),
        len(headers.STAND_INS),
        _encoded(list(headers.STAND_INS.values())),
        _encoded(list(headers.STAND_INS)),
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
