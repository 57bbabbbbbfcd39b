"""Trying a grid of policies: each is compiled, checked against NumPy, and on a GPU timed."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from labkit import emulator
from labkit.core.launch import default_arch, gpu_for
from labkit.core.options import checked_backend, whole_number
from labkit.core.timing import Timing
from labkit.recordings.formats import Measurements
from labkit.results import Device
from labkit.support.words import counted, listed
from labkit.topics.muh import variants
from labkit.topics.muh.cub import cub_policies
from labkit.topics.muh.fitting import compile_together, fit_of
from labkit.topics.muh.launches import MAX_ELEMENTS
from labkit.topics.muh.names import Algorithm, Origin
from labkit.topics.muh.policy import Policy
from labkit.topics.muh.problems import inputs_for
from labkit.topics.muh.rules import select
from labkit.topics.muh.workloads import Workload, workload

THREADS = (64, 128, 256, 512, 1024)
ITEMS = {
    "reduce": (2, 4, 8, 16, 32),
    "scan": (7, 15, 31, 47),
    "topk": (1, 2, 4, 8, 16),
    "batch_memcpy": (1, 2, 4, 8),
    "transform": (1, 4, 8, 16, 32),
    "for_each": (1, 2, 4, 8, 16),
}
# Elements, or for batch_memcpy buffers. The GPU's are far larger than its L2, but for topk's.
GPU_SIZES = dict.fromkeys(Algorithm, 2**28) | {"topk": 2**24, "batch_memcpy": 2**16}
EMULATOR_SIZES = dict.fromkeys(Algorithm, 100_003) | {"batch_memcpy": 100}
MAX_VARIANTS = 1000
_BATCH = 16  # variants to a program
_SAMPLES = 5
_LISTED = 20  # variants of each outcome, when a sweep is printed

Counts = int | Iterable[int] | None


@dataclass(frozen=True)
class Trial:
    policy: Policy
    correct: bool = False
    timing: Timing | None = None  # only for a correct variant, on a GPU
    refusal: str = ""

    @property
    def label(self) -> str:
        """Which variant this is: its shape, and any other field that the sweep changed."""
        policy = self.policy
        changed = "".join(
            f", {name} = {value}"
            for name, value in policy.fields().items()
            if name not in policy.SHAPE and policy.why(name).origin == Origin.changed
        )
        return "{}x{}".format(*policy.shape) + changed

    @property
    def failure(self) -> str:
        """Which variant this is, and why it is not correct."""
        why = f"is refused: {self.refusal}" if self.refusal else "differs from NumPy's result"
        return f"{self.label} {why}"


@dataclass(frozen=True, repr=False)
class Sweep:
    description: str
    bytes_moved: int
    device: Device
    trials: tuple[Trial, ...]
    picks: dict[str, tuple[int, int]]  # muh's and CUB's threads and items

    @property
    def best(self) -> Trial:
        timed = {trial.timing.median: trial for trial in self.trials if trial.timing}
        if not timed:
            raise RuntimeError(f"no variant was timed, so there is no winner. {self}")
        return timed[min(timed)]

    def to_cpp(self, name: str = "Tuned") -> str:
        """The winner, as a policy for the kernels in `kernels/muh/`."""
        winner = self.best
        header = variants.typical(winner.policy).header
        return (
            f"// The fastest of {len(self.trials)} for {self.description}:\n// {winner.timing}\n"
            f'#include "muh/{header}"\n\n{winner.policy.to_cpp(name)}\n'
        )

    def measurements(self) -> Measurements:
        """As plain data, with each shape at its best. Wrong variants are left out."""
        times: dict[tuple[int, int], list[float]] = {}
        for trial in (each for each in self.trials if each.correct or each.refusal):
            found = times.setdefault(trial.policy.shape, [])
            found += [round(trial.timing.median * 1e6, 2)] if trial.timing else []
        return {
            "description": self.description,
            "bytes": self.bytes_moved,
            "picks": {name: list(shape) for name, shape in self.picks.items()},
            "best": self.best.policy.fields(),
            "cells": [[*shape, min(found, default=None)] for shape, found in times.items()],
        }

    def __repr__(self) -> str:
        correct = sum(trial.correct for trial in self.trials)
        refused = sum(bool(trial.refusal) for trial in self.trials)
        text = (
            f"{self.description} on {self.device}: {counted(correct, 'variant')} right, "
            f"{len(self.trials) - correct - refused} wrong, {refused} refused."
        )
        if any(trial.timing for trial in self.trials):
            text += " Best: {}x{}, {}".format(*self.best.policy.shape, self.best.timing)
        elif self.device.emulated:
            text += " The emulator does not model time."
        passes = [self._passed(trial) for trial in self.trials if trial.correct]
        failures = [trial.failure for trial in self.trials if not trial.correct]
        return "\n  ".join([text, *_first_few(passes), *_first_few(failures)])

    def _passed(self, trial: Trial) -> str:
        text = f"{trial.label} matches NumPy's result"
        if trial.timing:
            text += f", and takes {trial.timing.median * 1e6:.1f} µs"
        if pickers := [name for name, shape in self.picks.items() if shape == trial.policy.shape]:
            text += f" (the shape picked by {listed(pickers)})"
        return text


def _first_few(lines: list[str]) -> list[str]:
    if len(lines) <= _LISTED:
        return lines
    return [*lines[:_LISTED], f"and {len(lines) - _LISTED} more, in `trials`"]


def sweep(
    policy: Any,
    threads: Counts = None,
    items: Counts = None,
    *,
    vary: Mapping[str, Any] | None = None,
    dtype: Any = None,
    size: int | None = None,
    backend: str | None = None,
    progress: bool = True,
) -> Sweep:
    """Try a policy, or muh's for an algorithm's name, with other threads and items.

    muh's and CUB's shapes are always among them. `vary` gives values for any other fields.
    """
    if not isinstance(policy, Policy):
        name = Algorithm.checked("the algorithm", policy)
        policy = select(name, **inputs_for(name, "float32" if dtype is None else dtype))
    dtype = variants.number_type(variants.input_type(policy) if dtype is None else dtype)
    work = problem_for(policy, dtype, size, backend)
    return sweep_over(work, policy, threads, items, vary or {}, progress)


def problem_for(policy: Policy, dtype: Any, size: int | None, backend: str | None) -> Workload:
    on_gpu = gpu_for(default_arch(), checked_backend(backend))
    size = (GPU_SIZES if on_gpu else EMULATOR_SIZES)[policy.NAME] if size is None else size
    size = whole_number("size", size, 1, 2**20 if policy.NAME == "batch_memcpy" else MAX_ELEMENTS)
    if not on_gpu:
        return workload(policy, dtype, size, np, "emulator")
    import cupy

    return workload(policy, dtype, size, cupy, "gpu")


def _picks(policy: Policy) -> dict[str, tuple[int, int]]:
    """CUB's is for this machine. Where it would use lookahead, it is its look-back policy."""
    inputs = {name: each for name, each in policy.inputs.items() if name != "contiguous_input"}
    asked = [inputs] + [inputs | {"contiguous_input": False}] * (policy.NAME == "scan")
    answers = cub_policies((policy.NAME, default_arch(), each) for each in asked)
    cub = next(each for each in answers if each.fields()[each.SHAPE[0]])
    return {"muh": select(policy.NAME, **inputs).shape, "CUB": cub.shape}


