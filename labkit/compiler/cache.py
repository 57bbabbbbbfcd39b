"""Compiled programs on disk: one zip file each, named by a hash of all that went into it."""

import hashlib
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from labkit.job import Binary
from labkit.support.files import replacing

FORMAT_VERSION = 2

Marks = list[tuple[str, str]]  # a path as JSON spells it, and what an entry has in its place


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("LABKIT_CACHE") or Path(home) / "labkit")


def cached(inputs: object, build: Callable[[], Binary], paths: Sequence[str] = ()) -> Binary:
    """What `build` returned for these JSON-serialisable `inputs`, now or earlier.

    Neither the key nor the entry holds `paths`, so the same files hit wherever they lie.
    """
    # JSON text never has a raw NUL. One path can begin another, so the longest goes first.
    marks = [(json.dumps(path)[1:-1], f"\0{number}\0") for number, path in enumerate(paths)]
    marks.sort(key=lambda pair: -len(pair[0]))
    digest = hashlib.sha256(_without_paths(inputs, marks).encode()).hexdigest()
    path = directory() / f"v{FORMAT_VERSION}" / f"{digest}.zip"
    # An entry that is absent, or damaged (the zip's checksums tell), is built again.
    with suppress(Exception):
        return _read(path, marks)
    binary = build()
    try:
        _write(path, binary, marks)
    except OSError as error:
        warnings.warn(f"compiled code is not being cached: {error}", stacklevel=1)
    return binary


def _without_paths(value: object, marks: Marks) -> str:
    text = json.dumps(value)
    for path, mark in marks:
        text = text.replace(path, mark)
    return text


def _read(path: Path, marks: Marks) -> Binary:
    with zipfile.ZipFile(path) as archive:
        text = archive.read("binary").decode()
        for file, mark in marks:
            text = text.replace(mark, file)
        return Binary(cubin=archive.read("cubin"), **json.loads(text))


def _write(path: Path, binary: Binary, marks: Marks) -> None:
    names = [each.name for each in fields(binary) if each.name not in ("cubin", "identity")]
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("cubin", binary.cubin)
        archive.writestr("binary", _without_paths({n: getattr(binary, n) for n in names}, marks))
