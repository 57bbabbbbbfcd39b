"""How a tensor core adds up one instruction's products.

NVIDIA does not specify this. The model is the one that MMA-Sim (arXiv 2511.10909) reports for
16-bit inputs on Hopper and Blackwell.
"""

import numpy as np

from labkit.hardware.numbers import F16, FloatFormat

KEPT_BITS = 25  # below the largest term's exponent; lower bits are cut off before the sum
_NO_EXPONENT = -1000  # lets a zero lose every contest for the largest exponent


def multiply_accumulate(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    operand: FloatFormat,
    result: FloatFormat,
) -> np.ndarray:
    """`a @ b.T + c` for a [..., M, K], b [..., N, K] and c [..., M, N]."""
    a, b, c = (np.asarray(matrix, np.float64) for matrix in (a, b, c))
    # With K first, each step below is one pass over whole M x N planes.
    a_planes = np.moveaxis(a, -1, 0)[..., :, None]
    b_planes = np.moveaxis(b, -1, 0)[..., None, :]
    product_exponents = _exponents(a_planes, operand) + _exponents(b_planes, operand)
    largest = np.maximum(product_exponents.max(axis=0), _exponents(c, result))
    units = np.ldexp(1.0, KEPT_BITS - np.maximum(largest, _NO_EXPONENT // 2))

    total = np.trunc(c * units)
    for a_plane, b_plane in zip(a_planes, b_planes, strict=True):
        total += np.trunc(a_plane * b_plane * units)
    total /= units

    overflows = np.abs(total) >= 2.0**128
    total = np.where(overflows, total * np.inf, total)
    rounded = result.round(total, "rn" if result is F16 else "rz")
    return np.where(rounded == 0, np.zeros_like(rounded), rounded)  # a zero is always +0


def _exponents(values: np.ndarray, number_format: FloatFormat) -> np.ndarray:
    return np.where(values == 0, _NO_EXPONENT, number_format.exponent(values)).astype(np.int16)