def as_list(values: Any) -> list[Any]:
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def _counts(name: str, values: Any) -> list[int]:
    try:
        return [whole_number(name, value, least=1) for value in as_list(values)]
    except TypeError:
        raise TypeError(f"{name} must be an integer or a list of them, not {values!r}") from None


def _grid(
    policy: Policy,
    picks: Callable[[], dict[str, tuple[int, int]]],
    threads: Counts,
    items: Counts,
    vary: Mapping[str, Any],
) -> list[Policy]:
    """CUB's pick takes seconds to compile, so it is not asked for until it is needed."""

    def with_picks(usual: Iterable[int], axis: int) -> list[int]:
        return sorted({*usual, *(shape[axis] for shape in picks().values())})

    threads = _counts("threads", with_picks(THREADS, 0) if threads is None else threads)
    items = _counts("items", with_picks(ITEMS[policy.NAME], 1) if items is None else items)
    others = {name: as_list(values) for name, values in vary.items()}
    if set(others) & set(policy.SHAPE) or not all(others.values()):
        raise ValueError("vary needs values for each of its fields, and not threads or items")
    count = len(threads) * len(items) * math.prod(map(len, others.values()))
    if count > MAX_VARIANTS:
        raise ValueError(f"that is {count:,} variants, past the limit of {MAX_VARIANTS:,}")
    shapes = dict.fromkeys([*itertools.product(threads, items), *picks().values()])
    return [
        policy.with_shape(*shape).changed(dict(zip(others, values, strict=True)))
        for shape in shapes
        for values in itertools.product(*others.values())
    ]


def sweep_over(
    work: Workload,
    base: Policy,
    threads: Counts,
    items: Counts,
    vary: Mapping[str, Any],
    progress: bool,
) -> Sweep:
    picks, trials = cache(partial(_picks, base)), []
    policies = _grid(base, picks, threads, items, vary)
    with tqdm(total=len(policies), desc=base.NAME, disable=not progress) as bar:
        for first in range(0, len(policies), _BATCH):
            batch, wanted = policies[first : first + _BATCH], []
            for policy in batch:
                with suppress(ValueError):  # its trial gives the reason
                    wanted.append(work.variant(policy))
            compile_together(wanted, default_arch())
            for policy in batch:
                trials.append(_try(policy, work))
                bar.update()
    device = gpu_for(default_arch(), work.backend) or emulator.device(default_arch())
    return Sweep(work.description, work.bytes_moved, device, tuple(trials), picks())


def _try(policy: Policy, work: Workload) -> Trial:
    try:
        verdict = fit_of(work.variant(policy), policy.hardware, default_arch())
    except ValueError as refusal:
        return Trial(policy, refusal=str(refusal))
    if not verdict.fits:
        return Trial(policy, refusal=f"{'; '.join(verdict.objections)} on {policy.hardware.name}")
    compute = partial(work.compute, policy)
    if not work.check(compute):
        return Trial(policy)
    return Trial(policy, True, work.time(compute, _SAMPLES) if work.backend == "gpu" else None)
