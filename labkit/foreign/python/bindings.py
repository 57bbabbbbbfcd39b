"""`cuda.bindings.driver`. Its own code runs, and calls the stand-in as it would the driver."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any

from cuda.bindings import driver

from labkit.foreign.python import driver as stand_in
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.runtime.in_process import RELEASES

__tracebackhide__ = True
_load_stand_in = cache(stand_in.install)  # only for a program that makes a call


def install(emulation: Emulation) -> None:
    for name in filter(re.compile("cu[A-Z]").match, dir(driver)):
        setattr(driver, name, served(emulation, getattr(driver, name)))


def served(emulation: Emulation, function: Callable[..., Any]) -> Callable[..., Any]:
    """It raises what its call finds, unless a finalizer may be the caller and would drop that."""
    raising = nullcontext if RELEASES.search(function.__name__) else emulation.native_call

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        _load_stand_in(emulation)
        with raising():
            return function(*args, **kwargs)

    return call
