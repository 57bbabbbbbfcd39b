"""The table of calls. A function's annotations say how C passes its arguments.

A function can leave out the last arguments, if it has no use for them.
"""

import inspect
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_args

from labkit.device.host import Host
from labkit.device.work import Task, Where
from labkit.foreign.runtime.errors import Error, Refused

Handler = TypeVar("Handler", bound=Callable[..., int | None])
PER_THREAD_SUFFIXES = ("_ptsz", "_ptds")  # on the names, with --default-stream=per-thread


@dataclass(frozen=True)
class Call:
    name: str
    thread: int
    arguments: bytes
    where: Where
    is_result_ignored: Callable[[], bool] = lambda: False

    @property
    def is_for_driver(self) -> bool:
        return self.name.startswith("cu") and self.name[2].isupper()


@dataclass(frozen=True)
class Out:
    """A pointer through which a call gives a result."""

    host: Host
    address: int
    layout: str

    def set(self, *values: Any) -> None:
        if not self.address:
            raise Refused(Error.INVALID_VALUE, "the pointer for its result is null")
        self.host.write(self.address, struct.pack(self.layout, *values))

    def offer(self, *values: Any) -> None:
        """For a result that the caller need not want."""
        if self.address:
            self.set(*values)


# The layouts are those of Python's `struct`. A plain `int` is C's.
Word = Annotated[int, "Q"]  # a pointer, a handle or a size
Dim3 = Annotated[tuple[int, int, int], "3I"]
Extent = Annotated[tuple[int, int, int], "3Q"]
IntOut = Annotated[Out, "i"]
WordOut = Annotated[Out, "Q"]


@dataclass(frozen=True)
class Export:
    handler: Callable[..., int | None]
    parameters: tuple[tuple[Any, ...], ...]  # a type and a layout for each
    fails_after_fault: bool

    @cached_property
    def sizes(self) -> list[int]:
        return [8 if kind is Out else struct.calcsize(layout) for kind, layout in self.parameters]

    def arguments(self, data: bytes, host: Host) -> list[Any]:
        values: list[Any] = []
        for (kind, layout), size in zip(self.parameters, self.sizes, strict=True):
            fields = struct.unpack("Q" if kind is Out else layout, data[:size])
            value = fields[0] if len(fields) == 1 else fields
            values.append(Out(host, fields[0], layout) if kind is Out else value)
            data = data[size:]
        return values


EXPORTS: dict[str, Export] = {}


def export(*names: str, fails_after_fault: bool = True) -> Callable[[Handler], Handler]:
    """The function takes the context first, and returns None for success."""

    def register(handler: Handler) -> Handler:
        layouts = tuple(map(_layout, _annotations(handler)))
        EXPORTS.update(dict.fromkeys(names, Export(handler, layouts, fails_after_fault)))
        return handler

    return register


def export_with_task(
    names: Iterable[str], handler: Callable[..., None], make: Callable[..., Task]
) -> None:
    """Where the handler takes a task, these calls take the arguments from which to make one.

    So one description of a copy serves cudaMemcpy, cudaMemcpyAsync and a graph's node.
    """
    own, for_task = _annotations(handler), _annotations(make)
    start = own.index(Task)
    end = start + len(for_task)

    def combined(context: Any, *values: Any) -> None:
        handler(context, *values[:start], make(context, *values[start:end]), *values[end:])

    layouts = tuple(map(_layout, [*own[:start], *for_task, *own[start + 1 :]]))
    EXPORTS.update(dict.fromkeys(names, Export(combined, layouts, True)))


def export_with_fields(
    name: str, fields: dict[str, Any], handler: Callable[[Any, dict[str, Any]], None]
) -> None:
    """For a family of calls that share a handler. It is given the arguments by their names."""

    def by_name(context: Any, *values: Any) -> None:
        handler(context, dict(zip(fields, values, strict=True)))

    EXPORTS[name] = Export(by_name, tuple(map(_layout, fields.values())), True)


def both(*names: str) -> list[str]:
    """For calls whose names differ only in their prefix. Only the driver's can have a version."""
    return [each for name in names for each in (f"cuda{name.partition('_')[0]}", f"cu{name}")]


def _annotations(handler: Callable[..., object]) -> list[Any]:
    return [each.annotation for each in inspect.signature(handler).parameters.values()][1:]


def _layout(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) or (int, "i")


def plain_name(name: str) -> str:
    return name[: -len("_ptsz")] if name.endswith(PER_THREAD_SUFFIXES) else name
