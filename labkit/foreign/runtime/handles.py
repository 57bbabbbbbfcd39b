"""The numbers by which a program knows streams, events, graphs and the like."""

import itertools
import re
from typing import TypeVar

from labkit.foreign.runtime.errors import Error, Refused
from labkit.results import Finding

Thing = TypeVar("Thing")


class Handles:
    def __init__(self) -> None:
        self._things: dict[int, object] = {}
        self._numbers: dict[object, int] = {}
        self._destroyed: set[int] = set()
        self._unused = itertools.count(0x1000, 0x10)

    def of(self, thing: object) -> int:
        if thing not in self._numbers:
            self._numbers[thing] = next(self._unused)
            self._things[self._numbers[thing]] = thing
        return self._numbers[thing]

    def get(self, handle: int, kind: type[Thing], error: Error = Error.INVALID_HANDLE) -> Thing:
        if not isinstance(thing := self._things.get(handle), kind):
            name = re.findall("[A-Z][a-z]+", kind.__name__)[-1].lower()
            refusal = Refused(error, f"its {name} was never created, or has been destroyed")
            if handle in self._destroyed:
                message = f"uses the {name} after it was destroyed, which can crash on a GPU"
                fix = "destroy it once, after its last use"
                refusal.finding = Finding("lifetime", "error", message, fix=fix)
            raise refusal
        return thing

    def every(self, kind: type[Thing]) -> list[Thing]:
        return [each for each in self._numbers if isinstance(each, kind)]

    def destroy(self, thing: object) -> None:
        """The program itself asks for this, so any later use is its mistake."""
        self._destroyed.add(self._numbers[thing])
        self.forget(thing)

    def forget(self, *things: object) -> None:
        for thing in things:
            self._things.pop(self._numbers.pop(thing, 0), None)
