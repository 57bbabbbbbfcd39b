"""CuPy's array, and how a function of NumPy's is computed on such arrays, as work on a stream."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from labkit.device.operands import Operand
from labkit.device.operators import Flow, Operator
from labkit.foreign.python.cupy import memory, sharing
from labkit.foreign.python.cupy.memory import MemoryPointer
from labkit.foreign.python.cupy.streams import (
    Device,
    Partial,
    Stream,
    call,
    emulation,
    get_current_stream,
    handle_of,
    lacks,
)
from labkit.foreign.python.lines import here
from labkit.foreign.runtime.transfers import DEVICE_TO_HOST, HOST_TO_DEVICE
from labkit.support.nested import replacing

__tracebackhide__ = True
FUNCTIONS: dict[str, Callable[..., Any]] = {}  # by name. functions.py fills it
_LAYOUT = {"shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"}


class ndarray(Partial):
    """NumPy works out its shape and its views on `layout`, an array whose values mean nothing."""

    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: MemoryPointer | None = None,
        strides: Any = None,
        order: Any = "C",
    ) -> None:
        self.layout: np.ndarray = sharing.layout_of(shape, dtype, strides, order)
        if self.dtype.kind in "OSUmM":
            raise ValueError(f"Unsupported dtype {self.dtype}")
        self.data = memptr or memory.alloc(self.layout.nbytes)
        self.base: ndarray | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layout, name) if name in _LAYOUT else super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator["ndarray"]:
        return (self[n] for n in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> None:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.__name__ not in FUNCTIONS:
            return NotImplemented
        return FUNCTIONS[ufunc.__name__](*args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return FUNCTIONS[name](*args, **kwargs) if name in FUNCTIONS else NotImplemented

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return sharing.array_interface(self.layout, self.data.ptr)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        return sharing.dlpack(self.layout, self.data, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return sharing.DLPACK_CUDA, self.data.device_id

    def toDlpack(self) -> Any:
        return self.__dlpack__(stream=sharing.NO_WAIT)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_host, (self.get(order="A"),)

    def __getitem__(self, index: Any) -> "ndarray":
        index = _with_ellipsis(index)
        if _is_basic(index):
            return viewed("indexing", operator.getitem, self, index)
        _wait_if_masked(index)
        return _Indexing("indexing", _gather, (self, index)).run()

    def __setitem__(self, index: Any, value: Any) -> None:
        index = _with_ellipsis(index)
        if not _is_basic(index):
            value = from_host(value) if isinstance(value, np.ndarray) else value
            _Indexing("the assignment", _scatter, (self, index, value), out=self).run()
        elif isinstance(value, ndarray) or not np.ndim(value):
            target = self[index]
            Function("the assignment", _convert, (target, value), flow=Flow.COPY, out=target).run()
        else:
            raise ValueError("only a scalar or a cupy.ndarray can be assigned, so use cupy.asarray")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "shape":
            layout = self.layout.view()  # since other arrays may have this one too
            layout.shape, self.layout = value, layout
        elif name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name in _LAYOUT:
            raise AttributeError(lacks(f"a way to set ndarray.{name}"))
        else:
            super().__setattr__(name, value)

    def __copy__(self) -> "ndarray":
        return self.copy()

    @property
    def device(self) -> Device:
        return Device(self.data.device_id)

    @property
    def T(self) -> "ndarray":
        return self.transpose()

    @property
    def real(self) -> "ndarray":
        return viewed("real", np.real, self)

    @property
    def imag(self) -> "ndarray":
        return viewed("imag", np.imag, self)

    def transpose(self, *axes: Any) -> "ndarray":
        return viewed("transpose", np.ndarray.transpose, self, *axes)

    def reshape(self, *shape: Any, order: str = "C") -> "ndarray":
        return viewed("reshape", np.ndarray.reshape, self, *shape, order=order)

    def view(self, dtype: Any = None) -> "ndarray":
        return viewed("view", np.ndarray.view, self, self.dtype if dtype is None else dtype)

    def flatten(self, order: str = "C") -> "ndarray":
        return self.copy(order).reshape(-1, order=order)

    def copy(self, order: str = "C") -> "ndarray":
        return self.astype(self.dtype, order)

    def astype(self, dtype: Any, order: Any = "K", copy: bool = True) -> "ndarray":
        wanted = self.layout.astype(dtype, order, copy=False)
        if wanted is self.layout and not copy:
            return self
        result = from_layout(np.empty_like(wanted, order=order))
        result[...] = self
        return result

    def fill(self, value: Any) -> None:
        if isinstance(value, ndarray) and value.ndim:
            raise ValueError("only a scalar can be used for fill")
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        self[...] = FUNCTIONS["sort"](self, axis)

    def item(self) -> Any:
        return self.get().item()

    def tobytes(self, order: Any = "C") -> bytes:
        return self.get(order="A").tobytes(order)

    def tolist(self) -> Any:
        return self.get().tolist()

    def get(
        self,
        stream: Stream | None = None,
        order: Any = "C",
        out: np.ndarray | None = None,
        blocking: bool = True,
    ) -> np.ndarray:
        if out is None:
            out = np.empty_like(self.layout, order=order.upper())
        self._check_host_array(out)
        if not out.flags.forc:
            raise RuntimeError("`out` must be contiguous")
        with self.device, stream or get_current_stream():
            source = self.astype(self.dtype, "C" if out.flags.c_contiguous else "F", copy=False)
            _copy(out.ctypes.data, source.data.ptr, self.nbytes, DEVICE_TO_HOST, None)
            if blocking:
                call("cudaStreamSynchronize", handle_of(None))
        return out

    def set(self, arr: np.ndarray, stream: Stream | None = None) -> None:
        self._check_host_array(arr)
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        source = np.asarray(arr, order="C" if self.flags.c_contiguous else "F")
        with self.device:
            _copy(self.data.ptr, source.ctypes.data, self.nbytes, HOST_TO_DEVICE, stream)

    def operand(self, reads: bool = True, writes: bool = False) -> Operand:
        return Operand(self.data.ptr, self.shape, self.strides, self.dtype, reads, writes)

    def _check_host_array(self, array: object) -> None:
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError(f"the host's array must be a numpy.ndarray of {self.dtype}")
        if array.shape != self.shape:
            raise ValueError(f"the host's array has the shape {array.shape}, not {self.shape}")


def _copy(target: int, source: int, size: int, direction: int, stream: Stream | None) -> None:
    call("cudaMemcpyAsync", target, source, size, direction, handle_of(stream))


def from_layout(layout: np.ndarray, data: MemoryPointer | None = None) -> ndarray:
    """With no `data`, it has new memory, so the layout must have no gaps."""
    array = ndarray.__new__(ndarray)
    array.layout, array.data, array.base = layout, data or memory.alloc(layout.nbytes), None
    return array


def from_host(array: np.ndarray, order: Any = "K") -> ndarray:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    is_fortran = order == "F" or (order != "C" and np.isfortran(array))
    result = ndarray(array.shape, array.dtype, order="F" if is_fortran else "C")
    result.set(array)
    return result


def viewed(name: str, function: Any, array: ndarray, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that gives views where it can, and copies otherwise."""
    layout, returned = array.layout, function(array.layout, *args, **kwargs)
    results = returned if isinstance(returned, list) else [returned]
    if any(each.size and not np.may_share_memory(each, layout) for each in results):
        order = "F" if kwargs.get("order") == "F" else "C"
        return Function(name, function, (array, *args), kwargs, order=order).run()

    def view(own: np.ndarray) -> ndarray:
        result = from_layout(own, array.data + (own.ctypes.data - layout.ctypes.data))
        result.base = array if array.base is None else array.base
        return result

    return replacing(returned, np.ndarray, view)


