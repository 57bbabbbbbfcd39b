"""From a call stack in the program to a line of its source."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from labkit.foreign.build.command_line import SOURCE_SUFFIXES
from labkit.foreign.build.linked import Linked
from labkit.job import excerpt_of
from labkit.results import Site
from labkit.support.watching import read_source

_CALLERS_SHOWN = 3
_NOBODY = (0, 0, 0)
_FIRST_LIBRARY = 2**32  # an executable that cannot be moved lies below this, as no library does
_MAPPING = re.compile(r"^(\w+)-(\w+) (?:\S+ +){4}(/(?!dev/|memfd:).*)", re.MULTILINE)


class LoadedFiles:
    """Where a process has its executable and its libraries, as of the latest `refresh`."""

    def __init__(self, process_id: int, executable: str) -> None:
        self._listing, self._executable = Path(f"/proc/{process_id}/maps"), executable
        self.spans: dict[str, range] = {executable: range(0)}

    def refresh(self) -> None:
        spans: dict[str, range] = {}
        with suppress(OSError):  # it has been killed
            for start, end, file in _MAPPING.findall(os.fsdecode(self._listing.read_bytes())):
                first = spans[file].start if file in spans else int(start, 16)
                spans[file] = range(first, int(end, 16))
        self.spans |= spans

    def place_of(self, frame: int) -> tuple[str, int] | None:
        """A file, and an address within it. The shim counts frames from the executable's start."""
        if frame < _FIRST_LIBRARY:
            return self._executable, frame
        origin = self.spans[self._executable].start
        address = (frame + (origin if origin >= _FIRST_LIBRARY else 0)) % 2**64
        found = ((f, address - span.start) for f, span in self.spans.items() if address in span)
        return next(found, None)


@dataclass(frozen=True)
class _SourceFile:
    name: str  # as it was typed
    text: str = field(compare=False)
    is_header: bool


_Line = tuple[_SourceFile, int]


class HostLines:
    def __init__(self, linked: Linked) -> None:
        self._linked = linked
        # By place, with the calls at which it was inlined.
        self._lines: dict[tuple[str, int], list[_Line]] = {}
        self._sources_of = cache(self._read_sources)

    def sites(self, loaded: LoadedFiles, frames: Sequence[int], note: str = "") -> tuple[Site, ...]:
        """One, or none if the stack has no line of the user's. Headers are passed over."""
        places = filter(None, map(loaded.place_of, frames))
        own = [(f, at) for f, at in places if f == self._linked.executable or self._sources_of(f)]
        unknown = [each for each in own if each not in self._lines]
        for file in {file for file, _ in unknown}:
            self._look_up(file, [address for each, address in unknown if each == file])
        lines = [line for place in own for line in self._lines[place]]
        lines = [each for each in lines if not each[0].is_header] or lines
        if not lines:
            return ()
        (source, line), *callers = dict.fromkeys(lines)
        excerpt = excerpt_of(source.text, line)
        text = dict(excerpt).get(line, "").strip()
        shown = tuple((each.name, number) for each, number in callers[:_CALLERS_SHOWN])
        return (
            Site(source.name, line, _NOBODY, _NOBODY, text, shown, note, excerpt, on_host=True),
        )

    def _read_sources(self, file: str) -> dict[str, _SourceFile]:
        """By their real paths."""
        return {
            os.path.realpath(Path(unit.folder, name)): _SourceFile(
                name, text, is_header=name != unit.source.name
            )
            for unit in self._linked.units_in(file)
            for name, text in unit.texts.items()
        }

    def _look_up(self, file: str, addresses: list[int]) -> None:
        command = ["addr2line", "--addresses", "--inlines", f"--exe={file}"]
        listing = os.fsdecode(subprocess.check_output([*command, *map(hex, addresses)]))
        answers = re.split(r"^0x\w+\n", listing, flags=re.MULTILINE)[1:]
        for address, answer in zip(addresses, answers, strict=True):
            found = re.findall(r"^(.*):(\d+)", answer, re.MULTILINE)
            lines = [(self._source(file, path), int(line)) for path, line in found]
            self._lines[file, address] = [(source, line) for source, line in lines if source]

    def _source(self, file: str, path: str) -> _SourceFile | None:
        """One that another compiler built has no record, so it is read as it is now."""
        sources, real = self._sources_of(file), os.path.realpath(path)
        if real not in sources and path.endswith(SOURCE_SUFFIXES) and os.path.isfile(path):
            sources[real] = _SourceFile(path, read_source(Path(path)), is_header=False)
        return sources.get(real)
