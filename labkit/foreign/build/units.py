"""One source file, compiled by nvcc and kept in the cache."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from labkit.compiler import cache
from labkit.compiler.assembler import explain_refusal
from labkit.compiler.headers import checked_text
from labkit.compiler.removed_code import note_removed_code
from labkit.compiler.unoptimised import BARELY_OPTIMISED, DEBUG, OPTIMISED, Unoptimised
from labkit.compiler.unset_variables import note_unset_variables
from labkit.foreign.build import tools
from labkit.foreign.build.images import Image, images_in, virtual_name
from labkit.foreign.build.inputs import InputReader
from labkit.foreign.build.plan import Plan
from labkit.foreign.build.preprocessing import unescaped
from labkit.hardware.targets import Target
from labkit.job import Binary
from labkit.results import CompileError
from labkit.support.watching import read_source

# Line tables and whole call stacks let a finding name the line of host code.
# With DWARF 5, addr2line 2.40 names the wrong file for the lines of a template.
_HOST_FLAGS = ("-Xcompiler=-gdwarf-4,-g1", "-Xcompiler=-fno-optimize-sibling-calls")
_PTXAS_REPORT = re.compile(r"^(ptxas info.*|\s+\d+ bytes stack frame.*)\n", re.MULTILINE)
_REFERENCE_HEADER = re.compile(r"error: cu(blas|rand)\w*\.h: No such file")
_LIBRARY_HEADER = re.compile(r"error: (cu(?:fft|solver|sparse|dnn))\w*\.h: No such file")
_LINES_SHOWN = 60
# What nvcc passes to its device compiler for each of these options of its own.
_CICC_OPTIONS = {
    DEBUG: ["--debug_mode", "-g", "-O0"],
    BARELY_OPTIMISED: ["-generate-line-info", BARELY_OPTIMISED],
    OPTIMISED: ["-generate-line-info"],
}
# The symbols of a file's private names hold a hash of its path, which differs from build to build.
_PATH_HASH = re.compile(r"(?:_GLOBAL__N_|_INTERNAL|__nv_static_\d+_)_([0-9a-f]{8})_")
_OPTIMISATION = re.compile(r"--debug_mode|-g|-O\d|-generate-line-info|--Ofast-compile=\w+")


@dataclass(frozen=True)
class Source:
    name: str
    text: str | None = None  # None for the file of that name


@dataclass(frozen=True)
class Unit:
    source: Source
    texts: dict[str, str]  # the source, then the headers that are not the system's or the toolkit's
    headers: dict[str, bool]  # all that it includes, with whether each is the system's
    image: Image
    flags: list[str]
    is_relocatable: bool
    log: str
    folder: str  # where it was built, which is where its line tables say that its files are
    object_code: bytes
    fat_binary: bytes  # its device code as the program registers it. Plain C++ has none
    binary: Binary | None  # the same, for the emulator

    @property
    def warnings(self) -> str:
        return _abridged(self.log)

    def for_debugging(self) -> Binary | None:
        """None if the file does not compile with -G, or has been edited since it was built."""
        assert self.binary
        flags = [*(each for each in self.flags if each != "-lineinfo"), "-G"]
        try:
            again = compiled(self.source, self.binary.arch, self.image, flags)
        except (CompileError, OSError):
            return None
        if not (again.binary and again.texts == self.texts):
            return None
        wanted, given = _PATH_HASH.search(self.binary.ptx), _PATH_HASH.search(again.binary.ptx)
        if wanted and given:
            return replace(again.binary, ptx=again.binary.ptx.replace(given[1], wanted[1]))
        return again.binary


def compiled(source: Source, arch: str, image: Image, flags: Sequence[str]) -> Unit:
    if re.search('[$`"\n]', source.name):
        raise ValueError(
            f'nvcc gives its arguments to a shell, so {source.name} cannot have $, ` or a "'
        )
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        compilation = _Compilation(source, arch, image, flags, Path(scratch))
        entry = cache.cached(compilation.inputs.read, compilation.run, [tools.toolkit()])
        texts = compilation.texts()
    binary = Binary.from_entry(entry | {"arch": arch, "sources": texts}) if "ptx" in entry else None
    return Unit(
        source=source,
        texts=texts,
        headers=compilation.inputs.headers,
        image=image,
        flags=list(flags),
        is_relocatable=entry["is_relocatable"],
        log=entry["log"],
        folder=entry["folder"],
        object_code=entry["object_code"],
        fat_binary=entry.get("fat_binary", b""),
        binary=binary,
    )


class _Compilation:
    def __init__(
        self, source: Source, arch: str, image: Image, flags: Sequence[str], scratch: Path
    ) -> None:
        self._name, self._arch, self._image, self._scratch = source.name, arch, image, scratch
        path = Path(source.name)
        text = read_source(path) if source.text is None else source.text
        self._text = checked_text(source.name, text)
        if source.text is not None:
            path, flags = scratch / f"typed{path.suffix}", ["-I.", *flags]
            name = json.dumps(source.name, ensure_ascii=False)
            path.write_bytes(f"#line 1 {name}\n{self._text}\n".encode(errors="replace"))
        outputs = ["--keep", f"--keep-dir={scratch}", f"-o={scratch}/unit.o"]
        self._arguments = [
            "-c",
            image.flag,
            "-Xptxas=-v",
            *_HOST_FLAGS,
            *flags,
            *outputs,
            str(path),
        ]
        self._plan = Plan.of(self._arguments, scratch)
        self.inputs = InputReader(self._plan)

    def texts(self) -> dict[str, str]:
        headers = (name for name, is_system in self.inputs.headers.items() if not is_system)
        own = (name for name in headers if not os.path.realpath(name).startswith(tools.toolkit()))
        texts = {self._name: self._text}
        for name in map(_shortened, filter(os.path.isfile, own)):
            texts.setdefault(name, read_source(Path(name)))
        return texts

    def run(self) -> cache.Entry:
        command = [tools.nvcc(), *self._arguments]
        succeeded, printed = tools.run_tool(
            command, self._scratch, f"building {Path(self._name).name}"
        )
        log, texts = tools.readable(printed, self._scratch), self.texts()
        binary = self._device_code(log, texts)
        if not succeeded:
            raise _refusal(log, texts, binary)
        entry: cache.Entry = {
            "log": log,
            "is_relocatable": self._plan.is_relocatable,
            "folder": os.getcwd(),
            "object_code": Path(self._plan.steps[-1].output).read_bytes(),
        }
        if binary:
            unoptimised = Unoptimised(binary, self._recompiled)
            note_removed_code(binary, unoptimised)
            if self._plan.is_relocatable:  # it is looked at once the files have been joined
                binary.unoptimised_ptx = unoptimised.ptx
            else:
                note_unset_variables(binary, unoptimised)
            (fat_binary,) = self._scratch.glob("*.fatbin")
            entry |= binary.to_entry() | {"fat_binary": fat_binary.read_bytes()}
            del entry["arch"], entry["sources"]  # the card and the comments are not in the key
        return entry

    def _device_code(self, log: str, texts: dict[str, str]) -> Binary | None:
        files = images_in(self._plan).get(self._image)
        if not (files and os.path.exists(files.ptx)):
            return None
        ptx = _with_typed_names(Path(files.ptx).read_bytes(), list(texts))
        cubin = Path(files.cubin).read_bytes() if os.path.exists(files.cubin) else b""
        return Binary(self._arch, ptx, cubin, log, texts)

    def _recompiled(self, option: str, target: Target) -> str:
        """nvcc's own step from the preprocessed text to PTX, with another option and target."""
        ptx = images_in(self._plan)[self._image].ptx
        (step,) = (each for each in self._plan.steps_of("cicc") if each.output == ptx)
        words = [each for each in step.words[1:] if not _OPTIMISATION.fullmatch(each)]
        words[words.index("-arch") + 1] = virtual_name(target)
        words[words.index("-o") + 1] = output = str(self._scratch / "unoptimised.ptx")
        command = f'"$CICC_PATH/cicc" {shlex.join([*_CICC_OPTIONS[option], *words])}'
        if not self._plan.run([command], f"looking at {Path(self._name).name} unoptimised")[0]:
            return ""
        return _with_typed_names(Path(output).read_bytes(), list(self.texts()))


