"""`labkit exec`: build a whole program and run it, as a step in a script or in CI."""

import argparse
import os
import select
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

from labkit.cli import python_programs
from labkit.core.options import checked_checking
from labkit.foreign.build.command_line import CommandLine, checked_file
from labkit.foreign.build.program import Build
from labkit.foreign.build.units import Source
from labkit.foreign.programs import STOPPED, Program, Streams
from labkit.foreign.settings import Settings
from labkit.foreign.toolkit.built import Built, is_program
from labkit.results import CompileError
from labkit.support.loops import put_off_compiling


def prepare(options: argparse.Namespace, words: Sequence[str]) -> Callable[[], int]:
    """`words` are those that are not labkit's own options."""
    if options.card and not options.profile:
        raise ValueError("--card goes with --profile")
    if options.profile:
        return _prepare_profiled(options, words)
    if python_programs.is_python(words):
        return python_programs.prepare(options, words)
    return _prepare_native(options, words)


def _prepare_profiled(options: argparse.Namespace, words: Sequence[str]) -> Callable[[], int]:
    from labkit.profiling.cards import card_named
    from labkit.profiling.programs import ProgramProfiler, before_each_launch

    if options.backend == "gpu":
        raise ValueError("--profile needs the emulator, but --backend is gpu")
    card = card_named(options.card or "h100")
    if not (words and is_program(words[0])):  # one that is built already has its target
        options.arch = options.arch or str(card.target)
    if python_programs.is_python(words):  # each of its processes profiles itself
        return python_programs.prepare(options, words)
    run, profiler = _prepare_native(options, words), ProgramProfiler(card)

    def run_and_report() -> int:
        with before_each_launch(profiler):
            status = run()
        _say(str(profiler.profiles))
        return status

    return run_and_report


def _prepare_native(options: argparse.Namespace, words: Sequence[str]) -> Callable[[], int]:
    put_off_compiling()
    checking = checked_checking(options.keep_going, options.ignore, options.schedules)
    settings = Settings.checked(
        options.backend, False, False, options.seed, options.timeout, checking, options.devices
    )
    end = words.index("--") if "--" in words else len(words)
    if end and is_program(words[0]):
        if settings.backend == "gpu":
            raise ValueError(
                f"{words[0]} is already built, so labkit can run it only on the emulator. For a "
                "GPU, build it with nvcc and start it directly"
            )
        args = [*words[1:end], *words[end + 1 :]]
        return partial(_run, Program(Built(words[0], options.arch)), args, settings)
    line = CommandLine.parse(words[:end])
    if not line.files:
        raise ValueError("name a .cu or .cpp file, a built program, a .py file, or -m and a module")
    build = Build([Source(checked_file(each)) for each in line.files], line, options.arch)
    return partial(_run, Program(build), words[end + 1 :], settings)


def _run(program: Program, args: Sequence[str], settings: Settings) -> int:
    stdout, stderr = (partial(_write, each) for each in (sys.stdout, sys.stderr))
    try:
        result = program.run(
            args, settings, Streams(stdout, stderr, _say, stdin=None, keeps_timeline=False)
        )
    except BrokenPipeError:
        raise
    except Exception as error:
        with suppress(OSError):
            _say(f"labkit exec: {_explained(error)}")
        return 1
    if result.returncode < 0 and result.returncode != STOPPED:
        return 128 - result.returncode  # what a shell reports
    return max(result.returncode, 0) or int(bool(result.errors) or result.returncode == STOPPED)


def _explained(error: Exception) -> str:
    if isinstance(error, CompileError | RuntimeError | ValueError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "this machine has too little memory"
    origin = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(origin.filename).name}:{origin.lineno}"
    return f"the program was not checked, because of a bug in labkit: {error!r} at {place}"


def _say(text: str) -> None:
    if sys.stderr:
        print(text, file=sys.stderr, flush=True)


def _write(stream: TextIO | None, data: bytes) -> None:
    """With no buffer, which Python would try to flush again at exit. None is a closed stream."""
    while stream and data:
        select.select([], [stream], [])  # whoever shares it may have made it non-blocking
        try:
            data = data[os.write(stream.fileno(), data) :]
        except OSError as error:
            raise type(error)(f"cannot write the program's output: {error.strerror}") from None
