"""Two ways to judge a product: element by element, and by the cosine of the whole."""

import ctypes
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from labkit.support.words import plural
from labkit.topics.qk.batched import BatchedScores
from labkit.topics.qk.product import Scores

# One instruction cuts 17 terms at 2**-25 of the largest and rounds toward zero at 2**-23. That is
# under 0.66 of this figure, which leaves room for rounding the scale and the product with it.
ERROR_PER_STEP = 2.0**-20
K_STEP = 16
COSINE_THRESHOLD = 0.99


def reference(result: Scores | BatchedScores) -> np.ndarray:
    """float64 on the very bf16 values that the kernel had."""
    return result.scale * result.q.astype(np.float64) @ result.k.astype(np.float64).mT


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    error: np.ndarray
    allowed: np.ndarray
    device: str

    @property
    def wrong(self) -> np.ndarray:
        return ~(self.error <= self.allowed)  # so that NaN is wrong

    @property
    def passed(self) -> bool:
        return not self.wrong.any()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        size = self.error.size
        return (
            f"{'pass' if self.passed else 'FAIL'} on {self.device}: {self.wrong.sum()} of "
            f"{size} {plural(size, 'element')} wrong, largest error {self.error.max():.1e}"
        )


def element_gate(result: Scores | BatchedScores, values: np.ndarray | None = None) -> Verdict:
    """Judge the result's values, or others in their place, by what rounding alone can explain."""
    values = result.values if values is None else values
    if values.shape != result.values.shape:
        raise ValueError(f"values must have the shape {result.values.shape}, not {values.shape}")
    q, k = (np.abs(matrix.astype(np.float64)) for matrix in (result.q, result.k))
    allowed = q.shape[-1] // K_STEP * ERROR_PER_STEP * abs(result.scale) * (q @ k.mT)
    return Verdict(np.abs(values - reference(result)), allowed, str(result.run.device))


def cosine(values: np.ndarray, expected: np.ndarray) -> float:
    a, b = values.ravel().astype(np.float64), expected.ravel().astype(np.float64)
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


def cosine_gate(values: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.isfinite(values).all()) and cosine(values, expected) > COSINE_THRESHOLD


def one_query_case() -> tuple[np.ndarray, np.ndarray]:
    """One query and 128 keys of head size 64 in float32, from glibc's rand() seeded with 42."""
    libc = ctypes.CDLL(None)
    libc.srand(42)
    draws = np.array([libc.rand() for _ in range(129 * 64)], np.float32).reshape(129, 64)
    values = draws / np.float32(2**31) - np.float32(0.5)
    return values[:1], values[1:]


def truncate_to_bf16(values: np.ndarray) -> np.ndarray:
    """Drop each float32's low 16 bits, as simple host code does."""
    bits = np.asarray(values, np.float32).view(np.uint32) >> 16
    return bits.astype(np.uint16).view(ml_dtypes.bfloat16)