def _shortened(path: str) -> str:
    """`a/../b` is not `b` where `a` is a symbolic link."""
    short = os.path.normpath(path)
    return short if os.path.realpath(short) == os.path.realpath(path) else path


def _with_typed_names(ptx: bytes, names: Sequence[str]) -> str:
    """nvcc makes each path absolute. As typed, it is shorter, and holds in another checkout."""
    typed = {os.path.realpath(name): name for name in names}

    def renamed(match: re.Match[bytes]) -> bytes:
        path = unescaped(match[2])
        return match[1] + os.fsencode(typed.get(os.path.realpath(path), path))

    return os.fsdecode(re.sub(rb'(\.file\s+\d+\s+")([^"]*)', renamed, ptx))


def _refusal(log: str, texts: dict[str, str], binary: Binary | None) -> CompileError:
    for name, text in texts.items():
        checked_text(name, text)
    if binary and re.search(r"^ptxas .*line \d+; (error|fatal)", log, re.MULTILINE):
        return explain_refusal(binary)
    message = _abridged(log)
    if _REFERENCE_HEADER.search(log):
        message += "\nThat header comes with labkit's extra `libraries`. See docs/builds.md."
    elif missing := _LIBRARY_HEADER.search(log):
        message += (
            f"\nThat header comes with the nvidia-{missing[1]} package. The emulator runs only "
            "kernels that are built from source, so a call into that library stops there."
        )
    return CompileError(message)


def without_resources(log: str) -> str:
    """labkit always asks ptxas for the resources of each kernel."""
    return _PTXAS_REPORT.sub("", f"{log}\n").strip()


def _abridged(log: str) -> str:
    lines = without_resources(log).split("\n")
    first_error = next((n for n, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    start = first_error if len(lines) > _LINES_SHOWN else 0
    shown = lines[start : start + _LINES_SHOWN]
    more = len(lines) - len(shown)
    return "\n".join(shown + [f"... and {more} more lines"] * (more > 0))