class Function(Operator):
    """One call of a NumPy function. It writes to `out`, if given, or else returns new arrays."""

    is_awaited = True

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        *,
        flow: Flow = Flow.ANY,
        out: ndarray | None = None,
        order: Any = "C",
    ) -> None:
        super().__init__(emulation().machine.memory, name, here(), [])
        self.flow, self._function, self._out, self._order = flow, function, out, order
        self._stream, self._kept = memory.current_stream(), list[ndarray]()
        self._is_sequence = False
        self._arguments = replacing((args, list((kwargs or {}).items())), ndarray, self._slot)

    def run(self) -> Any:
        """The host waits for the result's shape, but that orders nothing."""
        try:
            work = emulation().submit(self._stream, self)
            if work and not work.is_done:
                emulation().machine.run_until(work)
                emulation().raise_error()
            if self.error:
                raise self.error
            if self._out is not None:
                return self._out
            return tuple(self._kept) if self._is_sequence else self._kept[0]
        finally:  # the machine's history keeps the task, but is not to keep any memory alive
            self.operands, self._kept, self._arguments = [], [], ()
            self._out = self.error = None

    def compute(self, operands: Sequence[Operand]) -> list[Any]:
        args, kwargs = replacing(self._arguments, _Slot, lambda slot: operands[slot].array)
        with np.errstate(all="ignore"):
            returned = self._function(*args, **dict(kwargs))
        if self._out is not None:
            return []
        self._is_sequence = isinstance(returned, tuple | list)
        return list(returned) if self._is_sequence else [returned]

    def keep(self, results: list[Any]) -> list[Operand]:
        for result in results:
            own = np.require(result, requirements=["OWNDATA", "WRITEABLE", self._order])
            data = own.ravel("K").view(np.uint8)
            pointer = memory.allocate(own.nbytes, self._stream, self.where, data)
            self._kept.append(ndarray(own.shape, own.dtype, pointer, order=self._order))
        return [each.operand(False, True).locate(self.memory) for each in self._kept]

    def _slot(self, array: ndarray) -> "_Slot":
        """An array that is both `out` and an input has a slot for each."""
        is_target = array is self._out and not any(each.writes for each in self.operands)
        self.operands.append(array.operand(reads=not is_target, writes=is_target))
        return _Slot(len(self.operands) - 1)


