"""Floating-point arithmetic in double, single, half and bfloat16 precision, and on pairs.

ISA: "Floating-Point Instructions" and "Half Precision Floating-Point Instructions".
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from labkit.emulator.isa import exact
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.state.literals import DTYPES
from labkit.hardware.numbers import F32, F64, FORMATS, FloatFormat

FLOATS = ("f64", "f32", "f16", "bf16", "f32x2", "f16x2", "bf16x2")
ROUNDINGS = ("rn", "rz", "rm", "rp")
Operation = Callable[..., np.ndarray]


def format_of(ptx_type: str) -> FloatFormat:
    return FORMATS[ptx_type.removesuffix("x2")]


def unpack(values: np.ndarray, number_format: FloatFormat, flush: bool) -> np.ndarray:
    """The numbers in a register: a pair becomes two neighbours, its low half first."""
    if values.dtype != number_format.dtype:
        values = values.copy().view(number_format.dtype)
    return number_format.flush(values) if flush else values


def clamp(values: np.ndarray, saturate: bool, relu: bool) -> np.ndarray:
    """`.sat` keeps a value in [0, 1] and makes NaN zero. `.relu` keeps NaN."""
    zero = np.zeros_like(values)
    if saturate:
        return np.where(values > 0, np.minimum(values, np.ones_like(values)), zero)
    return np.where(values <= 0, zero, values) if relu else values


def _floating(d: Decoder, t: str, operation: Operation) -> Execute:
    """Wrap an operation on plain numbers in the modifiers that all of these instructions share."""
    number_format = format_of(t)
    flush, saturate, relu = d.flag("ftz"), d.flag("sat"), d.flag("relu")

    def compute(*operands: np.ndarray) -> np.ndarray:
        result = operation(*[unpack(values, number_format, flush) for values in operands])
        if flush:
            result = number_format.flush(result)
        if saturate or relu:
            result = clamp(result, saturate, relu)
        return number_format.canonical(result).view(DTYPES[t])

    return d.elementwise(compute, *[t] * len(d.operands))


def _result_format(d: Decoder, t: str) -> FloatFormat:
    return format_of(t).flushing("ftz" in d.modifiers and t != "f64")


def _wide(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64)


@instruction("fma", "mad", types=FLOATS)
def fused_multiply_add(d: Decoder) -> Execute:
    t, mode = d.type(), d.choice(*ROUNDINGS, default="rn")
    to = _result_format(d, t)
    return _floating(d, t, lambda a, b, c: exact.fused_multiply_add(a, b, c, to, mode))


@instruction("add", "sub", types=FLOATS)
def add(d: Decoder) -> Execute:
    t, mode = d.type(), d.choice(*ROUNDINGS, default="rn")
    to, sign = _result_format(d, t), -1 if d.name == "sub" else 1
    if mode == "rn" and to in (F32, F64):
        return _floating(d, t, np.subtract if d.name == "sub" else np.add)
    return _floating(
        d, t, lambda a, b: exact.fused_multiply_add(b, np.full(len(b), sign), a, to, mode)
    )


def _on_high_words(d: Decoder, function: Operation) -> Execute:
    """The quick f64 approximations see only the high 32 bits, and give only those."""
    d.ignore("ftz")

    def high_word(values: np.ndarray) -> np.ndarray:
        return F64.flush((values.view(np.uint64) >> 32 << 32).view(np.float64))

    def compute(a: np.ndarray) -> np.ndarray:
        result = function(high_word(a))
        return np.where(np.isnan(result), 0x7FFF_FFFF << 32, high_word(result).view(np.int64))

    return d.elementwise(compute, "s64", "f64")


# Each as NumPy has it, and on exact fractions.
_ROUNDED: dict[str, tuple[Operation, Callable]] = {
    "mul": (np.multiply, operator.mul),
    "div": (np.divide, operator.truediv),
    "rcp": (np.reciprocal, lambda a: 1 / a),
    "sqrt": (np.sqrt, exact.square_root),
}


@instruction(*_ROUNDED, types=FLOATS)
def rounded(d: Decoder) -> Execute:
    t, mode = d.type(), d.choice(*ROUNDINGS, default="rn")
    to, (native, on_fractions) = _result_format(d, t), _ROUNDED[d.name]
    is_approximate = d.choice("approx", "full") == "approx"
    if is_approximate and t == "f64":
        return _on_high_words(d, native)
    if is_approximate and d.name == "div":
        # a * (1 / b), in which the reciprocal of a huge b is flushed to zero.
        return _floating(d, t, lambda a, b: np.where(np.abs(b) > 2.0**126, a * (0 / b), a / b))
    if mode == "rn" and to in (F32, F64):
        return _floating(d, t, native)
    if to is F64:
        return _floating(d, t, lambda *xs: exact.by_fractions(on_fractions, xs, native(*xs), mode))
    # float64 has over twice the bits of these formats, which makes rounding twice harmless here.
    return _floating(d, t, lambda *xs: to.round(native(*map(_wide, xs)), mode))


_APPROXIMATE: dict[str, Operation] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


@instruction(*_APPROXIMATE)
def approximate(d: Decoder) -> Execute:
    """The true value, rounded. Hardware differs from it by no more than the ISA's bound."""
    t, function = d.type(), _APPROXIMATE[d.name]
    d.ignore("approx")
    if t == "f64" and "ftz" in d.modifiers:
        return _on_high_words(d, function)
    return _floating(d, t, lambda a: format_of(t).round(function(_wide(a))))


@instruction("abs", "neg", types=FLOATS)
def sign(d: Decoder) -> Execute:
    change = np.abs if d.name == "abs" else np.negative

    def compute(a: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(a), a, change(a))

    return _floating(d, d.type(), compute)


@instruction("copysign")
def copy_sign(d: Decoder) -> Execute:
    t = d.type()
    return d.elementwise(lambda a, b: np.copysign(b, a), t, t, t)


def extreme_of(a: np.ndarray, b: np.ndarray, largest: bool, nan_wins: bool = False) -> np.ndarray:
    """-0 counts as less than +0, and a NaN is passed over unless it is asked to win."""
    a_is_less = (a < b) | ((a == b) & np.signbit(a))
    takes_a = np.where(np.isnan(a) | np.isnan(b), np.isnan(a) == nan_wins, a_is_less != largest)
    return np.where(takes_a, a, b)


@instruction("min", "max", types=FLOATS)
def extreme(d: Decoder) -> Execute:
    pick = functools.partial(extreme_of, largest=d.name == "max", nan_wins=d.flag("NaN"))
    return _floating(d, d.type(), lambda *operands: functools.reduce(pick, operands))


@instruction("testp")
def classify(d: Decoder) -> Execute:
    t = d.type()
    smallest_normal = 2.0 ** format_of(t).min_exponent

    def is_subnormal(a: np.ndarray) -> np.ndarray:
        return (a != 0) & (np.abs(a) < smallest_normal)

    tests: dict[str, Operation] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ~is_subnormal(a),  # PTX counts zero as normal
        "subnormal": is_subnormal,
    }
    return d.elementwise(tests[d.one_of(*tests)], "pred", t)
