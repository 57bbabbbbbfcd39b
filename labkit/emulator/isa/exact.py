"""Arithmetic that is rounded exactly once, in any mode, out of NumPy's round-to-nearest float64.

A narrower format's result is first rounded *to odd* in float64: an inexact value then never looks
like a tie or an exact one, so the second rounding is right (Boldo and Melquiond, 2008).
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from labkit.hardware.numbers import F32, F64, FloatFormat
from labkit.support.loops import inner_loop

_DROPPED, _HALFWAY = 2**29 - 1, 2**28  # of a float64's bits, those that a float32 lacks
_SMALLEST_NORMAL = 2.0**F32.min_exponent
_SAFE_EXPONENT = 400  # within 2**±400, products of halves neither overflow nor underflow


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _two_product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = x * (2**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a1, a0), (b1, b0), product = halves(a), halves(b), a * b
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
    a, b, c = (x.astype(np.float64) for x in (a, b, c))
    plain = a * b + c
    if mode == "rm":
        plain = np.where(plain == 0, -(-a * b - c), plain)  # rounding down, x - x is -0
    if to is not F64:  # the product of narrower numbers is exact
        return round_once(plain, two_sum(a * b, c)[1], to, mode)

    product, product_lost = _two_product(a, b)
    total, total_lost = two_sum(c, product)
    result = total + _to_odd(*two_sum(total_lost, product_lost))
    extreme = np.any([np.abs(np.frexp(x)[1]) > _SAFE_EXPONENT for x in (a, b, c)], axis=0)
    finite_product = np.isfinite(a) & np.isfinite(b)
    plain = np.where(finite_product & np.isinf(c), c, plain)
    result = np.where(finite_product & np.isfinite(c) & (result != 0) & ~extreme, result, plain)
    rare = extreme | (mode != "rn")
    return by_fractions(lambda x, y, z: x * y + z, (a, b, c), result, mode, rare)


def _nearest_single(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """To round twice is harmless, unless the first lands halfway between two float32 numbers."""
    plain, rounded = np.empty(len(a)), np.empty(len(a), np.float32)
    a, b, c = map(np.ascontiguousarray, (a, b, c))
    if _round_twice(a, b, c, plain, rounded, in_doubt := np.empty(len(a), bool)):
        rows = in_doubt.nonzero()[0]
        a, b, c = (x[rows].astype(np.float64) for x in (a, b, c))
        rounded[rows] = round_once(plain[rows], two_sum(a * b, c)[1], F32, "rn")
    return rounded


@inner_loop
def _round_twice(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    plain: np.ndarray,
    rounded: np.ndarray,
    in_doubt: np.ndarray,
) -> bool:
    """Returns whether any result is in doubt. Among subnormals, halfway has other bits."""
    for n in range(len(a)):
        plain[n] = np.float64(a[n]) * b[n] + c[n]
    bits, any_in_doubt = plain.view(np.int64), False
    for n in range(len(a)):
        rounded[n] = plain[n]
        is_subnormal = (plain[n] != 0) & (abs(plain[n]) <= _SMALLEST_NORMAL)
        in_doubt[n] = is_subnormal | (bits[n] & _DROPPED == _HALFWAY)
        any_in_doubt |= in_doubt[n]
    return any_in_doubt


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
