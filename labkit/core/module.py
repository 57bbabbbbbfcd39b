"""`compile` and `load_ptx`, and the module of kernels that they return."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from labkit.compiler import headers, nvrtc
from labkit.compiler.assembler import assemble, checked_target, disassemble
from labkit.compiler.signatures import signature_of
from labkit.core.launch import CompiledKernel, Entry, default_arch
from labkit.hardware.targets import OLDEST, Target
from labkit.job import Binary
from labkit.results import CompileError
from labkit.support.paths import KERNELS
from labkit.support.watching import read_source


class Module:
    """Compiled kernels, by the name that they have in the source: `module["gemm<64>"]`."""

    def __init__(self, binary: Binary, source: nvrtc.Source | None = None) -> None:
        self._binary, self._source = binary, source
        self._names = {entry: signature_of(binary, entry).name for entry in binary.syntax.kernels}
        self._kernels: dict[str, CompiledKernel] = {}

    def __repr__(self) -> str:
        return f"<module for {self.arch} with kernels: {', '.join(self) or 'none yet'}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    @property
    def arch(self) -> str:
        return self._binary.arch

    @property
    def ptx(self) -> str:
        return self._binary.ptx

    @cached_property
    def sass(self) -> str:
        return disassemble(self._binary.cubin)

    def __getitem__(self, name: str) -> CompiledKernel:
        if not isinstance(name, str):
            raise TypeError(f"a kernel's name is a string, not {name!r}")
        if name not in self._kernels:
            self._kernels[name] = CompiledKernel(name, self._find(name))
        return self._kernels[name]

    def _find(self, name: str) -> Entry:
        symbol = self._binary.symbols.get(name, name)
        if symbol in self._names:
            return Entry(self._binary, symbol)
        wanted = name.replace(" ", "")
        matches = [entry for entry, full in self._names.items() if full.replace(" ", "") == wanted]
        matches = matches or [
            entry for entry, full in self._names.items() if full.endswith(f"::{wanted}")
        ]
        if len(matches) > 1:
            raise KeyError(f"{name!r} names several kernels; use one of {', '.join(matches)}")
        if matches:
            return Entry(self._binary, matches[0])
        if self._source and "<" in name:
            binary = nvrtc.build(replace(self._source, expressions=(name,)))
            return Entry(binary, binary.symbols[name])
        known = ", ".join(self) or "none"
        raise KeyError(f"no kernel {name!r} (a template needs its <arguments>); there are: {known}")


def compile(
    source: str | Path,
    arch: str | None = None,
    defines: Mapping[str, object] | None = None,
    *,
    instantiate: Iterable[str] = (),
    include_dirs: Iterable[str | Path] = (),
    options: Iterable[str] = (),
    name: str = "kernel.cu",
) -> Module:
    """Compile CUDA C++ text, or the file at a Path.

    `instantiate` names template kernels to compile now, all in one program. `options` go to NVRTC.
    `name` is what messages call a source that was given as text.
    """
    folder = Path.cwd()
    if isinstance(source, Path):
        folder, name, source = source.parent, source.name, read_source(source)
    elif not isinstance(source, str):
        raise TypeError(f"source must be CUDA C++ text or a Path, not a {type(source).__name__}")
    elif re.fullmatch(r"[^\n;{#]*\.cuh?", source):
        raise ValueError(f"a string is taken as source text; for the file, pass Path({source!r})")
    if "\0" in source:
        raise CompileError(f"{name} has NUL bytes: it is not text, or not saved as UTF-8")
    folders = (folder, *map(Path, _several(include_dirs)), KERNELS)
    directories = tuple(each.resolve() for each in folders)
    program = nvrtc.Source(
        files=headers.gather(name, source.replace("\r\n", "\n"), directories),
        arch=str(Target.parse(default_arch() if arch is None else arch)),
        options=(*(_define(*pair) for pair in (defines or {}).items()), *_several(options)),
        include_dirs=directories,
        expressions=tuple(_several(instantiate)),
    )
    if any(re.match(r"-I|-include|--include-path|--pre-include", o) for o in program.options):
        raise ValueError("give header folders as include_dirs, where the cache can watch them")
    return Module(nvrtc.build(program), program)


def load_ptx(text: str | Path) -> Module:
    """Load PTX from any compiler. ptxas checks it, for the target that it names."""
    ptx = read_source(text) if isinstance(text, Path) else text
    if not isinstance(ptx, str):
        raise TypeError(f"load_ptx takes PTX text or a Path, not a {type(ptx).__name__}")
    arch = checked_target(ptx)
    too_old = Target.parse(arch).capability < OLDEST.capability
    return Module(assemble(ptx, str(OLDEST) if too_old else arch))


def _define(name: str, value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name):
        raise ValueError(f"{name!r} is not a macro name")
    if value is None:
        return f"-D{name}"
    return f"-D{name}={int(value) if isinstance(value, bool) else value}"


def _several(values: Iterable[str | Path]) -> list[str]:
    return [str(values)] if isinstance(values, str | Path) else [str(value) for value in values]
