"""The findings that a reader has asked to set aside."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

from labkit.results.findings import Finding, Kind
from labkit.results.names import path_ends_with

KINDS: tuple[str, ...] = get_args(Kind)
Ignore = str | Iterable[str | tuple[str, int]] | None  # as a reader gives it


@dataclass(frozen=True)
class Rule:
    kind: str
    line: int | None = None
    file: str = ""

    @classmethod
    def parse(cls, given: Any) -> "Rule":
        text = ":".join(map(str, given)) if isinstance(given, tuple | list) else given
        match = isinstance(text, str) and re.fullmatch(r"([^:]+)(?:(?::(.+))?:([0-9]+))?", text)
        if not match:
            raise ValueError(
                f"ignore takes a kind, as in 'race', or one with a line, as in 'race:12' or "
                f"'race:main.cu:12', but not {given!r}"
            )
        if match[1] not in KINDS:
            raise ValueError(f"ignore names {match[1]!r}, but the kinds are {', '.join(KINDS)}")
        return cls(match[1], int(match[3]) if match[3] else None, match[2] or "")

    def __str__(self) -> str:
        parts = (self.kind, self.file, self.line)
        return ":".join(str(part) for part in parts if part not in ("", None))

    def covers(self, finding: Finding) -> bool:
        """By any line that the finding shows, a caller's included."""
        places = (at for site in finding.sites for at in ((site.file, site.line), *site.callers))
        return finding.kind == self.kind and (self.line is None or any(map(self._is_at, places)))

    def _is_at(self, place: tuple[str, int]) -> bool:
        return place[1] == self.line and path_ends_with(place[0], self.file)


def rules_from(ignore: Ignore) -> tuple[Rule, ...]:
    is_one = isinstance(ignore, str) or not isinstance(ignore, Iterable)
    return () if ignore is None else tuple(map(Rule.parse, [ignore] if is_one else ignore))
