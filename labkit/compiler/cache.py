"""Compiled programs on disk: one zip file each, named by a hash of all that went into it."""

import hashlib
import json
import os
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from labkit.job import Binary
from labkit.support.files import replacing

FORMAT_VERSION = 1


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("LABKIT_CACHE") or Path(home) / "labkit")


def cached(inputs: object, build: Callable[[], Binary]) -> Binary:
    """What `build` returned for these JSON-serialisable `inputs`, now or earlier."""
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    path = directory() / f"v{FORMAT_VERSION}" / f"{digest}.zip"
    # An entry that is absent, or damaged (the zip's checksums tell), is built again.
    with suppress(Exception):
        return _read(path)
    binary = build()
    try:
        _write(path, binary)
    except OSError as error:
        warnings.warn(f"compiled code is not being cached: {error}", stacklevel=1)
    return binary


def _read(path: Path) -> Binary:
    with zipfile.ZipFile(path) as archive:
        return Binary(cubin=archive.read("cubin"), **json.loads(archive.read("binary.json")))


def _write(path: Path, binary: Binary) -> None:
    fields = {name: getattr(binary, name) for name in ("arch", "ptx", "log", "sources", "symbols")}
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("cubin", binary.cubin)
        archive.writestr("binary.json", json.dumps(fields))
