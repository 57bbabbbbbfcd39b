"""Calling a function that a reader wrote, inside an exercise's check."""

from typing import Any

from labkit.results import CompileError, KernelError
from labkit.views.exercises import WrongAnswer, expect


def call_answer(call: str, function: Any, *args: Any) -> Any:
    """`function(*args)`. A failure is a wrong answer, which names `call`."""
    expect(callable(function), f"{call} must be a function, and not {function!r}.")
    try:
        return function(*args)
    except (KernelError, CompileError):
        raise  # `check_answer` gives their own findings
    except Exception as error:
        raise WrongAnswer(f"{call} stopped with {type(error).__name__}: {error}") from None
