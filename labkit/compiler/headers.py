"""The headers that a source can include, and the ones that it does."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from labkit.compiler.stand_ins import STAND_INS
from labkit.support.watching import read_source

_INCLUDE = re.compile(r'(#\s*include\s*|__has_include\s*\(\s*)(["<])([^">\n]+)[">]')


@cache
def system_directories() -> list[str]:
    from cuda import pathfinder

    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cccl", "cudart"))
    return [directory for directory in found if directory]


def is_installed(header: str) -> bool:
    return any(Path(folder, header).is_file() for folder in system_directories())


def system_digest() -> list[str]:
    """What NVIDIA's headers say, wherever and whenever they were installed."""
    folders = list(map(Path, system_directories()))
    outermost = [each for each in folders if not set(each.parents) & set(folders)]
    return [_digest(folder, folder.stat().st_mtime_ns) for folder in outermost]


@cache
def _digest(folder: Path, changed: int) -> str:
    """Installing a package changes its folder's time, so a running process reads it again."""
    digest = hashlib.sha256()
    for parent, _, names in sorted(os.walk(folder)):
        for name in sorted(names):
            if os.path.isfile(path := os.path.join(parent, name)):
                with open(path, "rb") as header:
                    digest.update(path.removeprefix(str(folder)).encode() + b"\0" + header.read())
    return digest.hexdigest()


def gather(file: str, text: str, directories: Sequence[Path]) -> dict[str, str]:
    """The main file, then each of the user's headers by its full path, which includes now name.

    The compiler is given these texts, so what the cache has hashed is just what gets compiled.
    """
    files = {file: text}
    pending = [(file, directories[0])] if directories else []
    while pending:
        including, folder = pending.pop()

        def by_full_path(include: re.Match[str], folder: Path = folder) -> str:
            directive, bracket, name = include.groups()
            if bracket == "<" and name in STAND_INS:
                return include[0]
            for directory in [folder, *directories] if bracket == '"' else directories:
                if os.path.isfile(path := (directory / name).resolve()):
                    if str(path) not in files:
                        files[str(path)] = read_source(path)
                        pending.append((str(path), path.parent))
                    return f'{directive}"{path}"'
            return include[0]

        files[including] = _INCLUDE.sub(by_full_path, files[including])
    return files


def includes_by_macro(text: str) -> bool:
    """Whether `#include SOME_MACRO` hides a header from `gather`."""
    return bool(re.search(r"#\s*include\s+\w", text))
