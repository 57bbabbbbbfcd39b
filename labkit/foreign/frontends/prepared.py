"""What the front ends share: PTX that came from Python, and arguments that are already laid out."""

import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from labkit.compiler.assembler import assemble
from labkit.core.launch import Entry, Kernel
from labkit.job import Binary, Buffer, Value
from labkit.ptx.files import file_names

LAUNCH_OPTIONS = tuple(
    "backend check trace seed timeout stream keep_going ignore schedules".split()
)


@dataclass(frozen=True)
class Extra:
    """labkit relies on the package's internals, so it takes only the releases that it knows."""

    name: str
    package: str
    releases: tuple[str, ...]  # the oldest first

    def accepts(self, installed: str) -> bool:
        return any(installed.startswith(f"{each}.") for each in self.releases)

    def objection(self, who: str = "") -> str | None:
        try:
            installed = version(self.package)
        except PackageNotFoundError:
            installed = ""
        if self.accepts(installed):
            return None
        releases = " to ".join(dict.fromkeys([self.releases[0], self.releases[-1]]))
        return (
            f"{who or f'from_{self.name}'} needs {self.package} {releases}, "
            f"{f'not {installed}' if installed else 'which is not here'}: install labkit's "
            f"`{self.name}` extra, or run: pip install '{self.package}=={self.releases[-1]}.*'. "
            "In a clone, `./lab extras` does it"
        )

    def require(self) -> None:
        if objection := self.objection():
            raise ImportError(objection)


EXTRAS = {
    "triton": Extra("triton", "triton", ("3.6", "3.7", "3.8", "3.9")),
    "cute": Extra("cute", "nvidia-cutlass-dsl", ("4.9",)),
}


def checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - {*LAUNCH_OPTIONS}:
        raise TypeError(f"{min(unknown)} is not an option. They are {', '.join(LAUNCH_OPTIONS)}")
    return options


def assembled(ptx: str, arch: str, main_file: str, library: str) -> Binary:
    """Findings name the user's lines, and pass over those in the folder `library`."""
    named = file_names(ptx)
    own = [main_file, *(name for name in named if not name.startswith(library))]
    return assemble(ptx, arch, {name: "".join(linecache.getlines(name)) for name in own})


class Prepared(Kernel):
    """Its two arguments are the buffers, and the parameters that point into them."""

    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self._entry = name, entry

    def _bind(self, args: Sequence[Any]) -> tuple[Entry, list[Buffer], list[Value]]:
        buffers, parameters = args
        return self._entry, buffers, parameters
