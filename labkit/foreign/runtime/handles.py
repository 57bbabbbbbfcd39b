"""The numbers by which a program knows streams, events, graphs and the like."""

import itertools
import re
from typing import TypeVar

from labkit.foreign.runtime.errors import Error, Refused

Thing = TypeVar("Thing")


class Handles:
    def __init__(self) -> None:
        self._things: dict[int, object] = {}
        self._numbers: dict[object, int] = {}
        self._unused = itertools.count(0x1000, 0x10)

    def of(self, thing: object) -> int:
        if thing not in self._numbers:
            self._numbers[thing] = next(self._unused)
            self._things[self._numbers[thing]] = thing
        return self._numbers[thing]

    def get(self, handle: int, kind: type[Thing], error: Error = Error.INVALID_HANDLE) -> Thing:
        if not isinstance(thing := self._things.get(handle), kind):
            name = re.findall("[A-Z][a-z]+", kind.__name__)[-1].lower()
            raise Refused(error, f"its {name} was never created, or has been destroyed")
        return thing

    def every(self, kind: type[Thing]) -> list[Thing]:
        return [each for each in self._numbers if isinstance(each, kind)]

    def forget(self, *things: object) -> None:
        for thing in things:
            self._things.pop(self._numbers.pop(thing, 0), None)
