"""`compile` and `load_ptx`, and the module of kernels that they return."""

import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from labkit import emulator
from labkit.compiler import headers, nvrtc
from labkit.compiler.assembler import assemble, checked_target
from labkit.compiler.messages import abridged
from labkit.compiler.signatures import signature_of, type_of, variables_of
from labkit.core.launch import CompiledKernel, Entry, default_arch
from labkit.core.old_kernels import naming_old_kernels
from labkit.core.variable_types import VariableType
from labkit.core.variables import Variables
from labkit.hardware.targets import OLDEST, Target
from labkit.job import Binary
from labkit.results.errors import CompileWarning
from labkit.sass import disassemble
from labkit.support.paths import KERNELS
from labkit.support.watching import read_source

_NAMES_SHOWN = 12


class Module:
    """Compiled kernels, by the name that they have in the source: `module["gemm<64>"]`."""

    def __init__(self, binary: Binary, source: nvrtc.Source | None = None) -> None:
        self._binary, self._source = binary, source
        self._files = _files_of(source) if source else []
        self._names = {entry: signature_of(binary, entry).name for entry in binary.syntax.kernels}
        self._kernels: dict[str, CompiledKernel] = {}
        self._variables = Variables(binary)
        self._types: dict[str, VariableType] = {}

    def __repr__(self) -> str:
        host = f"; left out as host code: {listed(self.left_out)}" if self.left_out else ""
        return f"<module for {self.arch} with kernels: {', '.join(self) or 'none yet'}{host}>"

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

    @property
    def warnings(self) -> list[str]:
        return list(self._binary.warnings)

    @property
    def left_out(self) -> list[str]:
        """The host code's functions, variables, types and headers."""
        return list(self._binary.left_out)

    @property
    def templates(self) -> list[str]:
        """The kernels that are named with their `<arguments>`."""
        return list(self._binary.templates)

    @property
    def unsupported(self) -> list[str]:
        """What the emulator lacks, each with its line. A launch fails only if it reaches one."""
        return emulator.gaps(self._binary)

    def read(self, name: str, dtype: Any = None) -> Any:
        """A copy of a `__device__` or `__constant__` variable. A struct is bytes, or `dtype`."""
        name, variable_type = self._variable(name)
        return variable_type.decode(self._variables.read(name), dtype)

    def write(self, name: str, value: Any) -> None:
        """Set a `__device__` or `__constant__` variable for later launches, wherever they run."""
        name, variable_type = self._variable(name)
        self._variables.write(name, variable_type.encode(value))

    def _variable(self, name: str) -> tuple[str, VariableType]:
        if not isinstance(name, str):
            raise TypeError(f"a variable's name is a string, not {name!r}")
        variables = variables_of(self._binary)
        if not (found := _named(name, {each: each for each in variables}, "variables")):
            known = listed(list(variables)) or "none"
            raise KeyError(
                f"no __device__ or __constant__ variable {name!r}{self._why_not(name)}; "
                f"there are: {known}"
            )
        if found not in self._types:
            cpp = type_of(self._source, found) if self._source else None
            self._types[found] = VariableType.of(found, variables[found], cpp)
        return found, self._types[found]

    def __getitem__(self, name: str) -> CompiledKernel:
        if not isinstance(name, str):
            raise TypeError(f"a kernel's name is a string, not {name!r}")
        if name not in self._kernels:
            with naming_old_kernels(self._files):
                self._kernels[name] = CompiledKernel(name, self._find(name))
        return self._kernels[name]

    def _find(self, name: str) -> Entry:
        symbol = self._binary.symbols.get(name, name)
        if found := symbol if symbol in self._names else _named(name, self._names, "kernels"):
            return Entry(self._binary, found, self._variables, files=self._files)
        if self._source and "<" in name:
            binary = nvrtc.build(replace(self._source, expressions=(name,)))
            _show([each for each in binary.warnings if each not in self.warnings], depth=3)
            return Entry(binary, binary.symbols[name], self._variables, files=self._files)
        known = ", ".join([*self, *(f"{each}<...>" for each in self.templates)]) or "none"
        raise KeyError(f"no kernel {name!r}{self._why_not(name)}; there are: {known}")

    def _why_not(self, name: str) -> str:
        if name in self.templates:
            return " (a template needs its <arguments>)"
        return " (it has no mark, so it was left out as host code)" if name in self.left_out else ""


def _files_of(source: nvrtc.Source) -> list[Path]:
    """A topic may compile a file's edited text under that file's name, so each folder counts."""
    main, *included = source.files
    return [*(folder / main for folder in source.include_dirs), *map(Path, included)]


def _named(name: str, names: Mapping[str, str], things: str) -> str | None:
    """The key of this name, for which spaces and enclosing namespaces may be left out."""
    wanted, full = name.replace(" ", ""), {k: each.replace(" ", "") for k, each in names.items()}
    matches = [key for key in names if full[key] == wanted]
    matches = matches or [key for key in names if full[key].endswith(f"::{wanted}")]
    if len(matches) > 1:
        raise KeyError(f"{name!r} names several {things}; use one of {', '.join(matches)}")
    return matches[0] if matches else None


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)


def _show(messages: Sequence[str], depth: int) -> None:
    """Unlike `warnings.warn`, this shows them again when a cell is run again."""
    if messages:
        caller = sys._getframe(depth)
        place = caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__", "")
        warnings.warn_explicit(abridged(messages, "warning"), CompileWarning, *place)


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
        with naming_old_kernels([source]):
            folder, name, source = source.parent, source.name, read_source(source)
    elif not isinstance(source, str):
        raise TypeError(f"source must be CUDA C++ text or a Path, not a {type(source).__name__}")
    elif re.fullmatch(r"[^\n;{#]*\.cuh?", source):
        raise ValueError(f"a string is taken as source text; for the file, pass Path({source!r})")
    text = headers.checked_text(name, source)
    folders = (folder, *map(Path, _several(include_dirs)), KERNELS)
    directories = tuple(each.resolve() for each in folders)
    program = nvrtc.Source(
        files=headers.gather(name, text, directories),
        arch=str(Target.parse(default_arch() if arch is None else arch)),
        options=(*(_define(*pair) for pair in (defines or {}).items()), *_several(options)),
        include_dirs=directories,
        expressions=tuple(_several(instantiate)),
    )
    if any(re.match(r"-I|-include|--include-path|--pre-include", o) for o in program.options):
        raise ValueError("give header folders as include_dirs, where the cache can watch them")
    with naming_old_kernels(_files_of(program)):
        module = Module(nvrtc.build(program), program)
    _show(module.warnings, depth=2)
    return module


def load_ptx(text: str | Path) -> Module:
    """Load PTX from any compiler. ptxas checks it, for the target that it names."""
    ptx = read_source(text) if isinstance(text, Path) else text
    if not isinstance(ptx, str):
        raise TypeError(f"load_ptx takes PTX text or a Path, not a {type(ptx).__name__}")
    arch = checked_target(ptx)
    too_old = Target.parse(arch).capability < OLDEST.capability
    module = Module(assemble(ptx, str(OLDEST) if too_old else arch))
    _show(module.warnings, depth=2)
    return module


def _define(name: str, value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name):
        raise ValueError(f"{name!r} is not a macro name")
    if value is None:
        return f"-D{name}"
    return f"-D{name}={int(value) if isinstance(value, bool) else value}"


def _several(values: Iterable[str | Path]) -> list[str]:
    return [str(values)] if isinstance(values, str | Path) else [str(value) for value in values]
