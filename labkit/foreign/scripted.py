"""`run_program`: a whole program from Python, with its output shown and kept."""

import codecs
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from labkit.core.options import checked_checking
from labkit.foreign.build.command_line import SOURCE_SUFFIXES, CommandLine, checked_file
from labkit.foreign.build.program import Build
from labkit.foreign.build.units import Source
from labkit.foreign.console import PastLimit
from labkit.foreign.programs import Program, Streams
from labkit.foreign.settings import Settings, Traced
from labkit.results import ProgramRun
from labkit.results.ignoring import Ignore
from labkit.results.run import ProgramLaunch

MOST_SHOWN, MOST_KEPT = 2**18, 2**26  # bytes of each stream. More would freeze a notebook


class _Kept:
    def __init__(self, shown_in: TextIO) -> None:
        self.data, self._shown_in = bytearray(), shown_in
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def __call__(self, data: bytes) -> None:
        if (room := MOST_SHOWN - len(self.data)) > 0:
            cut = "\n[the rest is in the result, and is not shown]\n" * (len(data) >= room)
            print(self._decoder.decode(data[:room]), end=cut, file=self._shown_in, flush=True)
        self.data += data
        if len(self.data) > MOST_KEPT:
            raise PastLimit(f"it printed more than {MOST_KEPT >> 20} MiB")


def run_program(
    source: str | Path | Iterable[str | Path],
    args: Iterable[Any] = (),
    *,
    arch: str | None = None,
    devices: int = 1,
    options: str | Iterable[str] = (),
    backend: str | None = None,
    check: bool = False,
    trace: Traced = False,
    seed: int = 0,
    timeout: float | None = None,
    name: str = "program.cu",
    keep_going: bool = False,
    ignore: Ignore = (),
    schedules: int = 1,
) -> ProgramRun:
    """Build CUDA C++ text, a file or several files, and run their `main`. See docs/programs.md."""
    checking = checked_checking(keep_going, ignore, schedules)
    settings = Settings.checked(backend, check, trace, seed, timeout, checking, devices)
    line = CommandLine.parse(_words(options))
    sources = [*_sources(source, name), *(Source(checked_file(each)) for each in line.files)]
    stdout, stderr = _Kept(sys.stdout), _Kept(sys.stderr)
    streams = Streams(stdout, stderr, say=lambda text: print(text, file=sys.stderr, flush=True))
    program, arguments = Program(Build(sources, line, arch)), _words(args)
    result = program.run(arguments, settings, streams)
    printed, complained = (each.data.decode(errors="replace") for each in (stdout, stderr))
    again = partial(_run_silently, program, arguments, replace(settings, backend="emulator"))
    launches = Counter[str]()
    for run in result.runs:
        run.launch = ProgramLaunch(again, run.kernel, launches[run.kernel])
        launches[run.kernel] += 1
    return replace(result, stdout=printed, stderr=complained, run_again=again)


def _run_silently(program: Program, args: list[str], settings: Settings) -> ProgramRun:
    def discard(_: object) -> None:
        pass

    return program.run(args, settings, Streams(discard, discard, discard))


def _words(given: str | Iterable[Any]) -> list[str]:
    return shlex.split(given) if isinstance(given, str) else list(map(str, given))


def _sources(source: Any, name: str) -> list[Source]:
    if isinstance(source, str) and ("\n" in source or not source.endswith(SOURCE_SUFFIXES)):
        return [Source(name, source)]
    files = [source] if isinstance(source, str | os.PathLike) else source
    if not (isinstance(files, list | tuple) and files):
        raise TypeError(f"source must be CUDA C++ text, a file or a list of files, not {source!r}")
    return [Source(checked_file(each)) for each in files]
