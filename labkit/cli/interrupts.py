"""Ctrl-C while a notebook runs.

Raised inside nbclient's event loop, it would strand tasks that each print a traceback. So it kills
the kernel, which nbclient is ready for, and is raised once the executed copy has been written.
"""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from labkit.cli.replies import WakefulManager


@contextmanager
def killed_by_ctrl_c() -> Iterator[type[WakefulManager]]:
    """A kernel manager to use in the block."""
    process_groups: list[int] = []
    was_pressed = False

    def kill(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        logging.getLogger("papermill").disabled = True  # the death is no news to the reader
        for group in process_groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    class Manager(WakefulManager):
        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            await super().start_kernel(**options)
            process_groups.append(self.provisioner.pgid)  # type: ignore[union-attr]
            if was_pressed:
                kill()

    previous = signal.signal(signal.SIGINT, kill)
    try:
        yield Manager
    finally:
        signal.signal(signal.SIGINT, previous)
        if was_pressed:
            raise KeyboardInterrupt
