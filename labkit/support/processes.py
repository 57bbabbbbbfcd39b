"""Other people's programs as child processes, of which nothing outlives its use."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> Callable[[], object]:
    """For Popen's `preexec_fn`."""
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def supervised(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """At the end it is killed, with all that it started. It also dies if this process does."""
    with subprocess.Popen(
        command, start_new_session=True, preexec_fn=die_with_parent(), **options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
