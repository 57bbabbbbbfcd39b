"""The few inner loops that NumPy has no fast way to write. numba compiles them, once it pays.

To start numba takes half a second, which is longer than a small launch does. So the loops run as
the plain Python that they are until they have had some real work to do.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from labkit.support.imports import without_collecting

Function = TypeVar("Function", bound=Callable[..., Any])

SPREADER = 0x2545F4914F6CDD1D  # for hashes: to multiply by it spreads a number's bits

_work_before_compiling = 4000  # elements of the loops' first arguments
_WORK_OF_A_CALL = 16
_WORK_OF_A_START = 50_000  # which takes plain Python about half as long as numba takes to start
_SIGN_OF_A_LARGE_LAUNCH = 8000
_helpers: list[Callable[..., Any]] = []


def put_off_compiling() -> None:
    """For a process that runs one program and ends, and so may never gain from numba."""
    global _work_before_compiling
    _work_before_compiling = _WORK_OF_A_START


def loop_helper(function: Function) -> Function:
    """For a function that a loop calls. Keep both in one file: the cache watches no other."""
    _helpers.append(function)
    return function


def inner_loop(loop: Function) -> Function:
    """Its first argument must be the array that it runs over."""
    compiled = None

    @wraps(loop)
    def call(*args: Any) -> Any:
        global _work_before_compiling
        nonlocal compiled
        if compiled is None:
            _work_before_compiling -= args[0].size + _WORK_OF_A_CALL
            if _work_before_compiling > 0 and args[0].size < _SIGN_OF_A_LARGE_LAUNCH:
                return loop(*args)
            with without_collecting():
                compiled = _compile(loop)
                return compiled(*args)
        return compiled(*args)

    return cast(Function, call)


def _compile(loop: Callable[..., Any]) -> Callable[..., Any]:
    for helper in _helpers:
        _register(helper)
    return cached_njit(loop, error_model="numpy")


def cached_njit(function: Function, **options: Any) -> Function:
    """numba's `njit`, with the machine code kept on disk if it can be."""
    from numba import njit

    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache can be written
        return njit(**options)(function)


@cache
def _register(helper: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    register_jitable(helper)
