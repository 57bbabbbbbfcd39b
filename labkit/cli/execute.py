"""`labkit exec`: build a whole program and run it, as a step in a script or in CI."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO

from labkit.core.options import checked_checking
from labkit.foreign.build.command_line import CommandLine, checked_file
from labkit.foreign.build.units import Source
from labkit.foreign.programs import STOPPED, Program, Streams
from labkit.foreign.settings import Settings
from labkit.results import CompileError


def prepare(options: argparse.Namespace, words: Sequence[str]) -> Callable[[], int]:
    """`words` are those that are not labkit's own options."""
    end = words.index("--") if "--" in words else len(words)
    line = CommandLine.parse(words[:end])
    if not line.files:
        raise ValueError("name a .cu or .cpp file to build")
    sources = [Source(checked_file(each)) for each in line.files]
    checking = checked_checking(options.keep_going, options.ignore, options.schedules)
    settings = Settings.checked(
        options.backend, False, False, options.seed, options.timeout, checking
    )
    return partial(_run, Program(sources, line, options.arch), words[end + 1 :], settings)


def _run(program: Program, args: Sequence[str], settings: Settings) -> int:
    say = partial(print, file=sys.stderr, flush=True)
    stdout, stderr = (partial(_write, each.buffer) for each in (sys.stdout, sys.stderr))
    try:
        result = program.run(args, settings, Streams(stdout, stderr, say, stdin=None))
    except (CompileError, RuntimeError, ValueError) as error:
        say(f"labkit exec: {error}")
        return 1
    if result.returncode < 0 and result.returncode != STOPPED:
        return 128 - result.returncode  # what a shell reports
    return max(result.returncode, 0) or int(bool(result.errors) or result.returncode == STOPPED)


def _write(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()
