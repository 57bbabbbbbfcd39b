"""One source file, compiled by nvcc and kept until it or one of its headers changes."""

import hashlib
import json
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labkit.compiler import cache
from labkit.compiler.assembler import explain_refusal
from labkit.foreign.build import tools
from labkit.job import Binary
from labkit.results import CompileError
from labkit.support.files import replacing
from labkit.support.watching import read_source

FORMAT_VERSION = 1
_PRODUCTS = ("o", "ptx", "cubin", "fatbin")
# Line tables and whole call stacks let a finding name the line of host code.
_HOST_FLAGS = ("-Xcompiler=-g1", "-Xcompiler=-fno-optimize-sibling-calls")
_PTXAS_REPORT = re.compile(r"^(ptxas info.*|\s+\d+ bytes stack frame.*)\n", re.MULTILINE)
_LIBRARY_HEADER = re.compile(r"error: (cu(?:blas|fft|rand|solver|sparse|dnn))\w*\.h: No such file")
_LINES_SHOWN = 60


@dataclass(frozen=True)
class Source:
    name: str
    text: str | None = None  # None for the file of that name


@dataclass(frozen=True)
class Unit:
    source: Source
    arch: str
    log: str
    inputs: dict[str, str]  # a digest of each file that it was made from
    products: dict[str, bytes]  # by suffix. Plain C++ has only its object code
    folder: str  # where it was built, which is where its line tables say that its files are

    @property
    def warnings(self) -> str:
        return _abridged(self.log)

    def own_files(self) -> list[str]:
        """The source, and then the headers that are neither the system's nor the toolkit's."""
        others = ("/usr/", toolkit())
        headers = [name for name in self.inputs if not os.path.realpath(name).startswith(others)]
        return list(dict.fromkeys([self.source.name, *headers]))

    def text_of(self, file: str) -> str:
        given = self.source.text if file == self.source.name else None
        return read_source(Path(file)) if given is None else given

    def binary(self) -> Binary:
        ptx = self.products["ptx"].decode(errors="replace")
        named = {self.source.name, *re.findall(r'\.file\s+\d+\s+"([^"]*)"', ptx)}
        sources = {name: self.text_of(name) for name in self.own_files() if name in named}
        return Binary(self.arch, ptx, self.products.get("cubin", b""), self.log, sources)


def compiled(source: Source, arch: str, flags: Sequence[str]) -> Unit:
    if any(re.search("[$`]", word) for word in (source.name, *flags)) or '"' in source.name:
        raise ValueError(
            'nvcc gives its arguments to a shell, so none may have $ or `, nor a name a "'
        )
    versions = [tools.version_of(tool) for tool in (tools.nvcc(), "g++")]
    key = json.dumps([source.name, source.text, arch, flags, versions])
    entry = kept_folder() / f"{_digest(key.encode())}.zip"
    # An entry that is absent, damaged or out of date is built again.
    with suppress(Exception), zipfile.ZipFile(entry) as archive:
        products = {name: archive.read(name) for name in archive.namelist()}
        about = json.loads(products.pop("about").replace(b"$TOOLKIT", toolkit().encode()))
        if about["inputs"] == _digests(about["inputs"]):
            return Unit(source, arch, about["log"], about["inputs"], products, about["folder"])
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        unit = _compile(source, arch, flags, Path(scratch))
    try:
        with (
            replacing(entry) as draft,
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            about = json.dumps({"log": unit.log, "inputs": unit.inputs, "folder": unit.folder})
            archive.writestr("about", about.replace(toolkit(), "$TOOLKIT"))
            for name, data in unit.products.items():
                archive.writestr(name, data)
    except OSError as error:
        warnings.warn(f"compiled code is not being cached: {error}", stacklevel=1)
    return unit


def kept_folder() -> Path:
    return cache.directory() / f"programs-v{FORMAT_VERSION}"


def target_flag(arch: str) -> str:
    virtual = arch.replace("sm_", "compute_")
    return f"-gencode=arch={virtual},code=[{virtual},{arch}]"


def _compile(source: Source, arch: str, flags: Sequence[str], scratch: Path) -> Unit:
    path = Path(source.name)
    if source.text is not None:
        path, flags = scratch / f"typed{path.suffix}", ["-I.", *flags]
        path.write_text(f"#line 1 {json.dumps(source.name, ensure_ascii=False)}\n{source.text}\n")
    lines = [] if {"-G", "--device-debug"} & set(flags) else ["-lineinfo"]
    outputs = ["--keep", f"--keep-dir={scratch}", "-MD", f"-MF={scratch}/d", f"-o={scratch}/unit.o"]
    command = [tools.nvcc(), "-c", target_flag(arch), "-Xptxas=-v", *_HOST_FLAGS, *lines, *outputs]
    succeeded, log = tools.run_tool(
        [*command, *flags, str(path)], scratch, f"building {Path(source.name).name}"
    )

    rule = (scratch / "d").read_text().partition(" : ")[2] if (scratch / "d").exists() else ""
    names = [each.replace("\\ ", " ") for each in re.findall(r"(?:\\ |[^\s\\])+", rule)]
    typed = () if source.text is None else (str(path), source.name)
    inputs = _digests([os.path.normpath(name) for name in names if name not in typed])
    products = {each: file.read_bytes() for each in _PRODUCTS for file in scratch.glob(f"*.{each}")}
    if "ptx" in products:
        products["ptx"] = _with_typed_names(products["ptx"], [*inputs, source.name])
    unit = Unit(source, arch, log, inputs, products, os.getcwd())
    if not succeeded:
        raise _refusal(unit)
    return unit


def _with_typed_names(ptx: bytes, names: Sequence[str]) -> bytes:
    """nvcc makes each path absolute. As typed, it is shorter, and holds in another checkout."""
    typed = {os.path.realpath(name): name for name in names}

    def renamed(match: re.Match[bytes]) -> bytes:
        path = os.fsdecode(match[2].decode("unicode_escape").encode("latin-1"))
        return match[1] + os.fsencode(typed.get(os.path.realpath(path), path))

    return re.sub(rb'(\.file\s+\d+\s+")([^"]*)', renamed, ptx)


def _refusal(unit: Unit) -> CompileError:
    if "ptx" in unit.products and re.search(r"^ptxas .*line \d+; (error|fatal)", unit.log, re.M):
        return explain_refusal(unit.binary())
    message = _abridged(unit.log)
    if missing := _LIBRARY_HEADER.search(unit.log):
        message += (
            f"\nThat header comes with the nvidia-{missing[1]} package. The emulator runs only "
            "kernels that are built from source, so a call into that library stops there."
        )
    return CompileError(message)


def _abridged(log: str) -> str:
    lines = _PTXAS_REPORT.sub("", log).strip().split("\n")
    first_error = next((n for n, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    start = first_error if len(lines) > _LINES_SHOWN else 0
    shown = lines[start : start + _LINES_SHOWN]
    more = len(lines) - len(shown)
    return "\n".join(shown + [f"... and {more} more lines"] * (more > 0))


def toolkit() -> str:
    return str(Path(tools.nvcc()).resolve().parents[1])


def _digests(files: Sequence[str]) -> dict[str, str]:
    return {name: _digest(Path(name).read_bytes()) for name in files}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
