"""What a caller asks of a program's run."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from labkit.core.options import backend_for, checked_backend, checked_timeout, whole_number
from labkit.job import Checking

DEFAULT_TIMEOUT = 600.0
MOST_DEVICES = 16
Launches = str | int  # a kernel's name, or a launch's number
Traced = bool | Launches | Iterable[Launches] | Mapping[Launches, Any] | None


@dataclass(frozen=True)
class Settings:
    backend: str
    trace: Mapping[Launches | None, Any]  # the blocks to trace. None stands for every launch
    seed: int
    timeout: float
    checking: Checking
    devices: int = 1

    @classmethod
    def checked(
        cls,
        backend: str | None,
        check: bool,
        trace: Traced,
        seed: int,
        timeout: float | None,
        checking: Checking,
        devices: int = 1,
    ) -> "Settings":
        blocks: dict[Any, Any]
        if trace is None or isinstance(trace, bool):
            blocks = {None: True} if trace else {}
        elif isinstance(trace, Mapping):
            blocks = {**trace}
        elif isinstance(trace, Iterable) and not isinstance(trace, str):
            blocks = dict.fromkeys(trace, True)
        else:
            blocks = {trace: True}
        for launch in blocks:
            if not isinstance(launch, str | None):
                whole_number("a traced launch that has no name", launch)
        backend = program_backend(backend_for(backend, bool(check or blocks), checking))
        timeout = checked_timeout(timeout, DEFAULT_TIMEOUT)
        seed = whole_number("seed", seed, -math.inf)
        devices = whole_number("devices", devices, 1, MOST_DEVICES)
        if devices > 1 and backend == "gpu":
            raise ValueError("devices is the number of emulated cards, but backend is 'gpu'")
        return cls(backend, blocks, seed, timeout, checking, devices)

    def traced_blocks(self, number: int, kernel: str) -> Any:
        """As a launch's `trace=` would have them."""
        return next(
            (self.trace[key] for key in names_of(number, kernel) if key in self.trace), False
        )


def program_backend(name: str | None) -> str:
    """Only the emulator checks a program, so even "auto" does not choose a GPU that is there."""
    return "gpu" if checked_backend(name) == "gpu" else "emulator"


def names_of(number: int, kernel: str) -> list[Launches | None]:
    """All by which `trace` can choose a launch."""
    plain = re.sub("<.*>", "", kernel)
    return [number, kernel, plain, plain.rpartition("::")[2], None]
