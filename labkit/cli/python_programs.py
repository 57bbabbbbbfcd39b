"""`labkit exec` for a Python program, which runs in a process of its own, as Python starts it."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from labkit.cli.signals import Interrupted
from labkit.foreign.family import Family
from labkit.foreign.observer import crash_finding
from labkit.foreign.python import children
from labkit.foreign.python.choices import DEFAULT_ARCH, Choices
from labkit.foreign.python.reporting import say
from labkit.foreign.python.starting import new_log
from labkit.foreign.settings import program_backend
from labkit.results import Finding
from labkit.support.processes import die_with_parent
from labkit.support.words import counted

_SECONDS_TO_TIDY_UP = 2.0


def is_python(words: Sequence[str]) -> bool:
    """nvcc has an -m too, which takes a number."""
    first, second, *_ = (*words, "", "")
    return first.endswith(".py") or (first == "-m" and not second.isdigit())


def prepare(options: argparse.Namespace, words: Sequence[str]) -> Callable[[], int]:
    arguments = list(words)
    if "--" in arguments:
        arguments.remove("--")
    if arguments == ["-m"]:
        raise ValueError("name a module after -m")
    if arguments[0] != "-m" and not Path(arguments[0]).is_file():
        raise ValueError(f"there is no file {arguments[0]}")
    if program_backend(options.backend or "emulator") == "gpu":
        raise ValueError("a Python program needs no labkit to use a GPU, so run it with python")
    choices = Choices(
        options.arch or DEFAULT_ARCH,
        options.devices,
        seed=options.seed,
        timeout=options.timeout,
        keep_going=options.keep_going,
        ignore=options.ignore or [],
        schedules=options.schedules,
        each_config=options.each_config,
    )
    choices.settings()  # which refuses a bad one
    if options.profile:  # the program may change its directory, and a recording is a file
        card = options.card or "h100"
        os.environ["LABKIT_PROFILE"] = os.path.abspath(card) if os.path.isfile(card) else card
    return partial(_run, arguments, choices)


def _run(arguments: list[str], choices: Choices) -> int:
    log, family = new_log(), Family()
    variables = os.environ | children.variables_for(choices, log) | family.variables
    # It stays in this process group, so that it can read from the terminal.
    with subprocess.Popen(
        [sys.executable, *arguments], env=variables, preexec_fn=die_with_parent()
    ) as process:
        try:
            status = process.wait(choices.timeout)
        except subprocess.TimeoutExpired:
            why = f"it was still running after the time-out of {choices.timeout:g} s"
            say(str(Finding("limit", "error", f"the program was stopped: {why}")))
            return 1
        except Interrupted as interruption:
            if interruption.number != signal.SIGINT:  # which the terminal has sent to both
                process.send_signal(interruption.number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_TIDY_UP)
            raise
        finally:
            process.kill()
            family.kill()
    if errors := dict.fromkeys(each["summary"] for each in log.take_errors()):
        say(f"labkit exec: {counted(len(errors), 'error')}: {', '.join(errors)}")
    elif status == 0 and not log.has_launch():
        say("note: the program launched no kernel on the emulator, so none was checked")
    if status < 0:
        say(str(crash_finding(-status)))
        return 128 - status  # what a shell reports
    return status or int(bool(errors))
