"""`from_numba`: a `@cuda.jit` function as a labkit kernel, compiled with no driver."""

import enum
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from labkit.compiler.assembler import Resources
from labkit.compiler.isolation import require_compiler
from labkit.core.arguments import place
from labkit.core.buffers import ArrayInfo, is_array
from labkit.core.launch import Entry, Kernel, default_arch
from labkit.core.module import Module
from labkit.core.variables import Variables
from labkit.hardware.targets import Target
from labkit.job import Buffer, Value
from labkit.results import CompileError


def from_numba(function: Any, arch: str | None = None) -> "NumbaKernel":
    """A kernel that compiles `function` for the types of each launch's arguments."""
    require_compiler()
    if not (hasattr(function, "py_func") and "device" in getattr(function, "targetoptions", {})):
        raise TypeError(
            f"from_numba takes a @cuda.jit function, with numba's simulator off, not {function!r}"
        )
    if function.targetoptions["device"]:
        raise TypeError(f"{function.py_func.__name__} is a device function, not a kernel")
    return NumbaKernel(function, Target.parse(default_arch() if arch is None else arch))


class NumbaKernel(Kernel):
    def __init__(self, function: Any, target: Target) -> None:
        self.name = function.py_func.__name__
        self._function, self._target = function, target
        self._entries: dict[tuple[Any, ...], Entry] = {}
        self._latest: Entry | None = None

    def __repr__(self) -> str:
        return f"<numba kernel {self.name} for {self._target}>"

    @property
    def module(self) -> Module:
        """What the latest launch compiled, for its PTX and SASS."""
        return Module(self._launched().binary)

    @property
    def resources(self) -> Resources:
        return self._launched().resources

    def _launched(self) -> Entry:
        if not self._latest:
            raise RuntimeError(f"{self.name} is compiled for its arguments: launch it first")
        return self._latest

    def _bind(self, args: Sequence[Any]) -> tuple[Entry, list[Buffer], list[Value]]:
        signature = inspect.signature(self._function.py_func)
        if len(args) != len(signature.parameters):
            count = len(signature.parameters)
            raise TypeError(f"{self.name}{signature} takes {count} arguments, but got {len(args)}")
        named = list(zip(signature.parameters, args, strict=True))
        values = [piece for name, value in named for piece in _flatten(name, value)]
        types = tuple(map(_numba_type, args))
        if types not in self._entries:
            self._entries[types] = self._compile(types)
        self._latest = self._entries[types]
        return self._latest, *place(values)

    def _compile(self, types: tuple[Any, ...]) -> Entry:
        from numba.core.errors import NumbaError
        from numba.cuda.core.errors import NumbaError as NumbaCudaError

        from labkit.core.numba_compiler import compile_kernel  # numba.cuda is slow to import

        # Only numba's own launcher raises the exceptions that `debug` would add to the kernel.
        options = self._function.targetoptions | {"debug": False, "opt": True}
        try:
            kernel, binary = compile_kernel(self._function.py_func, types, options, self._target)
        except (NumbaError, NumbaCudaError) as error:
            raise CompileError(str(error)) from None
        binary.declared = ()  # the arrays themselves say more, such as their shapes
        symbol = kernel.entry_name
        return Entry(binary, symbol, Variables(binary), kernel.cooperative)


def _numba_type(value: Any) -> Any:
    from numba.cuda import types
    from numba.cuda.np.numpy_support import from_dtype
    from numba.cuda.typing.typeof import typeof

    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if is_array(value):
        array = ArrayInfo.of(value)
        element = from_dtype(array.dtype)
        return types.Array(element, len(array.shape), array.order, not array.writable)
    return typeof(value)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, bytes | ArrayInfo]]:
    """numba's calling convention: each field of an array or tuple is a parameter of its own."""
    if is_array(value):
        array = ArrayInfo.of(value)
        count = int(np.prod(array.shape))
        unused_owner_pointers = (0, 0)
        yield from _flatten(name, (*unused_owner_pointers, count, array.dtype.itemsize))
        yield name, array
        yield from _flatten(name, (*array.shape, *array.strides))
    elif isinstance(value, tuple):
        for position, item in enumerate(value):
            yield from _flatten(f"{name}[{position}]", item)
    elif isinstance(value, np.void):
        yield name, ArrayInfo.of(np.asarray(value))
    elif isinstance(value, enum.Enum):
        yield from _flatten(name, value.value)
    elif isinstance(value, complex | np.complexfloating):
        yield from _flatten(name, (value.real, value.imag))
    elif isinstance(value, int | float | np.number | np.bool_):
        yield name, np.asarray(value).tobytes()
    else:
        raise TypeError(f"{name} is a {type(value).__name__}, which a numba kernel cannot take")
