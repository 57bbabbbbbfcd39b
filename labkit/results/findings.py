"""What went wrong in a kernel, and where."""

from dataclasses import dataclass
from typing import Literal

Dim3 = tuple[int, int, int]
Severity = Literal["error", "warning"]
Kind = Literal[
    "out-of-bounds",
    "misaligned",
    "uninitialized",
    "race",
    "divergence",
    "deadlock",
    "lifetime",
    "descriptor",
    "unsupported",
    "limit",
    "trap",
    "fault",
]


@dataclass(frozen=True)
class Site:
    """One thread at one line of source."""

    file: str
    line: int
    block: Dim3
    thread: Dim3
    source: str = ""  # the text of that line
    callers: tuple[tuple[str, int], ...] = ()  # (file, line) of each call it was inlined at
    note: str = ""  # the part that this thread plays in the finding

    def __str__(self) -> str:
        lines = [f"{self.file}:{self.line}, block {self.block}, thread {self.thread}"]
        if self.note:
            lines[0] += f": {self.note}"
        if self.source:
            lines.append(f"    {self.source}")
        lines += [f"    called from {file}:{line}" for file, line in self.callers]
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    severity: Severity
    message: str
    sites: tuple[Site, ...] = ()  # none on a GPU, which does not say where

    def __str__(self) -> str:
        heading = f"{self.severity} [{self.kind}]: {self.message}"
        return "\n  at ".join([heading, *map(str, self.sites)])
