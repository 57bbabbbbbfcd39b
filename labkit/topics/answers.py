"""For the checks of exercises whose answer is a function, a kernel or an edit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from labkit.results import CompileError, KernelError, Run
from labkit.topics.edits import BadEdit
from labkit.views.exercises import WrongAnswer, expect


def once_written(function: Any) -> Any:
    """The function, or `...` while it still has a `...` in it. Nothing is run."""
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    return ... if code and ... in code.co_consts else function


def expect_no_findings(run: Run) -> bool:
    """True, or else it tells the reader the first finding, which may be only a warning."""
    return expect(not run.findings, "".join(map(str, run.findings[:1])))


@contextmanager
def trying_edits() -> Iterator[None]:
    """An edit that cannot be made is a wrong answer."""
    try:
        yield
    except BadEdit as refusal:
        raise WrongAnswer(f"{refusal}.") from None


def call_answer(call: str, function: Any, *args: Any) -> Any:
    """`function(*args)`. A failure is a wrong answer, which names `call`."""
    expect(callable(function), f"{call} must be a function, and not {function!r}.")
    try:
        return function(*args)
    except (KernelError, CompileError):
        raise  # `check_answer` gives their own findings
    except Exception as error:
        raise WrongAnswer(f"{call} stopped with {type(error).__name__}: {error}") from None
