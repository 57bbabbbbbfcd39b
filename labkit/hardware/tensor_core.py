"""How a tensor core adds up one instruction's products.

NVIDIA does not specify this. The model is the one that MMA-Sim (arXiv 2511.10909) reports for
Hopper and Blackwell.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from labkit.hardware import narrow
from labkit.hardware.mma_kinds import ROW_BITS
from labkit.hardware.numbers import F16, F32, F64, FORMATS, FloatFormat
from labkit.support.loops import inner_loop, loop_helper

KEPT_BITS = 25  # below the largest term's exponent; lower bits are cut off before the sum
SHORT_FP8_BITS = 13  # Ada and Hopper keep only these, in the sum and in its result
FOUR_BIT_KEPT_BITS = 35  # for the kinds mxf4 and mxf4nvf4, which sum in runs
_RUN = 16  # 4-bit products, which are summed exactly
FP8 = ("e4m3", "e5m2")
ELEMENTS: dict[str, np.dtype] = {name: each.dtype for name, each in FORMATS.items()}
ELEMENTS |= {"s8": np.dtype(np.int8), "u8": np.dtype(np.uint8), "s32": np.dtype(np.int32)}
ELEMENTS |= {"s4": np.dtype(ml_dtypes.int4), "u4": np.dtype(ml_dtypes.uint4)}
ELEMENTS |= {"b1": np.dtype(np.uint8)}
_EXPONENT = 0x7FF << 52  # with only these bits, a float64 is the power of two at or below it
_TINY, _HUGE = 2.0**-500, 2.0**500  # stand for the powers of zero and of infinity
_LEAST_F32 = 2.0**-149

_DENSE = np.zeros((0, 0, 0), np.int64)

Types = tuple[str, ...]  # of D, A and B


@dataclass(frozen=True)
class Scales:
    """As float64 [..., row, scale]. A row's scales share out its numbers evenly."""

    a: np.ndarray
    b: np.ndarray
    element: str
    sums_in_runs: bool


def bits_of(element: str) -> int:
    return narrow.BITS.get(element, 8 * ELEMENTS[element].itemsize)


def depth_of(element: str) -> int:
    """The K of one wgmma, which always takes 32 bytes of each row."""
    return ROW_BITS // bits_of(element)


def values_of(elements: np.ndarray, element: str) -> np.ndarray:
    """As float64. A tf32 comes in a float32, whose low 13 bits are ignored."""
    if element == "tf32":
        elements = (elements.view(np.uint32) & 0xFFFF_E000).view(np.float32)
    elif element == "ue4m3":
        elements = elements.view(np.uint8) & 0x7F
    return elements.view(ELEMENTS[element]).astype(np.float64)


