"""The peers of `labkit bench emulator`. Each needs a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from labkit.cli.speed import attention, numba_work
from labkit.cli.speed.work import SAMPLES
from labkit.foreign.build.tools import has_host_compiler

Times = tuple[str, str, list[float]]  # the work's name, the peer's name and its samples
_PLAIN_LOOPS = {
    numba_work.SERIAL: ("serial", 100_000, 1),
    numba_work.MATMUL: ("matmul", 512, 1),
    numba_work.ADD: ("add", 10**7, 1),
    numba_work.HISTOGRAM: ("histogram", 2 * 10**6, 1),
    numba_work.REPEATS: ("add", numba_work.REPEATED_SIZE, 300),
}


def times() -> Iterator[Times]:
    for name, samples in _run("numba_work", "NUMBA_ENABLE_CUDASIM").items():
        yield name, "numba's simulator", samples
    if find_spec("triton") and find_spec("torch"):
        yield attention.NAME, "Triton's interpreter", _run("triton_work", "TRITON_INTERPRET")
    else:
        print("Triton's interpreter is left out, because it needs triton and torch.")
    try:
        yield from _under_sanitizer() if has_host_compiler() else ()
    except subprocess.CalledProcessError:
        print("ThreadSanitizer is left out, because g++ could not build or run a program with it.")


def _run(module: str, switch: str) -> Any:
    command = [sys.executable, "-m", f"{__package__}.{module}"]
    return json.loads(subprocess.check_output(command, env=os.environ | {switch: "1"}))


def _under_sanitizer() -> Iterator[Times]:
    """It too checks every access for races, but in compiled code."""
    with tempfile.TemporaryDirectory(prefix="labkit-") as folder:
        source, program = Path(__file__).with_name("plain_loops.cpp"), f"{folder}/loops"
        subprocess.check_call(["g++", "-O2", "-fsanitize=thread", source, "-o", program])
        for name, arguments in _PLAIN_LOOPS.items():
            command = [program, *map(str, arguments)]
            samples = [float(subprocess.check_output(command)) for _ in range(SAMPLES)]
            yield name, "C++ under ThreadSanitizer", samples
