"""What a caller asks of a program's run."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from labkit.core.options import checked_backend, checked_timeout, whole_number

DEFAULT_TIMEOUT = 600.0
Launches = str | int  # a kernel's name, or a launch's number
Traced = bool | Launches | Iterable[Launches] | Mapping[Launches, Any] | None


@dataclass(frozen=True)
class Settings:
    backend: str
    trace: Mapping[Launches | None, Any]  # the blocks to trace. None stands for every launch
    seed: int
    timeout: float

    @classmethod
    def checked(
        cls, backend: str | None, check: bool, trace: Traced, seed: int, timeout: float | None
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
        if (check or blocks) and backend == "gpu":
            raise ValueError("check and trace need the emulator, but backend is 'gpu'")
        backend = checked_backend(backend)
        timeout = checked_timeout(timeout, DEFAULT_TIMEOUT)
        backend = "emulator" if check or blocks else backend
        return cls(backend, blocks, whole_number("seed", seed), timeout)

    def traced_blocks(self, number: int, kernel: str) -> Any:
        """As a launch's `trace=` would have them."""
        return next(
            (self.trace[key] for key in names_of(number, kernel) if key in self.trace), False
        )


def names_of(number: int, kernel: str) -> list[Launches | None]:
    """All by which `trace` can choose a launch."""
    plain = re.sub("<.*>", "", kernel)
    return [number, kernel, plain, plain.rpartition("::")[2], None]
