"""The calls into NVIDIA's compiler libraries, which run in the compiler's own process.

That process starts with the first compile, so this file imports neither NumPy nor what needs it.
"""

import os
import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from labkit.compiler.output import Output
from labkit.compiler.precompiled import with_headers_kept


class Request(NamedTuple):
    file: str
    text: str
    included: dict[str, str]  # the texts of headers, by name
    options: tuple[str, ...]
    expressions: tuple[str, ...]
    folder: Path | None  # where the file lies
    wants_cubin: bool


def run_nvrtc(request: Request, setting: Hashable) -> Output:
    """`setting` is all that the headers at the top of the file depend on."""
    return with_headers_kept(request.text, setting, partial(_call_nvrtc, request))


def _call_nvrtc(request: Request, *more_options: str) -> Output:
    from cuda.bindings import nvrtc

    if request.folder:
        os.chdir(request.folder)  # NVRTC takes the source to lie in the working directory
    options = _encoded([*request.options, *more_options])
    _, program = nvrtc.nvrtcCreateProgram(
        request.text.encode(),
        request.file.encode(),
        len(request.included),
        _encoded(list(request.included.values())),
        _encoded(list(request.included)),
    )

    def output(get_size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        data = bytearray(get_size(program)[1] or 0)
        get(program, data)
        return bytes(data)

    def text(get_size: Callable[..., Any], get: Callable[..., Any]) -> str:
        return output(get_size, get).decode(errors="replace").rstrip("\0")

    try:
        for expression in request.expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if failed:
            return Output("", b"", log, {})
        symbols = {
            expression: nvrtc.nvrtcGetLoweredName(program, expression.encode())[1].decode()
            for expression in request.expressions
        }
        ptx = _name_files(text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), request.file)
        cubin = output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN) if request.wants_cubin else b""
        return Output(ptx, cubin, log, symbols)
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


def run_ptxas(ptx: str, file: str, arch: str) -> tuple[bytes, str]:
    """The cubin, empty on failure, and the log."""
    from cuda.bindings import nvjitlink

    options = [f"-arch={arch}", "-lineinfo", "-Xptxas=-v", "-no-cache"]
    if re.search(r"^(\.visible |\.weak )?\.shared", ptx, re.MULTILINE):
        options.append("-verbose")  # only the linker counts shared memory outside the kernels
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError:
        return b"", f"CUDA 13.0 does not know the target {arch}"
    try:
        # With no newline at its end, a text of some lengths corrupts the library's heap.
        data = ptx.encode() + b"\n\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), file)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
    except nvjitlink.nvJitLinkError as error:
        cubin, log = bytearray(), bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        log = log or bytearray(str(error).encode())
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin), log.decode(errors="replace").rstrip("\0")
