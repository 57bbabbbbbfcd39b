"""How a tensor core adds up one instruction's products.

NVIDIA does not specify this. The model is the one that MMA-Sim (arXiv 2511.10909) reports for
Hopper and Blackwell.
"""

import numpy as np

from labkit.hardware.numbers import F16, FORMATS, FloatFormat

KEPT_BITS = 25  # below the largest term's exponent; lower bits are cut off before the sum
WGMMA_FP8_BITS = 13  # Hopper keeps only these, in the sum and in its result
FP8 = ("e4m3", "e5m2")
ELEMENTS: dict[str, np.dtype] = {name: each.dtype for name, each in FORMATS.items()}
ELEMENTS |= {"s8": np.dtype(np.int8), "u8": np.dtype(np.uint8), "s32": np.dtype(np.int32)}
_NO_EXPONENT = -1000  # lets a zero lose every contest for the largest exponent

Types = tuple[str, str, str]  # of D, A and B


def depth_of(element: str) -> int:
    """The K of one wgmma or tcgen05.mma, which always takes 32 bytes of each row."""
    return 32 // ELEMENTS[element].itemsize


def values_of(elements: np.ndarray, element: str) -> np.ndarray:
    """As float64. A tf32 comes in a float32, whose low 13 bits are ignored."""
    if element == "tf32":
        elements = (elements.view(np.uint32) & 0xFFFF_E000).view(np.float32)
    return elements.astype(np.float64)


def multiply_accumulate(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    types: Types,
    kept_bits: int = KEPT_BITS,
    saturate: bool = False,
) -> np.ndarray:
    """`a @ b.T + c` for float64 a [..., M, K] and b [..., N, K], and c [..., M, N]."""
    c = np.asarray(c, np.float64)
    if types[0] == "s32":
        exact = (a @ b.swapaxes(-1, -2) + c).astype(np.int64)
        return (exact.clip(-(2**31), 2**31 - 1) if saturate else exact).astype(np.int32)
    result, a_format, b_format = (FORMATS[name] for name in types)
    # With K first, each step below is one pass over whole M x N planes.
    a_planes = np.moveaxis(a, -1, 0)[..., :, None]
    b_planes = np.moveaxis(b, -1, 0)[..., None, :]
    product_exponents = _exponents(a_planes, a_format) + _exponents(b_planes, b_format)
    largest = np.maximum(product_exponents.max(axis=0), _exponents(c, result))
    units = np.ldexp(1.0, kept_bits - np.maximum(largest, _NO_EXPONENT // 2))

    total = np.trunc(c * units)
    for a_plane, b_plane in zip(a_planes, b_planes, strict=True):
        total += np.trunc(a_plane * b_plane * units)
    total /= units

    if kept_bits < result.fraction_bits:
        fraction, exponent = np.frexp(total)
        total = np.ldexp(np.trunc(np.ldexp(fraction, kept_bits + 1)), exponent - kept_bits - 1)
    overflows = np.abs(total) >= 2.0**128
    total = np.where(overflows, total * np.inf, total)
    rounded = result.round(total, "rn" if result is F16 else "rz")
    return np.where(rounded == 0, np.zeros_like(rounded), rounded)  # a zero is always +0


def warp_multiply_accumulate(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, types: Types, saturate: bool = False
) -> np.ndarray:
    """For mma.sync, whose fp8 form ptxas builds from two f16 ones and an ordinary addition."""
    if types[1] not in FP8:
        return multiply_accumulate(a, b, c, types, saturate=saturate)
    total, in_high_half = np.zeros(c.shape), np.arange(a.shape[-1]) % 4 >= 2
    for k in (~in_high_half, in_high_half):
        total = multiply_accumulate(a[..., k], b[..., k], total, (types[0], "f16", "f16"))
    return FORMATS[types[0]].round(total.astype(np.float64) + c)


def _exponents(values: np.ndarray, number_format: FloatFormat) -> np.ndarray:
    return np.where(values == 0, _NO_EXPONENT, number_format.exponent(values)).astype(np.int16)
