"""Compiled files as one executable: with the real CUDA runtime, or with a stand-in for it."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from labkit.compiler import cache
from labkit.foreign.build import tools
from labkit.foreign.build.program import Build
from labkit.results import CompileError

_LIBRARIES = """cublas cufft cufile cupti curand cusolver cusparse cudnn cutensor nccl npp nvjpeg
    nvml""".split()
NVIDIAS_LIBRARY = re.compile(
    rf"(-l|-l:lib|(.*/)?lib)(cuda|cudart|cudadevrt|culibos|nvidia-ml|nvToolsExt|nvtx3interop"
    rf"|npp[cis][a-z]*|{'|'.join(_LIBRARIES)})(Lt|w|Mg)?(_static)?(\.a|\.so[.\d]*)?"
)
NVIDIAS_FUNCTION = re.compile(rf"(__cuda|cuda|cu|nvtx|{'|'.join(_LIBRARIES)})[a-z]?[A-Z]\w*")
_UNDEFINED = re.compile(r"undefined (?:references? to [`']|symbol: )(\w+)(?:['@]|$)", re.MULTILINE)
_EMPTY_ARCHIVE = b"!<arch>\n"
_PROGRAM, _LACKING = "program", "liblacking.so"
_PLAIN_FLAG = re.compile(r"-[DIUO]|--?(std|lineinfo|expt|extended|default-stream|use_fast)|-[gGw]$")
_LINKERS_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "LIBRARY_PATH")


def for_gpu(build: Build, scratch: Path) -> Path:
    libraries = map(_installed, [*build.line.libraries, "-lcuda"])
    return _link(build, [*_write_objects(build, scratch), *libraries], scratch)


def with_stand_in(build: Build, stand_in: Path, scratch: Path) -> Path:
    """It is cached unless a flag or a variable could give the linker other files to read."""

    def read_inputs() -> cache.Inputs | None:
        line, variables = build.line, map(os.environ.get, _LINKERS_VARIABLES)
        if line.libraries or any(variables) or not all(map(_PLAIN_FLAG.match, line.common)):
            return None
        code = [*(unit.object_code for unit in build.units), stand_in.read_bytes()]
        versions = [tools.version_of(each) for each in (tools.nvcc(), "g++")]
        flags = [build.image.flag, *line.common, tools.toolkit()]
        return cache.Inputs([list(map(cache.digest, code)), versions, flags])

    def link() -> cache.Entry:
        made = [_link_with_stand_in(build, stand_in, scratch), *scratch.glob(_LACKING)]
        return {each.name: each.read_bytes() for each in made}

    for name, contents in cache.cached(read_inputs, link).items():
        (scratch / name).write_bytes(contents)
        (scratch / name).chmod(0o700)
    return scratch / _PROGRAM


def _link_with_stand_in(build: Build, stand_in: Path, scratch: Path) -> Path:
    """Each of NVIDIA's functions that the stand-in lacks will stop the program by its name."""
    named = (each for each in build.line.libraries if not NVIDIAS_LIBRARY.fullmatch(each))
    libraries = list(map(_installed, named))  # NVRTC needs no GPU, so it is the real one
    # nvcc can also be given one of them by an options file, by -Xlinker or by its environment.
    for name in ("cuda", "cudart", "cudart_static", "cublasLt", *_LIBRARIES):
        (scratch / f"lib{name}.a").write_bytes(_EMPTY_ARCHIVE)
    inputs = [*_write_objects(build, scratch), *libraries]
    if build.is_relocatable or libraries:  # with -cudart=none, nvcc leaves this step out
        device_code = _link(build, ["-dlink", *inputs], scratch, "device-link.o")
        inputs = [str(device_code), *inputs, "-lcudadevrt"]
    inputs += ["-cudart=none", "-cudadevrt=none", "-Xlinker=--no-as-needed", f"-l:{stand_in.name}"]
    try:
        return _link(build, inputs, scratch)
    except CompileError as error:
        if "static link of dynamic object" in str(error):
            raise CompileError(
                "labkit's stand-in for CUDA is a shared library, so leave out -static"
            ) from None
        lacking = sorted(set(filter(NVIDIAS_FUNCTION.fullmatch, _UNDEFINED.findall(str(error)))))
        if not lacking:
            raise
    return _link(build, [*inputs, f"-l:{lacking_library(lacking, scratch).name}"], scratch)


def lacking_library(functions: Sequence[str], scratch: Path) -> Path:
    """Each of these functions gives labkit its name, and labkit then stops the program."""
    lines = ['extern "C" long labkit_forward(const char*, const void*, long);']
    for name in functions:
        lines.append(f'extern "C" long {name}() {{ return labkit_forward("{name}", "", 0); }}')
    return shared_library("\n".join(lines), scratch / _LACKING)


def shared_library(text: str, library: Path) -> Path:
    """Compile C++ text of labkit's own."""
    source = library.with_suffix(".cpp")
    command = ["g++", "-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]

    def read_inputs() -> cache.Inputs:
        compiler = subprocess.run(["g++", "-v"], capture_output=True).stderr
        return cache.Inputs([text, command, cache.digest(compiler)])

    def build() -> cache.Entry:
        source.write_text(text)
        files = [str(source), "-ldl", "-pthread", "-o", str(library)]
        tools.run_or_refuse([*command, *files], library.parent, "linking")
        return {"library": library.read_bytes()}

    library.write_bytes(cache.cached(read_inputs, build)["library"])
    return library


def _write_objects(build: Build, scratch: Path) -> list[str]:
    """They are named after their sources, for the linker's messages."""
    paths = []
    for number, unit in enumerate(build.units, 1):
        paths.append(scratch / f"{number}-{Path(unit.source.name).stem}.o")
        paths[-1].write_bytes(unit.object_code)
    return list(map(str, paths))


def _link(build: Build, inputs: Sequence[str], scratch: Path, name: str = _PROGRAM) -> Path:
    # The program looks for libraries in its own folder. On nvcc's line, a shell would expand this.
    (own_folder := scratch / "rpath").write_text("-rpath=$ORIGIN")
    nvidias = f"{tools.toolkit()}/lib"
    searched = [
        f"-L{scratch}",
        f"-Xlinker=@{own_folder}",
        f"-L{nvidias}",
        f"-Xlinker=-rpath={nvidias}",
    ]
    searched.append("-Xlinker=--disable-new-dtags")  # so NVRTC finds its own parts there too
    command = [tools.nvcc(), build.image.flag, *searched, *build.line.common, *inputs]
    tools.run_or_refuse([*command, f"-o={scratch / name}"], scratch, "linking")
    return scratch / name


def _installed(flag: str) -> str:
    """NVIDIA's packages and its driver have libraries only under their versioned names."""
    if flag == "-lcuda":
        return "-l:libcuda.so.1"
    if not flag.startswith("-l"):
        return flag
    found = sorted(Path(tools.toolkit(), "lib").glob(f"lib{flag.removeprefix('-l')}.so.*"))
    return f"-l:{found[0].name}" if found else flag
