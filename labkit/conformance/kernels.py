"""Runs the kernels of `kernels/conformance/`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.conformance import inputs
from labkit.conformance.outcome import Outcome, digest
from labkit.core.module import Module, compile
from labkit.support.paths import KERNELS

UNWRITTEN = 0xDEAD_DEAD_DEAD_DEAD


@functools.cache
def module(file: str, arch: str = "sm_90a") -> Module:
    return compile(KERNELS / "conformance" / f"{file}.cu", arch)


def cuda_kernel(
    file: str,
    name: str,
    grid: Any = 2,
    block: Any = 128,
    make_input: Callable[[str], np.ndarray] = inputs.random_words,
    arch: str = "sm_90a",
    **options: Any,
) -> Outcome:
    words = make_input(name)
    out = np.full((160, np.prod(grid) * np.prod(block)), UNWRITTEN, np.uint64)
    run = module(file, arch)[name](grid, block, (words, out), shared_mem=256, **options)
    results = {name: out[(out != UNWRITTEN).any(axis=1)]}
    if run.stdout:
        results["stdout"] = np.frombuffer(run.stdout.encode(), np.uint8)

    def place(result: str, index: tuple[int, ...]) -> str:
        if result == "stdout":
            return f"byte {index[0]}"
        number, thread = divmod(index[1], int(np.prod(block)))
        return f"block {number}, thread {thread}, register {index[0]} of those that {file}.cu saves"

    return Outcome(results, digest(words), run, place)
