"""The special function unit, which computes the approximate instructions: `MUFU` in machine code.

Each function is a table of parabolas. The leading bits of the argument choose a row, and the next
17 are the x of `c0 + c1 * x + c2 * square(x)`. The sum is a fixed-point number, which is cut to 24
significant bits and never rounded. That structure is described in PantheonSim's
docs/numerics/math-functions.md. The rows are our own fit to a Hopper GPU, which
`python -m tools.fit_special_functions` makes and then checks on every input.

The functions take and give float64. Their callers flush subnormals, and deal with overflow.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from labkit.support.loops import inner_loop, loop_helper

FORMAT_VERSION = 1
TABLES = Path(__file__).with_name("special_functions.json")
X_BITS, FRACTION_BITS = 17, 23
# How many of a mantissa's bits choose tanh's row, for each exponent from -8 to 2.
TANH_FIRST_EXPONENT, TANH_ROW_BITS = -8, (0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3)

_FRACTION = 2**FRACTION_BITS - 1
_TURNS_PER_RADIAN = float.fromhex("0x1.45f306p-3")  # the float32 that ptxas multiplies by


@cache
def squares() -> np.ndarray:
    """Of each x. The unit adds up only the partial products of 2**19 and above."""
    x, total = np.arange(2**X_BITS), np.zeros(2**X_BITS, np.int64)
    for i in range(X_BITS):
        # Bit i times itself, and twice its product with each higher bit that counts.
        lowest = max(i + 1, 18 - i)
        total += (x >> i & 1) * ((1 << 2 * i >> 19) + (x >> lowest << lowest + i + 1 >> 19))
    return total.astype(np.int16)  # which a processor's cache holds more of


@cache
def rows_of(name: str) -> np.ndarray:
    """[coefficient, row]"""
    tables = json.loads(TABLES.read_text(encoding="utf-8"))
    assert tables["format_version"] == FORMAT_VERSION
    return np.array(tables["rows"][name]).T.copy()


def _parabola(name: str, place: np.ndarray) -> np.ndarray:
    """A `place` has the row above its 17 bits of x. The result has 40 bits of fraction."""
    if not isinstance(place, np.ndarray):  # the check on a GPU passes CuPy's arrays
        tables = (np.asarray(each, like=place) for each in (rows_of(name), squares()))
        return _at(place, *tables)
    heights = np.empty(place.shape, np.int64)
    _at_each(place.ravel(), rows_of(name), squares(), heights.ravel())
    return heights


@loop_helper
def _at(place: Any, rows: np.ndarray, square: np.ndarray) -> Any:
    row, x = place >> X_BITS, place & 2**X_BITS - 1
    return rows[0, row] + rows[1, row] * x + rows[2, row] * square[x]


@inner_loop
def _at_each(places: np.ndarray, rows: np.ndarray, square: np.ndarray, heights: np.ndarray) -> None:
    for n in range(len(places)):
        heights[n] = _at(places[n], rows, square)


def _cut(values: np.ndarray) -> np.ndarray:
    """Toward zero, to the 24 significant bits of a float32."""
    return (values.view(np.int64) >> 29 << 29).view(np.float64)


def _split(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exponent, and the first 23 bits of the mantissa."""
    bits = a.view(np.int64)
    return ((bits >> 52 & 0x7FF) - 1023).astype(np.int32), bits >> 29 & _FRACTION


def _is_positive(a: np.ndarray) -> np.ndarray:
    return (a > 0) & (a < np.inf)


def rcp(a: np.ndarray) -> np.ndarray:
    exponent, mantissa = _split(a)
    size = np.ldexp(_cut(_parabola("rcp", mantissa << 1) / 2**41), -exponent)
    return np.where(_is_positive(np.abs(a)), np.copysign(size, a), 1 / a)


def sqrt(a: np.ndarray) -> np.ndarray:
    exponent, mantissa = _split(a)
    root = _cut(_parabola("sqrt", (exponent & 1) << FRACTION_BITS | mantissa) / 2**40)
    return np.where(_is_positive(a), np.ldexp(root, exponent >> 1), np.sqrt(a))


def rsqrt(a: np.ndarray) -> np.ndarray:
    """A power of four gets its exact result."""
    exponent, mantissa = _split(a)
    place = (exponent & 1) << FRACTION_BITS | mantissa
    result = np.ldexp(_cut(_parabola("rsqrt", place) / 2**41), -(exponent >> 1))
    return np.where(_is_positive(a) & (place != 0), result, 1 / np.sqrt(a))


def ex2(a: np.ndarray) -> np.ndarray:
    """To negate a fixed-point number, the unit only inverts its bits, unless it is whole."""
    size = (np.fmin(np.abs(a), 256) * 2**FRACTION_BITS).astype(np.int64)
    fixed = np.where(a < 0, -size - (size & _FRACTION != 0), size)
    power = _cut(_parabola("ex2", fixed & _FRACTION) / 2**40)
    return np.where(np.isnan(a), a, np.ldexp(power, (fixed >> FRACTION_BITS).astype(np.int32)))


def lg2(a: np.ndarray) -> np.ndarray:
    """The sum has 36 bits of fraction. If it is negative, the unit only inverts its bits."""
    exponent, mantissa = _split(a)
    fixed = (exponent.astype(np.int64) << 36) + (_parabola("lg2", mantissa) >> 4)
    result = _cut((fixed + (fixed < 0)) / 2**36)
    return np.where(_is_positive(a) & (a != 1), result, np.log2(a))


def phase_of(angle: np.ndarray) -> np.ndarray:
    """The size of an angle as a part of one turn, with 25 bits."""
    turns = _cut(np.where(np.isfinite(angle), np.abs(angle), 0) * _TURNS_PER_RADIAN)
    return ((turns - np.floor(turns)) * 2**25).astype(np.int64)


def _sine_at(phase: np.ndarray) -> np.ndarray:
    """The table has the first quarter of a turn, and the other quarters mirror it."""
    quarter = phase >> FRACTION_BITS
    size = _cut(_parabola("sin", np.where(quarter & 1, ~phase, phase) & _FRACTION) / 2**40)
    return np.where(quarter & 2, -size, size)


def sin(a: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(a), _sine_at(phase_of(a)) * np.copysign(1, a), np.nan)


def cos(a: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(a), _sine_at(phase_of(a) + 2**FRACTION_BITS), np.nan)


def tanh_place(a: np.ndarray) -> np.ndarray:
    exponent, mantissa = _split(a)
    row_bits = np.asarray(TANH_ROW_BITS, like=mantissa)
    first_rows = np.cumsum(1 << row_bits) - (1 << row_bits)
    binade = np.clip(exponent - TANH_FIRST_EXPONENT, 0, len(row_bits) - 1)
    return (first_rows[binade] << X_BITS) + (mantissa >> FRACTION_BITS - X_BITS - row_bits[binade])


def tanh(a: np.ndarray) -> np.ndarray:
    """Below its table, it gives the argument itself. Above, it gives 1."""
    size = np.where(np.abs(a) < 8, _cut(_parabola("tanh", tanh_place(a)) / 2**40), 1)
    return np.where(np.abs(a) >= 2.0**TANH_FIRST_EXPONENT, np.copysign(size, a), a)


FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    each.__name__: each for each in (rcp, sqrt, rsqrt, ex2, lg2, sin, cos, tanh)
}
