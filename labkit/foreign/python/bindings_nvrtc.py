"""`cuda.bindings.nvrtc`: notes what it compiles, so that a module has its PTX and its source."""

from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from labkit.compiler.assembler import assemble
from labkit.foreign.python.emulation import Emulation
from labkit.ptx.files import file_names
from labkit.results import CompileError


def install(emulation: Emulation) -> None:
    usual_create, usual_compile = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    texts: dict[int, dict[str, bytes]] = {}  # by program, and then by the file's name

    def create(src: bytes, name: bytes, numHeaders: int, headers: Any, includeNames: Any) -> Any:
        status, program = usual_create(src, name, numHeaders, headers, includeNames)
        if not status:
            files = [
                (name or b"default_program", src),
                *zip(includeNames or (), headers or (), strict=False),
            ]
            texts[int(program)] = {Path(file.decode()).name: text for file, text in files}
        return status, program

    def compile(prog: Any, numOptions: int, options: Any) -> Any:
        options = [*(options or ())][:numOptions]
        if not {b"-G", b"--device-debug", b"-lineinfo", b"--generate-line-info"} & {*options}:
            options.append(b"-lineinfo")
        (status,) = result = usual_compile(prog, len(options), options)
        if not status:
            _note(emulation, prog, texts.get(int(prog), {}))
        return result

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram = create, compile


def _note(emulation: Emulation, program: Any, texts: dict[str, bytes]) -> None:
    """The program may go on to load either its PTX or its machine code."""
    ptx = _output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
    named = file_names(ptx.decode())
    sources = {
        file: text.decode(errors="replace")
        for name, text in texts.items()
        for file in named
        if Path(file).name == name
    }
    try:
        binary = assemble(ptx.decode(), str(emulation.target), sources)
    except CompileError:  # it is for another card, or is still to be linked
        return
    cubin = _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    emulation.binaries |= {ptx: binary, cubin: binary}


def _output(program: Any, get_size: Any, get: Any) -> bytes:
    _, size = get_size(program)
    if data := bytearray(size):
        get(program, data)
    return bytes(data)