def multiply_accumulate(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    types: Types,
    kept_bits: int = KEPT_BITS,
    saturate: bool = False,
    positions: np.ndarray | None = None,
    scales: Scales | None = None,
) -> np.ndarray:
    """`a @ b.T + c` for float64 a [..., M, K] and b [..., N, K], and c [..., M, N].

    A sparse A has K / 2 numbers in a row, and `positions` gives the k of each.
    """
    if scales and scales.sums_in_runs:
        return _sum_in_runs(_dense(a, positions), b, c, scales, a.shape[-1] // _RUN)
    if types[0] == "s32":
        exact = (_dense(a, positions) @ b.swapaxes(-1, -2) + c).astype(np.int64)
        return (exact.clip(-(2**31), 2**31 - 1) if saturate else exact).astype(np.int32)
    result, a_format, b_format = (FORMATS[name] for name in types)
    addends = np.ascontiguousarray(c, np.result_type(c, np.float32)).reshape(-1, *c.shape[-2:])
    sums = np.empty(addends.shape, np.float64 if result is F16 else np.float32)
    a = np.ascontiguousarray(a).reshape(-1, *a.shape[-2:])
    b = np.ascontiguousarray(b.swapaxes(-1, -2)).reshape(-1, b.shape[-1], b.shape[-2])
    a_powers, b_powers = _powers(a, a_format), _powers(b, b_format)
    if scales:  # each is a power of two, which adds to its numbers' exponents
        a_scales = _for_each_number(scales.a, a.shape[2])
        b_scales = _for_each_number(scales.b, b.shape[1]).swapaxes(1, 2).copy()
        a, a_powers = a * a_scales, a_powers * a_scales
        b, b_powers = b * b_scales, b_powers * b_scales
    positions = _DENSE if positions is None else np.ascontiguousarray(positions).reshape(a.shape)
    # An f16 result is rounded to the nearest, and an f32 one is cut off.
    result_bits = F64.fraction_bits if result is F16 else min(kept_bits, result.fraction_bits)
    limits = 2.0**result.min_exponent, 2.0**kept_bits, 2.0**-result_bits
    _accumulate(sums, addends, a, b, a_powers, b_powers, positions, *limits)
    if result is F16:
        sums = sums.astype(F16.dtype) + F16.dtype.type(0)  # never -0
    return result.canonical(sums).reshape(c.shape)


def _for_each_number(scales: np.ndarray, depth: int) -> np.ndarray:
    """As [batch, row, k]."""
    return scales.repeat(depth // scales.shape[-1], axis=-1).reshape(-1, scales.shape[-2], depth)


def _dense(a: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    if positions is None:
        return a
    dense = np.zeros((*a.shape[:-1], 2 * a.shape[-1]))
    np.put_along_axis(dense, positions, a, axis=-1)
    return dense


def _sum_in_runs(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, scales: Scales, count: int
) -> np.ndarray:
    """Each run of 16 products is summed exactly. Only its scales decide how it is aligned."""

    def by_run(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """As [..., run, M, N]."""
        x, y = (np.stack(np.split(each, count, axis=-1), axis=-3) for each in (x, y))
        return x @ y.swapaxes(-1, -2)

    factors = [each.repeat(count // each.shape[-1], axis=-1) for each in (scales.a, scales.b)]
    runs = by_run(a, b) * by_run(*factors)
    powers = by_run(*(_powers(each, FORMATS[scales.element]) for each in factors))
    has_products = by_run(np.abs(a), np.abs(b)) > 0
    power = np.maximum((powers * has_products).max(axis=-3), _powers(c.astype(np.float64), F32))
    unit = np.maximum(power, _TINY) * 2.0**-FOUR_BIT_KEPT_BITS
    total = (np.trunc(runs / unit[..., None, :, :]).sum(axis=-3) + np.trunc(c / unit)) * unit
    cut_off = np.where(np.abs(total) < 2.0**128, F32.round(total, "rz"), total.astype(np.float32))
    return F32.canonical(cut_off + np.float32(0))


def _powers(values: np.ndarray, number_format: FloatFormat) -> np.ndarray:
    """The power of two that each is stored with, which subnormals share. A zero has none."""
    powers = np.empty(values.shape)
    _find_powers(values.ravel(), 2.0**number_format.min_exponent, powers.ravel())
    return powers


@inner_loop
def _find_powers(values: np.ndarray, least: float, powers: np.ndarray) -> None:
    value_bits, power_bits = values.view(np.int64), powers.view(np.int64)
    for n in range(len(values)):
        power_bits[n] = value_bits[n] & _EXPONENT
    for n in range(len(values)):
        powers[n] = min(max(powers[n], least), _HUGE) if powers[n] else 0.0


@loop_helper
def _four_rows(table: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
    return table[places[0]], table[places[1]], table[places[2]], table[places[3]]


@inner_loop
def _accumulate(
    sums: np.ndarray,
    c: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    a_powers: np.ndarray,
    b_powers: np.ndarray,
    positions: np.ndarray,
    least_power: float,
    kept: float,
    last_place: float,
) -> None:
    """sums = a @ b + c for each batch, with each term aligned and cut off.

    Every MMA's K is a multiple of 4, and to take four terms in each pass is twice as fast.
    """
    columns, dense = sums.shape[2], np.arange(a.shape[2])
    total, power, scale = np.empty(columns), np.empty(columns), np.empty(columns)
    power_bits, total_bits = power.view(np.int64), total.view(np.int64)
    for batch in range(len(sums)):
        for m in range(sums.shape[1]):
            places = positions[batch, m] if len(positions) else dense
            for n in range(columns):
                total[n] = c[batch, m, n]
            for n in range(columns):
                power_bits[n] = total_bits[n] & _EXPONENT
            for n in range(columns):
                power[n] = max(power[n], least_power if power[n] else _TINY)
            for k in range(0, len(places), 4):
                a0, a1, a2, a3 = a_powers[batch, m, k : k + 4]
                b0, b1, b2, b3 = _four_rows(b_powers[batch], places[k:])
                for n in range(columns):
                    power[n] = max(power[n], a0 * b0[n], a1 * b1[n], a2 * b2[n], a3 * b3[n])
            for n in range(columns):
                scale[n] = kept / min(power[n], _HUGE)
                total[n] = np.trunc(total[n] * scale[n])
            for k in range(0, len(places), 4):
                a0, a1, a2, a3 = a[batch, m, k : k + 4]
                b0, b1, b2, b3 = _four_rows(b[batch], places[k:])
                for n in range(columns):
                    total[n] += np.trunc(a0 * b0[n] * scale[n]) + np.trunc(a1 * b1[n] * scale[n])
                    total[n] += np.trunc(a2 * b2[n] * scale[n]) + np.trunc(a3 * b3[n] * scale[n])
            for n in range(columns):
                total[n] /= scale[n]
            for n in range(columns):
                power_bits[n] = total_bits[n] & _EXPONENT
            for n in range(columns):
                unit = max(min(power[n], _HUGE) * last_place, _LEAST_F32)
                sums[batch, m, n] = np.trunc(total[n] / unit) * unit + 0.0  # never -0
