"""Exercises that check themselves."""

from collections.abc import Callable
from typing import Any


def check_answer(answer: Any, is_right: Callable[[Any], object], hint: str) -> None:
    """Say how `answer` fares. `...` stands for no answer yet, and never stops the notebook."""
    if answer is ...:
        print(f"Not solved yet. Hint: {hint}")
    elif is_right(answer):
        print("Correct.")
    else:
        print(f"Not quite. Hint: {hint}")
