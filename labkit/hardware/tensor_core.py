"""How a tensor core adds up one instruction's products.

NVIDIA does not specify this. The model is the one that MMA-Sim (arXiv 2511.10909) reports for
Hopper and Blackwell.
"""

from dataclasses import dataclass
from typing import Any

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
_ONE = 1023 << 52  # the bits of 1.0
_TINY, _HUGE = 2.0**-500, 2.0**500  # stand for the powers of zero and of infinity
_LEAST_F32 = 2.0**-149

_DENSE, _NO_SCALES = np.zeros((0, 0, 0), np.int64), np.zeros((0, 0, 0))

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
    result, a_format, b_format = FORMATS[types[0]], FORMATS[types[1]], FORMATS[types[2]]
    c, shape = _in_batches(c if c.itemsize > 2 else c.astype(np.float32)), c.shape
    a, b = _in_batches(a), _in_batches(b)
    a_scales = b_scales = _NO_SCALES
    if scales:
        a_scales = _for_each_number(scales.a, a.shape[2])
        b_scales = _for_each_number(scales.b, b.shape[2])
    positions = _DENSE if positions is None else np.ascontiguousarray(positions).reshape(a.shape)
    # An f16 result is rounded to the nearest, and an f32 one is cut off.
    sums = np.empty(c.shape, np.float64 if result is F16 else np.float32)
    result_bits = F64.fraction_bits if result is F16 else min(kept_bits, result.fraction_bits)
    least = 2.0**a_format.min_exponent, 2.0**b_format.min_exponent, 2.0**result.min_exponent
    limits = *least, 2.0**kept_bits, 2.0**-result_bits
    has_nan = _accumulate(sums, a, b, c, a_scales, b_scales, positions, *limits)
    if result is F16:
        sums = sums.astype(F16.dtype) + F16.dtype.type(0)  # never -0
    return (result.canonical(sums) if has_nan else sums).reshape(shape)


def _in_batches(matrices: np.ndarray) -> np.ndarray:
    matrices = np.ascontiguousarray(matrices)
    return matrices if matrices.ndim == 3 else matrices.reshape(-1, *matrices.shape[-2:])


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
    powers = np.empty(values.shape)
    _find_powers(values.ravel(), 2.0**number_format.min_exponent, powers.ravel())
    return powers


@inner_loop
def _find_powers(values: np.ndarray, least: float, powers: np.ndarray) -> None:
    for n in range(len(values)):
        powers[n] = _stored_power(values[n], least)


@loop_helper
def _power_below(value: float) -> Any:
    return np.int64(np.float64(value).view(np.int64) & _EXPONENT).view(np.float64)


@loop_helper
def _inverse(power: float) -> Any:
    """Of a power of two. To negate its exponent is much quicker than to divide."""
    return np.int64(2 * _ONE - np.float64(power).view(np.int64)).view(np.float64)


@loop_helper
def _stored_power(value: float, least: float) -> Any:
    """The power of two that it is stored with, which subnormals share. A zero has none."""
    power = _power_below(value)
    return min(max(power, least), _HUGE) if power else 0.0


@loop_helper
def _with_powers(values: np.ndarray, scales: np.ndarray, least: float) -> tuple[np.ndarray, ...]:
    """Both as [batch, k, row]. A scale is a power of two, which adds to its numbers' exponents."""
    batches, rows, depth = values.shape
    scaled, powers = np.empty((batches, depth, rows)), np.empty((batches, depth, rows))
    for batch in range(batches):
        for k in range(depth):
            for row in range(rows):
                scaled[batch, k, row] = values[batch, row, k]
            for row in range(rows):
                powers[batch, k, row] = _stored_power(scaled[batch, k, row], least)
            for row in range(rows if len(scales) else 0):
                scaled[batch, k, row] *= scales[batch, row, k]
                powers[batch, k, row] *= scales[batch, row, k]
    return scaled, powers


@loop_helper
def _four(table: np.ndarray, batch: int, k: int, row: int) -> tuple[Any, ...]:
    return (
        table[batch, k, row],
        table[batch, k + 1, row],
        table[batch, k + 2, row],
        table[batch, k + 3, row],
    )


@loop_helper
def _four_places(positions: np.ndarray, batch: int, row: int, k: int) -> tuple[Any, ...]:
    """The rows of B that four numbers of A are multiplied by."""
    if not len(positions):
        return k, k + 1, k + 2, k + 3
    places = positions[batch, row]
    return places[k], places[k + 1], places[k + 2], places[k + 3]


@inner_loop
def _accumulate(
    sums: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    a_scales: np.ndarray,
    b_scales: np.ndarray,
    positions: np.ndarray,
    least_of_a: float,
    least_of_b: float,
    least_power: float,
    kept: float,
    last_place: float,
) -> bool:
    """sums = a @ b.T + c for each batch, with each term aligned and cut off. True if any is NaN.

    Every MMA's K is a multiple of 4, and to take four terms in each pass is twice as fast.
    """
    (batches, rows, columns), depth, has_nan = sums.shape, a.shape[2], False
    x, x_powers = _with_powers(a, a_scales, least_of_a)
    y, y_powers = _with_powers(b, b_scales, least_of_b)
    total, power, scale = np.empty(columns), np.empty(columns), np.empty(columns)
    for i in range(batches):
        for m in range(rows):
            for n in range(columns):
                own = _power_below(c[i, m, n])
                power[n] = max(own, least_power if own else _TINY)
            for k in range(0, depth, 4):
                x0, x1, x2, x3 = _four(x_powers, i, k, m)
                k0, k1, k2, k3 = _four_places(positions, i, m, k)
                for n in range(columns):
                    largest = max(power[n], x0 * y_powers[i, k0, n], x1 * y_powers[i, k1, n])
                    power[n] = max(largest, x2 * y_powers[i, k2, n], x3 * y_powers[i, k3, n])
            for n in range(columns):
                scale[n] = kept * _inverse(min(power[n], _HUGE))
                total[n] = np.trunc(c[i, m, n] * scale[n])
            for k in range(0, depth, 4):
                x0, x1, x2, x3 = _four(x, i, k, m)
                k0, k1, k2, k3 = _four_places(positions, i, m, k)
                for n in range(columns):
                    up = scale[n]
                    first = np.trunc(x0 * y[i, k0, n] * up) + np.trunc(x1 * y[i, k1, n] * up)
                    second = np.trunc(x2 * y[i, k2, n] * up) + np.trunc(x3 * y[i, k3, n] * up)
                    total[n] += first + second
            for n in range(columns):
                exact = total[n] * _inverse(scale[n])
                unit = max(min(_power_below(exact), _HUGE) * last_place, _LEAST_F32)
                sums[i, m, n] = np.trunc(exact * _inverse(unit)) * unit + 0.0  # never -0
                has_nan |= np.isnan(exact)
    return has_nan
