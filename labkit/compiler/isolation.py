"""NVIDIA's compiler runs in a child process: some code crashes it, and it ignores interrupts."""

from collections.abc import Callable
from typing import Any

from labkit.child import Child, ChildDied, Result
from labkit.results import CompileError

child = Child()


def isolated(function: Callable[..., Result], *args: Any) -> Result:
    try:
        return child.call(function, *args)
    except ChildDied as death:
        raise CompileError(f"NVIDIA's compiler crashed on this code ({death})") from None
