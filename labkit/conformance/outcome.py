"""A case, and what one run of it gave."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.hardware.targets import Target
from labkit.results import Run


@dataclass
class Outcome:
    results: dict[str, np.ndarray]  # bits
    input_digest: str
    run: Run
    place: Callable[[str, tuple[int, ...]], str]  # in words, from a result's name and an index


@dataclass(frozen=True)
class Case:
    run: Callable[..., Outcome]  # it takes `arch`, and the options of a launch
    targets: tuple[str, ...]  # sm_90a is that chip, sm_100f its family, and sm_90 all later ones

    def __call__(self, **options: Any) -> Outcome:
        return self.run(**options)

    def runs_on(self, arch: str) -> bool:
        return any(Target.parse(each).runs_on(Target.parse(arch)) for each in self.targets)


def digest(array: Any) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def axes(*names: str) -> Callable[[str, tuple[int, ...]], str]:
    """Names the dimensions of a result, from the last back."""
    return lambda _, index: ", ".join(
        f"{name} {n}" for name, n in zip(names[-len(index) :], index, strict=True)
    )
