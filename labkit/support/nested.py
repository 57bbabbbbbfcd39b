"""Values that may be nested in lists and tuples, as a function's arguments are."""

from collections.abc import Callable
from typing import Any


def replacing(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """The same value, with each thing of that kind converted."""
    if isinstance(value, kind):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)([replacing(each, kind, convert) for each in value])
    return value
