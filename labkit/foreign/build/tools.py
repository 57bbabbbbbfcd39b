"""Finding nvcc and g++, and running them."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from labkit.compiler.isolation import require_compiler
from labkit.results import CompileError
from labkit.support.processes import supervised

NO_COMPILER = (
    "a whole program needs g++, which is not here: install it with `apt install g++`, "
    "`dnf install gcc-c++` or `conda install gxx=14 binutils`"
)
_SECONDS_BETWEEN_NOTICES = 10


def has_host_compiler() -> bool:
    return shutil.which("g++") is not None


def nvcc() -> str:
    require_compiler()
    from cuda import pathfinder

    if not has_host_compiler():
        raise CompileError(NO_COMPILER)
    if not (found := pathfinder.find_nvidia_binary_utility("nvcc")):
        raise CompileError("nvcc is not here: install the nvidia-cuda-nvcc package, version 13.0")
    return found


@cache
def toolkit() -> str:
    return str(Path(nvcc()).resolve().parents[1])


@cache
def version_of(tool: str) -> str:
    return subprocess.check_output([tool, "--version"], text=True)


def run_tool(
    command: Sequence[str], scratch: Path, activity: str, variables: Mapping[str, str] | None = None
) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed. A long run says that it is still going."""
    environment = {**os.environ, **(variables or {}), "TMPDIR": str(scratch), "LC_ALL": "C"}
    with (
        tempfile.TemporaryFile() as log,
        supervised(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        ) as process,
    ):
        # Given a time-out, `process.wait` would poll, and so notice the end up to 50 ms late.
        waiter, seconds = threading.Thread(target=process.wait), 0
        waiter.start()
        waiter.join(_SECONDS_BETWEEN_NOTICES)
        while waiter.is_alive():
            seconds += _SECONDS_BETWEEN_NOTICES
            print(f"labkit: {activity}, {seconds} s so far", file=sys.stderr, flush=True)
            waiter.join(_SECONDS_BETWEEN_NOTICES)
        log.seek(0)
        return process.returncode == 0, os.fsdecode(log.read())


def run_or_refuse(command: Sequence[str], scratch: Path, activity: str) -> str:
    succeeded, log = run_tool(command, scratch, activity)
    if not succeeded:
        raise CompileError(readable(log, scratch))
    return log


def readable(log: str, scratch: Path) -> str:
    """A tool quotes the source, which need not be UTF-8."""
    return os.fsencode(log.replace(f"{scratch}/", "")).decode(errors="replace").strip()