class _Slot(int):
    """The place of an array among a function's operands."""


class _Indexing(Function):
    """With arrays among the indices. It uses only the elements that they choose."""

    def narrow(self) -> None:
        target = self.operands[0]
        (_, index, *_), _ = replacing(self._arguments, _Slot, lambda n: self.operands[n].array)
        with suppress(IndexError):  # which computing it will raise again
            places, index = np.indices(target.shape, sparse=True), _wrapped(index, target.shape)
            chosen = [np.broadcast_to(each, target.shape)[index] for each in places]
            target.select(dict(enumerate(chosen)))


def _convert(target: np.ndarray, value: Any) -> None:
    """A GPU converts a float to an integer of at least 32 bits, and stops at that type's limits."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and target.dtype.kind in "iu":
        wide = np.iinfo(f"{target.dtype.kind}{max(target.itemsize, 4)}")
        inside = np.where(np.isnan(value), 0, value.astype(np.float64).clip(wide.min, wide.max))
        value = np.where(inside >= wide.max, wide.dtype.type(wide.max), inside.astype(wide.dtype))
    target[...] = value


def _gather(array: np.ndarray, index: tuple[Any, ...]) -> np.ndarray:
    return array[_wrapped(index, array.shape)]


def _scatter(array: np.ndarray, index: tuple[Any, ...], value: Any) -> None:
    array[_wrapped(index, array.shape)] = value


def _wrapped(index: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """In CuPy, an array of indices wraps round at the end of its axis, where NumPy's fails."""
    entries = [np.asarray(each) if isinstance(each, list) and each else each for each in index]
    widths = list(map(_axes_taken, entries))
    widths[[each is ... for each in entries].index(True)] = len(shape) - sum(widths)
    for place, each in enumerate(entries):
        if isinstance(each, np.ndarray) and each.dtype.kind in "iu":
            entries[place] = each.astype(np.int64) % max(shape[sum(widths[:place])], 1)
    return tuple(entries)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return np.ndim(entry) if np.asarray(entry).dtype == bool else 1


def _with_ellipsis(index: Any) -> tuple[Any, ...]:
    """With one, NumPy gives a single element as an array too."""
    entries = index if isinstance(index, tuple) else (index,)
    return entries if any(each is ... for each in entries) else (*entries, ...)


def _is_basic(index: tuple[Any, ...]) -> bool:
    kinds = int, np.integer, slice, NoneType, EllipsisType
    return all(isinstance(each, kinds) and not isinstance(each, bool) for each in index)


def _wait_if_masked(index: tuple[Any, ...]) -> None:
    """CuPy has to count the elements that a mask chooses."""
    if any(isinstance(each, ndarray) and each.dtype == bool for each in index):
        get_current_stream().synchronize()
