"""The ordinary functions and operators that the emulated CuPy has. NumPy computes them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from labkit.device.operators import Flow
from labkit.foreign.python.cupy import sharing
from labkit.foreign.python.cupy.arrays import (
    FUNCTIONS,
    Function,
    from_host,
    from_layout,
    ndarray,
    viewed,
)
from labkit.foreign.python.cupy.streams import Device, Partial, get_current_stream, get_device_id
from labkit.support.nested import replacing

__tracebackhide__ = True
_COMPUTED = """all allclose amax amin angle any append argmax argmin argpartition argsort around
    array_equal average clip column_stack concatenate convolve corrcoef correlate count_nonzero cov
    cross cumprod cumsum diag diff digitize dot dstack einsum gradient hstack inner interp isclose
    isin kron max mean median meshgrid min nan_to_num nanargmax nanargmin nanmax nanmean nanmin
    nanstd nansum nanvar outer pad partition percentile prod ptp quantile repeat roll round
    searchsorted sinc sort stack std sum take_along_axis tensordot tile trace tril triu
    unravel_index var vdot vstack where linalg.cholesky linalg.det linalg.eigvalsh linalg.inv
    linalg.matrix_power linalg.norm linalg.solve fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2
    fft.ifftn fft.rfft fft.rfft2 fft.irfft fft.irfft2 fft.fftfreq fft.fftshift
    fft.ifftshift""".split()
# The shape of the result depends on the values, so CuPy waits for the stream.
_WAITING = "argwhere bincount flatnonzero histogram nonzero unique".split()
_VIEWS = """array_split atleast_1d atleast_2d atleast_3d broadcast_to diagonal expand_dims flip
    fliplr flipud hsplit imag moveaxis ravel real reshape rot90 split squeeze swapaxes transpose
    vsplit""".split()
_CREATING = "arange eye full identity indices linspace logspace ones tri zeros".split()
_NEEDING_NO_VALUES = "can_cast iscomplexobj isrealobj isscalar ndim result_type shape size".split()
DISTRIBUTIONS = """binomial choice exponential integers lognormal normal permutation poisson rand
    randint randn random random_sample standard_normal uniform""".split()
_METHODS = """all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean
    min nonzero prod ptp ravel repeat round squeeze std sum swapaxes take trace var""".split()
_BINARY_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"floordiv": "floor_divide", "mod": "remainder", "divmod": "divmod", "matmul": "matmul"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}
_OTHER_OPERATORS = {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
}


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: Any = "K",
    *,
    ndmin: int = 0,
    blocking: bool = False,
) -> ndarray:
    obj = _adopted(obj)
    if isinstance(obj, list | tuple) and obj and all(isinstance(each, ndarray) for each in obj):
        obj = FUNCTIONS["stack"](obj)
    if isinstance(obj, ndarray):
        needs_copy = bool(copy) or obj.data.device_id != get_device_id()
        result = obj.astype(obj.dtype if dtype is None else dtype, order or "K", needs_copy)
    else:
        result = from_host(np.asarray(obj, dtype), order)
    if blocking:
        get_current_stream().synchronize()
    return result[(None,) * (ndmin - result.ndim)] if result.ndim < ndmin else result


def _adopted(value: Any) -> Any:
    """Another library's array becomes one of CuPy's, with the same memory."""
    if not isinstance(value, ndarray) and hasattr(value, "__cuda_array_interface__"):
        return from_layout(*sharing.from_array_interface(value))
    return value


def asarray(a: Any, dtype: Any = None, order: Any = None, blocking: bool = False) -> ndarray:
    return array(a, dtype, False, order, blocking=blocking)


def from_dlpack(x: Any, /, *, copy: bool | None = None) -> ndarray:
    """It takes an array, or a capsule that one has made."""
    kind, device = x.__dlpack_device__() if hasattr(x, "__dlpack__") else (None, None)
    if kind == sharing.DLPACK_CPU:
        raise TypeError("the array is in the host's memory, so copy it with cupy.asarray")
    with Device(device):
        result = from_layout(*sharing.from_dlpack(x))
        return result.copy("K") if copy else result


def asnumpy(a: Any, stream: Any = None, order: Any = "C", **options: Any) -> np.ndarray:
    if hasattr(a, "__cuda_array_interface__"):
        return _adopted(a).get(stream, order, **options)
    return np.asarray(a, order=order)


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def empty_like(prototype: ndarray, *args: Any, **kwargs: Any) -> ndarray:
    return from_layout(np.empty_like(prototype.layout, *args, **kwargs))


def _computed(name: str, function: Any, flow: Flow, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, np.ufunc):
        args = tuple(map(_adopted, args))
        if len(args) == function.nin + 1:
            args, kwargs["out"] = args[:-1], args[-1]
    replacing(args, np.ndarray, _refuse_host_array)
    out = kwargs.pop("out", None)
    if out is None:
        return Function(name, function, args, kwargs, flow=flow).run()
    (out,) = out if isinstance(out, tuple) else (out,)

    def into(target: np.ndarray, *others: Any, **options: Any) -> None:
        function(*others, out=target, **options)

    return Function(name, into, (out, *args), kwargs, flow=flow, out=out).run()


class ufunc(Partial):
    def __init__(self, name: str, function: np.ufunc) -> None:
        self.__name__, self.nin, self.nout, self._function = (
            name,
            function.nin,
            function.nout,
            function,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        flow = Flow.ANY if self._function.signature else Flow.ELEMENTWISE
        return _computed(self.__name__, self._function, flow, *args, **kwargs)


def _take(a: ndarray, indices: Any, axis: int | None = None) -> ndarray:
    if axis is None:
        a, axis = a.ravel(), 0
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (asarray(indices),)]


def _of_layouts(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*replacing(args, ndarray, lambda each: each.layout), **kwargs)


def _refuse_host_array(value: np.ndarray) -> None:
    if value.ndim:
        raise TypeError(f"Unsupported type {type(value)}")


def _waiting(name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = _computed(name, function, Flow.ANY, *args, **kwargs)
    get_current_stream().synchronize()
    return result


def _creating(name: str, /, *args: Any, order: Any = "C", **kwargs: Any) -> Any:
    return Function(name, getattr(np, name), args, kwargs, order=order).run()


def _full_like(a: ndarray, fill_value: Any, *args: Any, **kwargs: Any) -> ndarray:
    result = empty_like(a, *args, **kwargs)
    result.fill(fill_value)
    return result


class Random(Partial):
    """A RandomState or a Generator. Its numbers are NumPy's, and not those of a GPU."""

    def __init__(
        self, seed: Any = None, make: Callable[[Any], Any] = np.random.RandomState
    ) -> None:
        self._make, self._source = make, make(seed)

    def seed(self, seed: Any = None) -> None:
        self._source = self._make(seed)

    def shuffle(self, a: ndarray) -> None:
        a[...] = self._draw("permutation", a)

    def __getattr__(self, name: str) -> Any:
        if name in DISTRIBUTIONS and hasattr(self._source, name):
            return partial(self._draw, name)
        return super().__getattr__(name)

    def _draw(self, name: str, /, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        def draw(*args: Any, **kwargs: Any) -> np.ndarray:
            return np.asarray(getattr(self._source, name)(*args, **kwargs), dtype)

        return Function(name, draw, args, kwargs).run()


def _fill_table() -> None:
    for name, function in vars(np).items():
        if isinstance(function, np.ufunc):
            FUNCTIONS[name] = ufunc(name, function)
    for name in _COMPUTED:
        FUNCTIONS[name] = partial(_computed, name, operator.attrgetter(name)(np), Flow.ANY)
    FUNCTIONS.update({name: partial(_waiting, name, getattr(np, name)) for name in _WAITING})
    FUNCTIONS.update({name: partial(viewed, name, getattr(np, name)) for name in _VIEWS})
    FUNCTIONS.update({name: partial(_creating, name) for name in _CREATING})
    FUNCTIONS.update({name: partial(_of_layouts, getattr(np, name)) for name in _NEEDING_NO_VALUES})
    FUNCTIONS.update(
        take=_take,
        asanyarray=asarray,
        array=array,
        asarray=asarray,
        asnumpy=asnumpy,
        ascontiguousarray=partial(asarray, order="C"),
        asfortranarray=partial(asarray, order="F"),
        copy=lambda a, order="K": a.copy(order),
        copyto=lambda dst, src: dst.fill(src),
        from_dlpack=from_dlpack,
        empty=empty,
        empty_like=empty_like,
        full_like=_full_like,
        ones_like=lambda a, *args, **kwargs: _full_like(a, 1, *args, **kwargs),
        zeros_like=lambda a, *args, **kwargs: _full_like(a, 0, *args, **kwargs),
    )


def _add_methods() -> None:
    def method(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: function(*args, **kwargs)

    def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, *args: function(self.get(), *args)

    def add_binary(name: str, function: Callable[..., Any]) -> None:
        setattr(ndarray, f"__{name}__", method(function))
        setattr(ndarray, f"__r{name}__", lambda self, other: function(other, self))
        setattr(ndarray, f"__i{name}__", lambda self, other: function(self, other, out=self))

    for name in _METHODS:
        setattr(ndarray, name, method(FUNCTIONS[name]))
    for name, function_name in _BINARY_OPERATORS.items():
        add_binary(name, FUNCTIONS[function_name])
    for name, function_name in _OTHER_OPERATORS.items():
        setattr(ndarray, f"__{name}__", method(FUNCTIONS[function_name]))
    for conversion in bool, int, float, complex, operator.index, repr, str, format:
        setattr(ndarray, f"__{conversion.__name__}__", on_host(conversion))


_fill_table()
_add_methods()
