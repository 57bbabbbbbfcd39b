"""Asking the compiler for the values of C++ constant expressions."""

from collections.abc import Iterable, Sequence

import numpy as np

from labkit.module import Module, compile
from labkit.paths import KERNELS

SOURCES = KERNELS / "muh"

# The values are known at compile time. A small kernel hands them over, on any machine.
_TABLE = """
__device__ const int table[] = {{{values}}};
__global__ void read_table(int* out) {{ out[blockIdx.x] = table[blockIdx.x]; }}
"""


def compile_with_constants(
    source: str, expressions: Sequence[str], arch: str, instantiate: Iterable[str] = ()
) -> tuple[Module, list[int]]:
    table = _TABLE.format(values=",\n".join(f"int({each})" for each in expressions))
    module = compile(source + table, arch, instantiate=instantiate, name="muh.cu")
    values = np.empty(len(expressions), np.int32)
    module["read_table"](len(values), 1, (values,), backend="emulator")
    return module, values.tolist()


def cub_version(number: int) -> str:
    """CUB_VERSION as text."""
    return f"{number // 100000}.{number // 100 % 1000}.{number % 100}"
