"""Whatever has been compiled, kept on disk: kernels, a program's files, and the stand-in for CUDA.

An entry is a zip file, named by a hash of all that the compiler read. In front of it is a checksum
of that name and the contents.
"""

import hashlib
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from labkit.support.files import replacing

FORMAT_VERSION = 3
_CHECKSUM_BYTES = 32
_LARGE_FILE = 2**22  # bytes
_FIELDS = "fields.json"
# The code in these folders decides what a source becomes, as much as the compiler does.
_OWN_CODE = ("compiler", "foreign/build", "ptx")

Entry = dict[str, Any]  # each value is bytes, or something that JSON can hold
Marks = list[tuple[str, str]]  # a path as JSON spells it, and what an entry has in its place


@dataclass(frozen=True)
class Inputs:
    """All that decides the result of a build."""

    contents: object  # anything that JSON can hold
    # These are not in the key. They show that a file was saved, even if it was then changed back.
    stamps: object = None


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("LABKIT_CACHE") or Path(home) / "labkit")


def cached(
    read_inputs: Callable[[], Inputs | None],
    build: Callable[[], Entry],
    paths: Sequence[str] = (),
    is_current: Callable[[Entry], bool] = bool,
) -> Entry:
    """What `build` returned for the same inputs, now or earlier.

    The inputs are read again after a build, which is kept only if they stayed the same. They are
    None where they cannot be known. Neither the key nor the entry holds `paths`, so the same files
    hit wherever they lie. An entry that fails `is_current` is replaced.
    """
    if not (inputs := read_inputs()):
        return build()
    # JSON text never has a raw NUL. One path can begin another, so the longest goes first.
    marks = [(json.dumps(path)[1:-1], f"\0{number}\0") for number, path in enumerate(paths)]
    marks.sort(key=lambda pair: -len(pair[0]))
    key = digest(_without_paths([_own_digest(), inputs.contents], marks).encode())
    path = directory() / f"v{FORMAT_VERSION}" / f"{key}.zip"
    with suppress(OSError):
        if (entry := _read(path, marks)) and is_current(entry):
            return entry
    entry = build()
    if read_inputs() == inputs:
        try:
            _write(path, entry, marks)
        except OSError as error:
            warnings.warn(f"compiled code is not being cached: {error}", stacklevel=1)
    return entry


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_digest(path: str) -> str:
    return _file_digest(path, stamp(path))


def stamp(path: str) -> tuple[int, ...]:
    """It changes whenever the file is written, even if the file's date is then set back."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def files_named_by(arguments: Iterable[str]) -> list[str]:
    """Such as the `flags` of `--options-file=flags` or `@flags`. A macro's value is only text."""
    options = (each for each in arguments if not each.startswith("-D"))
    names = (name for each in options for name in (each, *re.split("[=,@]", each)))
    return [name for name in dict.fromkeys(names) if os.path.isfile(name)]


@cache
def _file_digest(path: str, stamp: tuple[int, ...]) -> str:
    """A compiler's own programs take long to read, so their digests are kept too."""

    def read() -> Entry:
        return {"digest": digest(Path(path).read_bytes())}

    is_large = os.path.getsize(path) > _LARGE_FILE
    entry = cached(lambda: Inputs([os.path.realpath(path), stamp]), read) if is_large else read()
    return str(entry["digest"])


@cache
def _own_digest() -> str:
    package = Path(__file__).parents[1]
    files = sorted(file for folder in _OWN_CODE for file in (package / folder).glob("*.py"))
    return digest(b"".join(map(Path.read_bytes, files)))


def _without_paths(value: object, marks: Marks) -> str:
    text = json.dumps(value)
    for path, mark in marks:
        text = text.replace(path, mark)
    return text


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _read(path: Path, marks: Marks) -> Entry | None:
    """None if it is damaged."""
    data = path.read_bytes()
    checksum, contents = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, contents):
        return None
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    text = members.pop(_FIELDS).decode()
    for file, mark in marks:
        text = text.replace(mark, file)
    return members | json.loads(text)


def _write(path: Path, entry: Entry, marks: Marks) -> None:
    members = {name: value for name, value in entry.items() if isinstance(value, bytes)}
    fields = {name: value for name, value in entry.items() if name not in members}
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        archive.writestr(_FIELDS, _without_paths(fields, marks))
        for name, data in members.items():
            archive.writestr(name, data)
    with replacing(path) as draft:
        draft.write_bytes(_checksum(path, contents.getvalue()) + contents.getvalue())
