"""What the front ends share: PTX that came from Python, and arguments that are already laid out."""

import importlib
import linecache
import re
from collections.abc import Sequence
from importlib.metadata import version
from types import ModuleType
from typing import Any

from labkit.compiler.assembler import assemble
from labkit.core.launch import Entry, Kernel
from labkit.job import Binary, Buffer, Value

LAUNCH_OPTIONS = ("backend", "check", "trace", "seed", "timeout", "stream")


def optional(module: str, package: str, tested: str, extra: str) -> ModuleType:
    """labkit relies on the package's internals, so it takes only the release that it knows."""
    remedy = f"install labkit's `{extra}` extra, or run: pip install '{package}=={tested}.*'"
    try:
        found = importlib.import_module(module)
    except ImportError:
        raise ImportError(f"from_{extra} needs {package}, which is not here: {remedy}") from None
    if not (installed := version(package)).startswith(f"{tested}."):
        raise ImportError(f"from_{extra} needs {package} {tested}, not {installed}: {remedy}")
    return found


def checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - {*LAUNCH_OPTIONS}:
        raise TypeError(f"{min(unknown)} is not an option. They are {', '.join(LAUNCH_OPTIONS)}")
    return options


def assembled(ptx: str, arch: str, main_file: str, library: str) -> Binary:
    """Findings name the user's lines, and pass over those in the folder `library`."""
    named = re.findall(r'\.file\s+\d+\s+"([^"]*)"', ptx)
    own = [main_file, *(name for name in named if not name.startswith(library))]
    return assemble(ptx, arch, {name: "".join(linecache.getlines(name)) for name in own})


class Prepared(Kernel):
    """Its two arguments are the buffers, and the parameters that point into them."""

    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self._entry = name, entry

    def _bind(self, args: Sequence[Any]) -> tuple[Entry, list[Buffer], list[Value]]:
        buffers, parameters = args
        return self._entry, buffers, parameters
