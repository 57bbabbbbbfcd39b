"""Asking the compiler for the values of C++ constant expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit.core.module import Module, compile
from labkit.ptx.parser import parse

_TABLE = "labkit_constants"


def compile_with_constants(
    source: str, expressions: Sequence[str], arch: str, **options: Any
) -> tuple[Module, list[int]]:
    """The options are those of `compile`."""
    values = ",\n".join(f"int({each})" for each in expressions)
    module = compile(f"{source}\n__device__ int {_TABLE}[] = {{{values}}};\n", arch, **options)
    (table,) = (each for each in parse(module.ptx).variables if each.name == _TABLE)
    # PTX gives the table's bytes, and leaves out the zeros at its end.
    data = bytes(map(int, table.initial)).ljust(table.size, b"\0")
    return module, np.frombuffer(data, np.int32).tolist()
