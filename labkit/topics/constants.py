"""Asking the compiler for the values of C++ constant expressions."""

from collections.abc import Sequence
from contextvars import Context
from typing import Any

import numpy as np

from labkit.core.module import Module, compile

# The values are known at compile time. A small kernel hands them over, on any machine.
_TABLE = """
__device__ const int table[] = {{{values}}};
__global__ void read_table(int* out) {{ out[blockIdx.x] = table[blockIdx.x]; }}
"""


def compile_with_constants(
    source: str, expressions: Sequence[str], arch: str, **options: Any
) -> tuple[Module, list[int]]:
    """The options are those of `compile`."""
    table = _TABLE.format(values=",\n".join(f"int({each})" for each in expressions))
    module = compile(source + table, arch, **options)
    values = np.empty(len(expressions), np.int32)
    # In a context of its own, since a benchmark sends every launch to the GPU.
    Context().run(module["read_table"], len(values), 1, (values,), backend="emulator")
    return module, values.tolist()
