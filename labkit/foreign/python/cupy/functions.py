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
_COMPUTED = """all amax amin angle any append argmax argmin argpartition around array_equal average
    clip column_stack concatenate convolve corrcoef correlate count_nonzero cov cross cumprod diag
    diff digitize dot dstack einsum gradient hstack inner interp isin kron max median meshgrid min
    nan_to_num nanargmax nanargmin nanmax nanmin outer pad partition percentile prod ptp quantile
    repeat roll round searchsorted sinc sort stack take_along_axis tensordot tile trace tril triu
    unravel_index vdot vstack where linalg.cholesky linalg.det linalg.eigvalsh linalg.inv
    linalg.matrix_power linalg.norm linalg.solve fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2
    fft.ifftn fft.rfft fft.rfft2 fft.irfft fft.irfft2 fft.fftfreq fft.fftshift
    fft.ifftshift""".split()
_SUMMING = "cumsum mean nanmean nanstd nansum nanvar std sum var".split()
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
    if isinstance(obj, list | tuple) and _has_only_arrays(obj):
        result = FUNCTIONS["stack"]([asarray(each) for each in obj])
        result = result.astype(dtype or result.dtype, order or "K", copy=False)
    elif isinstance(obj, ndarray):
        needs_copy = bool(copy) or obj.data.device_id != get_device_id()
        result = obj.astype(obj.dtype if dtype is None else dtype, order or "K", needs_copy)
        if copy is False and result is not obj:
            raise ValueError("Unable to avoid copy while creating an array as requested")
    else:
        result = from_host(np.asarray(obj, dtype), order)
    if blocking:
        get_current_stream().synchronize()
    missing = ndmin - result.ndim
    return result.reshape((1,) * missing + result.shape) if missing > 0 else result


def _has_only_arrays(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_has_only_arrays, value))
    return isinstance(value, ndarray)


def _adopted(value: Any) -> Any:
    """Another library's array becomes one of CuPy's, with the same memory."""
    if not isinstance(value, ndarray) and hasattr(value, "__cuda_array_interface__"):
        return from_layout(*sharing.from_array_interface(value))
    return value


def asarray(a: Any, dtype: Any = None, order: Any = None, blocking: bool = False) -> ndarray:
    return array(a, dtype, None, order, blocking=blocking)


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


def empty_like(prototype: Any, *args: Any, **kwargs: Any) -> ndarray:
    return from_layout(_of_layouts(np.empty_like, prototype, *args, **kwargs))


def copyto(dst: ndarray, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    src = _adopted(src)
    if isinstance(src, ndarray) and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast {src.dtype} to {dst.dtype} in {casting} casting mode")
    dst[...] = src if where is None else FUNCTIONS["where"](where, asarray(src, dst.dtype), dst)


def _computed(name: str, function: Any, flow: Flow, /, *args: Any, **kwargs: Any) -> Any:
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
        args = tuple(map(_adopted, args))
        if lists := [each for each in args if isinstance(each, list | tuple)]:
            raise TypeError(f"Unsupported type {type(lists[0])}")
        if "where" in kwargs:
            raise TypeError(f"CuPy's {self.__name__} takes no `where`")
        if len(args) == self.nin + 1:
            args, kwargs["out"] = args[:-1], args[-1]
        flow = Flow.ANY if self._function.signature else Flow.ELEMENTWISE
        return _computed(self.__name__, self._function, flow, *args, **kwargs)


def _in_doubles(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A GPU adds in a tree. NumPy may add one by one, which in the same type is far less exact."""
    dtype = np.dtype(kwargs.get("dtype") or np.asarray(a).dtype)
    if dtype.kind != "f" or len(args) > 1:  # then `dtype` is among the arguments
        return function(a, *args, **kwargs)
    return function(a, *args, **kwargs | {"dtype": np.float64}).astype(dtype)


def _compared(function: Any, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """Unlike the other functions, these take the host's arrays too."""
    a, b = replacing((a, b), np.ndarray, asarray)
    return _computed(function.__name__, function, Flow.ANY, a, b, *args, **kwargs)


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
        if args and isinstance(args[-1], type | np.dtype):
            args, dtype = args[:-1], args[-1]

        def draw(*args: Any, **kwargs: Any) -> np.ndarray:
            return np.asarray(getattr(self._source, name)(*args, **kwargs), dtype)

        return Function(name, draw, args, kwargs).run()


def _fill_table() -> None:
    for name, function in vars(np).items():
        if isinstance(function, np.ufunc):
            FUNCTIONS[name] = ufunc(name, function)
    for name in _COMPUTED:
        FUNCTIONS[name] = partial(_computed, name, operator.attrgetter(name)(np), Flow.ANY)
    for name in _SUMMING:
        FUNCTIONS[name] = partial(
            _computed, name, partial(_in_doubles, getattr(np, name)), Flow.ANY
        )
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
        ascontiguousarray=partial(array, copy=None, order="C", ndmin=1),
        asfortranarray=partial(array, copy=None, order="F", ndmin=1),
        copy=lambda a, order="K": a.copy(order),
        copyto=copyto,
        allclose=partial(_compared, np.allclose),
        isclose=partial(_compared, np.isclose),
        argsort=partial(_computed, "argsort", partial(np.argsort, kind="stable"), Flow.ANY),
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
    for conversion in bool, int, float, complex, repr, str, format:
        setattr(ndarray, f"__{conversion.__name__}__", on_host(conversion))


_fill_table()
_add_methods()
