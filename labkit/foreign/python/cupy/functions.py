"""The ordinary functions and operators that the emulated CuPy has. NumPy computes them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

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
from labkit.foreign.python.cupy.streams import Partial, get_current_stream
from labkit.support.nested import replacing

__tracebackhide__ = True
_COMPUTED = """all allclose amax amin any argmax argmin argsort around array_equal average clip
    concatenate convolve count_nonzero cross cumprod cumsum diag diff dot einsum hstack inner
    isclose kron max mean median meshgrid min nan_to_num nanmax nanmean nanmin nansum outer pad
    prod repeat roll round searchsorted sort stack std sum take take_along_axis tensordot tile
    trace tril triu var vdot vstack where linalg.det linalg.inv linalg.norm linalg.solve""".split()
# The shape of the result depends on the values, so CuPy waits for the stream.
_WAITING = "argwhere bincount flatnonzero histogram nonzero unique".split()
_VIEWS = """array_split atleast_1d atleast_2d broadcast_to diagonal expand_dims flip imag moveaxis
    ravel real reshape split squeeze swapaxes transpose""".split()
_CREATING = "arange eye full identity linspace logspace ones tri zeros".split()
DISTRIBUTIONS = """binomial choice exponential integers lognormal normal permutation poisson rand
    randint randn random random_sample standard_normal uniform""".split()
_METHODS = """all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean
    min nonzero prod ravel repeat round squeeze std sum swapaxes take trace var""".split()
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
    obj: Any, dtype: Any = None, copy: bool | None = True, order: Any = "K", blocking: bool = False
) -> ndarray:
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = from_layout(*sharing.from_array_interface(obj))
    if isinstance(obj, list | tuple) and obj and all(isinstance(each, ndarray) for each in obj):
        obj = FUNCTIONS["stack"](obj)
    if isinstance(obj, ndarray):
        return obj.astype(obj.dtype if dtype is None else dtype, order or "K", bool(copy))
    result = from_host(np.asarray(obj, dtype), order)
    if blocking:
        get_current_stream().synchronize()
    return result


def asarray(a: Any, dtype: Any = None, order: Any = None, blocking: bool = False) -> ndarray:
    return array(a, dtype, False, order, blocking)


def asnumpy(a: Any, stream: Any = None, order: Any = "C", **options: Any) -> np.ndarray:
    if hasattr(a, "__cuda_array_interface__"):
        return asarray(a).get(stream, order, **options)
    return np.asarray(a, order=order)


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def empty_like(prototype: ndarray, *args: Any, **kwargs: Any) -> ndarray:
    return from_layout(np.empty_like(prototype.layout, *args, **kwargs))


def _computed(name: str, function: Any, flow: Flow, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1:
        args, kwargs["out"] = args[:-1], args[-1]
    replacing(args, np.ndarray, _refuse_host_array)
    out = kwargs.pop("out", None)
    if out is None:
        return Function(name, function, args, kwargs, flow=flow).run()
    (out,) = out if isinstance(out, tuple) else (out,)

    def into(target: np.ndarray, *others: Any, **options: Any) -> None:
        function(*others, out=target, **options)

    return Function(name, into, (out, *args), kwargs, flow=flow, out=out).run()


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
            flow = Flow.ANY if function.signature else Flow.ELEMENTWISE
            FUNCTIONS[name] = partial(_computed, name, function, flow)
    for name in _COMPUTED:
        FUNCTIONS[name] = partial(_computed, name, operator.attrgetter(name)(np), Flow.ANY)
    FUNCTIONS.update({name: partial(_waiting, name, getattr(np, name)) for name in _WAITING})
    FUNCTIONS.update({name: partial(viewed, name, getattr(np, name)) for name in _VIEWS})
    FUNCTIONS.update({name: partial(_creating, name) for name in _CREATING})
    FUNCTIONS.update(
        array=array,
        asarray=asarray,
        asnumpy=asnumpy,
        ascontiguousarray=partial(asarray, order="C"),
        asfortranarray=partial(asarray, order="F"),
        copy=lambda a, order="K": a.copy(order),
        copyto=lambda dst, src: dst.fill(src),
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
