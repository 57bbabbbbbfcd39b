"""What one run of a case gave."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.results import Run


@dataclass
class Outcome:
    results: dict[str, np.ndarray]  # bits
    input_digest: str
    run: Run
    place: Callable[[str, tuple[int, ...]], str]  # in words, from a result's name and an index


Case = Callable[..., Outcome]  # it takes `arch`, and the options of a launch


def digest(array: Any) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def axes(*names: str) -> Callable[[str, tuple[int, ...]], str]:
    """Names the dimensions of a result, from the last back."""
    return lambda _, index: ", ".join(
        f"{name} {n}" for name, n in zip(names[-len(index) :], index, strict=True)
    )
