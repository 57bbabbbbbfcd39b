"""A value for each of some source lines."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

Value = TypeVar("Value")
Place = tuple[str, int]


class ByLine(Mapping[Place, Value]):
    """By (file, line). The line alone will do where only one file has it.

    The values are worked out when they are first needed, since most are never looked at.
    """

    def __init__(self, compute: Callable[[], Mapping[Place, Value]]) -> None:
        self._compute = compute

    @classmethod
    def of(cls, values: Mapping[Place, Value]) -> "ByLine[Value]":
        return cls(partial(dict, values))

    @cached_property
    def _values(self) -> dict[Place, Value]:
        return dict(sorted(self._compute().items(), key=lambda item: item[0]))

    def __getitem__(self, line: Place | int) -> Value:
        if isinstance(line, tuple) and line in self._values:
            return self._values[line]
        matches = [value for (_, number), value in self._values.items() if number == line]
        if len(matches) != 1:
            raise KeyError(f"{line!r} does not name one of the counted lines: {list(self)}")
        return matches[0]

    def __iter__(self) -> Iterator[Place]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self._values,)
