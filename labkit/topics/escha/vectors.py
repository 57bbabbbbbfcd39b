"""`gemm_vectors.bin`, the test cases of the upstream HIP kernel, and the gate that they feed.

Little-endian, with no padding: u32 magic, u32 count, and for each case i32 bits, M, OC and IC,
then the code, fp16 A [M, IC] and fp32 C [M, OC].
"""

import itertools
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from labkit.support.words import counted
from labkit.topics.escha.codec import TILE, bits_per_weight, matrix_shape
from labkit.topics.escha.kernels import run_gemm

MAGIC = 0xE5C7A001
SHIPPED = Path(__file__).with_name("data") / "gemm_vectors.bin"
GATE_TOLERANCE = 5e-3


@dataclass(frozen=True, eq=False)
class Case:
    code: np.ndarray
    a: np.ndarray
    c: np.ndarray  # a @ decode(code), summed in float64

    def __post_init__(self) -> None:
        inputs, outputs = matrix_shape(self.code)
        rows = len(self.a) if np.ndim(self.a) == 2 else 0
        if not rows or np.shape(self.a) != (rows, inputs) or np.shape(self.c) != (rows, outputs):
            raise ValueError(
                f"a code of {inputs} x {outputs} needs a [M, {inputs}] and c [M, {outputs}], "
                f"not {np.shape(self.a)} and {np.shape(self.c)}"
            )


def read_vectors(path: str | Path = SHIPPED) -> list[Case]:
    size = Path(path).stat().st_size
    with open(path, "rb") as file:

        def take(dtype: str, shape: tuple[int, ...], what: str) -> np.ndarray:
            wanted, left = np.dtype(dtype).itemsize * math.prod(shape), size - file.tell()
            if wanted > left:
                raise ValueError(
                    f"{path} is truncated: {what} needs {wanted} bytes, but has only {left}"
                )
            return np.frombuffer(file.read(wanted), dtype).reshape(shape).copy()

        magic, count = take("<u4", (2,), "the header").tolist()
        if magic != MAGIC:
            raise ValueError(
                f"{path} begins with {magic:#010x}, not the magic number {MAGIC:#010x}"
            )
        if not count:
            raise ValueError(f"{path} has no cases")
        cases = []
        for number in range(1, count + 1):
            name = f"case {number} of {count}"
            bits, rows, outputs, inputs = take("<i4", (4,), f"the header of {name}").tolist()
            if (
                not 1 <= bits <= 8
                or min(rows, outputs, inputs) < 1
                or outputs % TILE
                or inputs % TILE
            ):
                raise ValueError(
                    f"{path}: {name} has impossible sizes: "
                    f"bits = {bits}, M = {rows}, IC = {inputs}, OC = {outputs}"
                )
            code = take(
                "<i2", (inputs // TILE, outputs // TILE, TILE * bits), f"the code of {name}"
            )
            a = take("<f2", (rows, inputs), f"A of {name}")
            cases.append(Case(code, a, take("<f4", (rows, outputs), f"C of {name}")))
        if file.tell() != size:
            spare = counted(size - file.tell(), "byte")
            raise ValueError(f"{path} has {spare} after its {counted(count, 'case')}")
    return cases


def write_vectors(path: str | Path, cases: Sequence[Case]) -> None:
    if not cases:
        raise ValueError("there are no cases to write")
    parts = [struct.pack("<II", MAGIC, len(cases))]
    for number, case in enumerate(cases, 1):
        a = np.asarray(case.a)
        if a.dtype != np.float16:
            raise TypeError(
                f"A of case {number} must be float16, as C was computed from, not {a.dtype}"
            )
        if bits_per_weight(case.code) % 1:
            raise ValueError(
                f"case {number} has half a bit a weight, which this format cannot hold"
            )
        (rows, inputs), outputs = a.shape, np.shape(case.c)[1]
        parts += [struct.pack("<4i", bits_per_weight(case.code), rows, outputs, inputs)]
        parts += [case.code.tobytes(), a.tobytes(), np.asarray(case.c, "<f4").tobytes()]
    Path(path).write_bytes(b"".join(parts))


@dataclass(frozen=True)
class GateRow:
    bits: float
    rows: int
    outputs: int
    inputs: int
    splits: int
    in_flight: int
    error: float  # relative, in the L2 norm
    device: str

    @property
    def passed(self) -> bool:
        return self.error < GATE_TOLERANCE  # false for NaN


def gate(
    cases: Sequence[Case] | None = None,
    splits: Iterable[int] = (1, 4),
    in_flight: Iterable[int] = (1, 2, 4, 8),
    **launch_options: Any,
) -> list[GateRow]:
    """Each case with each setting, to a bf16 result. The shipped cases are the default."""
    rows = []
    for case, split, ahead in itertools.product(
        read_vectors() if cases is None else cases, splits, in_flight
    ):
        result = run_gemm(case.a, case.code, splits=split, in_flight=ahead, **launch_options)
        expected = np.asarray(case.c, np.float64)
        error = np.linalg.norm(result.values.astype(np.float64) - expected) / (
            np.linalg.norm(expected) or 1
        )
        sizes = bits_per_weight(case.code), len(expected), expected.shape[1], np.shape(case.a)[1]
        rows.append(GateRow(*sizes, split, ahead, float(error), str(result.run.device)))
    if not rows:
        raise ValueError("the gate has nothing to run, so it would pass anything")
    return rows
