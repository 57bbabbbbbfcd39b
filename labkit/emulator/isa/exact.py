"""Arithmetic that is rounded exactly once, in any mode, out of NumPy's round-to-nearest float64.

A narrower format's result is first rounded *to odd* in float64: an inexact value then never looks
like a tie or an exact one, so the second rounding is right (Boldo and Melquiond, 2008).
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from labkit.hardware.numbers import F32, F64, FloatFormat
from labkit.support.loops import inner_loop, loop_helper

# Between these, products of halves neither overflow nor underflow.
_SMALL, _LARGE = 2.0**-400, 2.0**400


@loop_helper
def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@loop_helper
def _halves(x: Any) -> tuple[Any, Any]:
    scaled = x * (2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


@loop_helper
def _two_product(a: Any, b: Any) -> tuple[Any, Any]:
    (a1, a0), (b1, b0), product = _halves(a), _halves(b), a * b
    return product, a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0


def _to_odd(nearest: np.ndarray, lost: np.ndarray) -> np.ndarray:
    moves = (np.abs(lost) > 0) & (nearest.view(np.uint64) & 1 == 0)
    if not moves.any():
        return nearest
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, lost)), nearest)


def round_once(nearest: np.ndarray, lost: np.ndarray, to: FloatFormat, mode: str) -> np.ndarray:
    """`nearest + lost` in this format and mode. Of `lost`, only the sign matters."""
    if to is not F64:
        return to.round(_to_odd(nearest, lost), mode)
    if mode == "rn":
        return nearest
    toward = {"rp": np.inf, "rm": -np.inf, "rz": np.copysign(np.inf, -nearest)}[mode]
    return np.where(lost * toward > 0, np.nextafter(nearest, toward), nearest)


def fused_multiply_add(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, to: FloatFormat, mode: str
) -> np.ndarray:
    if to is F32 and mode == "rn":
        return _nearest_single(a, b, c)
    a, b, c = (np.ascontiguousarray(x, np.float64) for x in (a, b, c))
    if to is not F64:  # the product of narrower numbers is exact
        return round_once(_unfused(a, b, c, mode), two_sum(a * b, c)[1], to, mode)
    result, is_rare = np.empty(len(a)), np.ones(len(a), bool)
    if mode == "rn" and not _nearest_doubles(a, b, c, result, is_rare):
        return result
    plain = np.where(np.isfinite(a) & np.isfinite(b) & np.isinf(c), c, _unfused(a, b, c, mode))
    result = np.where(is_rare, plain, result)
    return by_fractions(lambda x, y, z: x * y + z, (a, b, c), result, mode, is_rare)


def _unfused(a: np.ndarray, b: np.ndarray, c: np.ndarray, mode: str) -> np.ndarray:
    plain: np.ndarray = a * b + c
    if mode == "rm":
        return np.where(plain == 0, -(-a * b - c), plain)  # rounding down, x - x is -0
    return plain


@inner_loop
def _nearest_doubles(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, result: np.ndarray, is_rare: np.ndarray
) -> bool:
    """Returns whether any operand is so small or so large that its result is not to be trusted."""
    any_rare = False
    for n in range(len(a)):
        product, product_lost = _two_product(a[n], b[n])
        total, total_lost = two_sum(c[n], product)
        fused = total + _sum_to_odd(total_lost, product_lost)
        result[n] = fused if fused else product + c[n]  # which has the right sign for a zero
        is_rare[n] = not (_is_moderate(a[n]) & _is_moderate(b[n]) & _is_moderate(c[n]))
        any_rare |= is_rare[n]
    return any_rare


@loop_helper
def _is_moderate(x: Any) -> Any:
    return (x == 0) | ((abs(x) > _SMALL) & (abs(x) < _LARGE))


def _nearest_single(a: Any, b: Any, c: Any) -> Any:
    """For arrays of float32, or for scalars."""
    if not a.ndim:
        return np.float32(_sum_to_odd(float(a) * float(b), float(c)))
    rounded = np.empty(len(a), np.float32)
    a, b, c = map(np.ascontiguousarray, (a, b, c))
    _round_each(a, b, c, rounded)
    return rounded


@inner_loop
def _round_each(a: np.ndarray, b: np.ndarray, c: np.ndarray, rounded: np.ndarray) -> None:
    for n in range(len(a)):
        rounded[n] = _sum_to_odd(np.float64(a[n]) * b[n], np.float64(c[n]))


@loop_helper
def _sum_to_odd(a: Any, b: Any) -> Any:
    total, lost = two_sum(a, b)
    if not abs(lost) > 0:
        return total
    bits = np.float64(total).view(np.int64)
    toward_zero = bits - 1 if (lost > 0) != (total > 0) else bits
    return np.int64(toward_zero | 1).view(np.float64)


def square_root(value: Fraction) -> Fraction:
    """Close enough to round as the true root does: the half stands for all further digits."""
    scale = 2**1200
    scaled = int(value * scale * scale)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2 * scale)


def by_fractions(
    operation: Callable[..., Fraction],
    operands: tuple[np.ndarray, ...],
    otherwise: np.ndarray,
    mode: str,
    wanted: np.ndarray | bool = True,
) -> np.ndarray:
    """The slow, plain way for rare float64 cases. Zeros, infinities and NaN keep `otherwise`."""
    rows = np.flatnonzero(wanted & np.all([np.isfinite(x) for x in operands], axis=0))
    if not len(rows):
        return otherwise
    nearest, lost = otherwise.copy(), np.zeros_like(otherwise)
    for row in rows:
        try:
            exact = operation(*(Fraction(x[row]) for x in operands))
        except (ZeroDivisionError, ValueError):
            continue
        if abs(exact) >= 2**1024 - 2**970:
            nearest[row], lost[row] = (math.inf, -1) if exact > 0 else (-math.inf, 1)
        elif exact:
            rounded = float(exact)
            nearest[row], lost[row] = rounded, (exact > rounded) - (exact < rounded)
    return round_once(nearest, lost, F64, mode)
