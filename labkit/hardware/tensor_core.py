"""How a tensor core adds up one instruction's products.

NVIDIA does not specify this. The model is the one that MMA-Sim (arXiv 2511.10909) reports for
Hopper and Blackwell.
"""

import math

import numpy as np

from labkit.hardware.numbers import F16, F64, FORMATS, FloatFormat
from labkit.support.loops import inner_loop

KEPT_BITS = 25  # below the largest term's exponent; lower bits are cut off before the sum
WGMMA_FP8_BITS = 13  # Hopper keeps only these, in the sum and in its result
FP8 = ("e4m3", "e5m2")
ELEMENTS: dict[str, np.dtype] = {name: each.dtype for name, each in FORMATS.items()}
ELEMENTS |= {"s8": np.dtype(np.int8), "u8": np.dtype(np.uint8), "s32": np.dtype(np.int32)}
_EXPONENT = 0x7FF << 52  # with only these bits, a float64 is the power of two at or below it
_TINY, _HUGE = 2.0**-500, 2.0**500  # stand for the powers of zero and of infinity
_LEAST_F32 = 2.0**-149

Types = tuple[str, ...]  # of D, A and B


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
    if types[0] == "s32":
        exact = (a @ b.swapaxes(-1, -2) + c).astype(np.int64)
        return (exact.clip(-(2**31), 2**31 - 1) if saturate else exact).astype(np.int32)
    result, a_format, b_format = (FORMATS[name] for name in types)
    totals = np.array(c, np.float64, order="C").reshape(math.prod(c.shape[:-2]), *c.shape[-2:])
    a, b = (
        np.ascontiguousarray(x).reshape(len(totals), *x.shape[-2:]) for x in (a, b.swapaxes(-1, -2))
    )
    # An f16 result is rounded to the nearest, and an f32 one is cut off.
    result_bits = F64.fraction_bits if result is F16 else min(kept_bits, result.fraction_bits)
    powers = _powers(a, a_format), _powers(b, b_format)
    _accumulate(totals, a, b, *powers, 2.0**result.min_exponent, 2.0**kept_bits, 2.0**-result_bits)
    rounded = result.canonical(totals.astype(result.dtype) + result.dtype.type(0))  # never -0
    return rounded.reshape(c.shape)


def _powers(values: np.ndarray, number_format: FloatFormat) -> np.ndarray:
    """The power of two that each is stored with, which subnormals share. A zero has none."""
    powers = (values.view(np.int64) & _EXPONENT).view(np.float64)
    return powers.clip(2.0**number_format.min_exponent, _HUGE) * (powers > 0)


@inner_loop
def _accumulate(
    totals: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    a_powers: np.ndarray,
    b_powers: np.ndarray,
    least_power: float,
    kept: float,
    last_place: float,
) -> None:
    """totals[batch, m, n] += a[batch, m, :] @ b[batch, :, n], each term aligned and cut off."""
    columns = totals.shape[2]
    power, scale = np.empty(columns), np.empty(columns)
    power_bits, total_bits = power.view(np.int64), totals.view(np.int64)
    for batch in range(len(totals)):
        for m in range(totals.shape[1]):
            total = totals[batch, m]
            for n in range(columns):
                power_bits[n] = total_bits[batch, m, n] & _EXPONENT
            for n in range(columns):
                power[n] = max(power[n], least_power if power[n] else _TINY)
            for k in range(a.shape[2]):
                factor, others = a_powers[batch, m, k], b_powers[batch, k]
                for n in range(columns):
                    power[n] = max(power[n], factor * others[n])
            for n in range(columns):
                scale[n] = kept / min(power[n], _HUGE)
                total[n] = np.trunc(total[n] * scale[n])
            for k in range(a.shape[2]):
                factor, others = a[batch, m, k], b[batch, k]
                for n in range(columns):
                    total[n] += np.trunc(factor * others[n] * scale[n])
            for n in range(columns):
                total[n] /= scale[n]
            for n in range(columns):
                power_bits[n] = total_bits[batch, m, n] & _EXPONENT
            for n in range(columns):
                unit = max(min(power[n], _HUGE) * last_place, _LEAST_F32)
                total[n] = np.trunc(total[n] / unit) * unit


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
