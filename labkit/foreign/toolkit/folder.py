"""A folder that looks like a CUDA toolkit, for build systems to find headers and libraries in.

Its headers are NVIDIA's. Its `nvcc` is labkit-nvcc, and each library for a GPU is starter.c.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from labkit.compiler import cache
from labkit.foreign.build import linking, tools
from labkit.support.files import replacing

_STARTER = "liblabkit.a"
# CMake must find all of a toolkit's libraries, even for the targets that nobody will build.
_NAMES = """cuda cudart cublas cublasLt curand cufft cufftw cufile cusolver cusparse nvjpeg nppc
    nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc npps nvToolsExt""".split()
_TOOLS = ("bin2c", "crt", "fatbinary", "nvdisasm", "nvlink", "ptxas")
# These need no GPU, so a program uses the real ones. Each has its place in a toolkit.
_REAL_LIBRARIES = {"libnvrtc": "lib64", "libnvJitLink": "lib64", "libnvvm": "nvvm/lib64"}
# Unlike an archive, a shared library may come before the files that use it on the linker's line.
_LINKER_SCRIPT = f"EXTERN(labkit_start) INPUT({_STARTER})\n"


def toolkit_folder() -> Path:
    """Its path stays the same when labkit is upgraded, since build systems remember it."""
    nvidias = Path(tools.toolkit())
    name = cache.digest(os.fsencode(f"{sys.executable} {nvidias}"))[:12]
    folder = cache.directory().absolute() / "toolkits" / name
    libraries = sorted(nvidias.glob("lib*/lib*.so.*"))
    source = Path(__file__).with_name("starter.c")
    inputs = [source.read_text(), Path(__file__).read_text(), *map(str, libraries)]
    stamp = folder / f"made-{cache.digest(os.fsencode(repr(inputs)))[:12]}"
    if not stamp.exists():  # each step is safe while another process does the same
        _fill(folder, nvidias)
        for each in libraries:
            if place := _REAL_LIBRARIES.get(name := each.name.partition(".so")[0]):
                _compile_signpost(each, folder / place / f"{name}.so")
        _compile_starter(source, _functions(nvidias, libraries), folder / "lib64" / _STARTER)
        for earlier in folder.glob("made-*"):
            earlier.unlink(missing_ok=True)
        stamp.touch()
    return folder


def _fill(folder: Path, nvidias: Path) -> None:
    links = {"include": nvidias / "include", "nvvm/include": nvidias / "include"}
    links |= {f"nvvm/{name}": nvidias / "nvvm" / name for name in ("bin", "libdevice")}
    links |= {f"bin/{name}": nvidias / "bin" / name for name in _TOOLS}
    links |= {f"lib64/{each.name}": each for each in nvidias.glob("lib*/libcudadevrt.a")}
    links |= {f"lib64/lib{name}_static.a": Path(_STARTER) for name in _NAMES}
    links["lib64/libculibos.a"] = Path(_STARTER)
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / name).symlink_to(target)
    code = "import _labkit_command; raise SystemExit(_labkit_command.nvcc())"
    script = f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", code])} "$@"\n'
    texts = {f"lib64/lib{name}.so": _LINKER_SCRIPT for name in _NAMES} | {"bin/nvcc": script}
    for name, text in texts.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(os.fsencode(text))
            draft.chmod(0o755)


def _defined_in(library: Path) -> list[str]:
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return re.findall(r" T (\w+)", listing)


def _compile_signpost(library: Path, signpost: Path) -> None:
    """A program that is linked with it loads the real library, by its whole path.

    The linker copies a library's "soname" into the program, as the name of the file to load.
    """
    with replacing(signpost) as draft:
        text = draft.with_name("functions.c")
        text.write_text("".join(f"void {name}(void) {{}}\n" for name in _defined_in(library)))
        command = ["g++", "-xc", "-shared", "-Xlinker", f"-soname={library}", str(text)]
        tools.run_or_refuse([*command, "-o", str(draft)], draft.parent, "linking")


def _functions(nvidias: Path, libraries: list[Path]) -> list[str]:
    """All that the installed libraries define. The driver is not among them, but its header is."""
    replaced = [each for each in libraries if linking.NVIDIAS_LIBRARY.fullmatch(str(each))]
    names = [name for each in replaced for name in _defined_in(each)]
    header = "".join(each.read_text() for each in nvidias.glob("include/cuda[.P]*h"))
    names += re.findall(r"\bcu[A-Z]\w+", header)
    per_thread = re.findall(r"__CUDA_API_(PTDS|PTSZ)\((cu\w+)\)", header)
    names += [f"{name}_{suffix.lower()}" for suffix, name in per_thread]
    return sorted({each for each in names if each.startswith(("cu", "__cu", "npp", "nccl"))})


def _compile_starter(source: Path, functions: list[str], archive: Path) -> None:
    python = "".join(f"\\{byte:03o}" for byte in os.fsencode(sys.executable))
    slots = ["FIRST_SLOT", *(f'FUNCTION("{name}")' for name in functions), "LAST_SLOT"]
    with replacing(archive) as draft:
        text, code = draft.with_name("starter.c"), str(draft.with_name("starter.o"))
        text.write_text("\n".join([f'#define PYTHON "{python}"', source.read_text(), *slots]))
        for command in (
            ["g++", "-xc", "-c", "-fPIC", str(text), "-o", code],
            ["ar", "rcs", str(draft), code],
        ):
            tools.run_or_refuse(command, draft.parent, "linking")
