"""The approximate instructions: the special function unit, and the code that ptxas puts around it.

ISA: "Floating-Point Instructions" and "Half Precision Floating-Point Instructions".
"""

import numpy as np

from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.exact import fused_multiply_add
from labkit.emulator.isa.floating import Operation, format_of, on_registers, product_of
from labkit.hardware.numbers import F32, F64, FloatFormat
from labkit.hardware.special_functions import FUNCTIONS

_SMALLEST_NORMAL = np.float32(2.0**F32.min_exponent)
_ONE, _QUARTER, _UP = np.float32(1), np.float32(0.25), np.float32(2**24)


def _unit(name: str, a: np.ndarray) -> np.ndarray:
    """In float32, the unit flushes subnormal arguments and results."""
    return F32.flush(FUNCTIONS[name](F32.flush(a).astype(np.float64))).astype(np.float32)


def _scale_for(divisor: np.ndarray, tiny: bool, huge: bool) -> np.ndarray:
    """What keeps a divisor near either end of the range, and its reciprocal, from being flushed."""
    size = np.abs(divisor)
    scale = np.where(tiny & (size < _SMALLEST_NORMAL), _UP, _ONE)
    return np.where(huge & (size > 1 / _SMALLEST_NORMAL), _QUARTER, scale)


@instruction("div.approx", "div.full")
def divide(d: Decoder) -> Execute:
    """a times the reciprocal of b, which ptxas works out itself if b is a constant."""
    t, keeps_subnormals = d.type(), "ftz" not in d.modifiers
    is_constant = d.program.constant(d.pc, d.text(2))

    def factors(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = _scale_for(b, tiny=keeps_subnormals, huge=d.name == "div.full")
        divisor = F32.flush(b * scale)
        return a * scale, F32.flush(1 / divisor) if is_constant else _unit("rcp", divisor)

    return product_of(d, t, factors, variant=bool(is_constant))


def _reciprocal_factors(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = _scale_for(a, tiny=True, huge=True)
    return scale, _unit("rcp", a * scale)


def _ex2_with_subnormals(a: np.ndarray) -> np.ndarray:
    is_tiny = a < F32.min_exponent
    if not np.count_nonzero(is_tiny):
        return _unit("ex2", a)
    power = _unit("ex2", np.where(is_tiny, a / 2, a))
    return np.where(is_tiny, power * power, power)


def _lg2_with_subnormals(a: np.ndarray) -> np.ndarray:
    is_tiny = np.abs(a) < _SMALLEST_NORMAL
    logarithm = _unit("lg2", np.where(is_tiny, a * _UP, a))
    return np.where(is_tiny, logarithm - 24, logarithm)


def _on_high_word(name: str, a: np.ndarray) -> np.ndarray:
    """In float64, the unit sees only the high 32 bits, and gives only those."""

    def high_word(values: np.ndarray) -> np.ndarray:
        return F64.flush((values.view(np.uint64) >> 32 << 32).view(np.float64))

    return high_word(FUNCTIONS[name](high_word(a)))


def _refined_rsqrt(a: np.ndarray) -> np.ndarray:
    """One step of a series makes the unit's 20 bits into nearly 53."""
    is_tiny = np.abs(a) < 2.0**F64.min_exponent
    scaled = np.where(is_tiny, a * 2**54, a)

    def fma(*operands: np.ndarray | float) -> np.ndarray:
        x, y, z = np.broadcast_arrays(*operands)
        return fused_multiply_add(x, y, z, F64, "rn")

    guess = _on_high_word("rsqrt", scaled)
    error = fma(scaled, -(guess * guess), 1.0)
    refined = fma(fma(error, 0.375, 0.5), guess * error, guess) * np.where(is_tiny, 2**27, 1)
    return np.where((a > 0) & (a < np.inf), refined, 1 / np.sqrt(a))


def _on_doubles(d: Decoder, name: str) -> Execute:
    if not d.flag("ftz"):
        return d.elementwise(on_registers(d, "f64", _refined_rsqrt), "f64", "f64")

    def compute(a: np.ndarray) -> np.ndarray:
        result = _on_high_word(name, a)
        return np.where(np.isnan(result), 0x7FFF_FFFF << 32, result.view(np.int64))

    return d.elementwise(compute, "s64", "f64")


# The other functions lose nothing when ptxas scales a subnormal, so they need no form of their own.
_WITH_SUBNORMALS: dict[str, Operation] = {"ex2": _ex2_with_subnormals, "lg2": _lg2_with_subnormals}


@instruction(*(f"{name}.approx" for name in FUNCTIONS))
def approximate(d: Decoder) -> Execute:
    t, name = d.type(), d.name.removesuffix(".approx")
    if t == "f64":
        return _on_doubles(d, name)
    keeps_subnormals = t == "f32" and "ftz" not in d.modifiers
    if keeps_subnormals and name == "rcp":
        return product_of(d, t, _reciprocal_factors)
    if keeps_subnormals and name in _WITH_SUBNORMALS:
        return d.elementwise(on_registers(d, t, _WITH_SUBNORMALS[name]), t, t)
    to = format_of(t).flushing("ftz" in d.modifiers)

    def compute(a: np.ndarray) -> np.ndarray:
        result = FUNCTIONS[name](a.astype(np.float64))
        return result.astype(np.float32) if t == "f32" else _cut_to_half(result, to)

    return d.elementwise(on_registers(d, t, compute), t, t)


def _cut_to_half(result: np.ndarray, to: FloatFormat) -> np.ndarray:
    """Toward zero, but what lies beyond the format's last exponent is infinite."""
    overflows = to.exponent(result) > to.exponent(np.array(to.largest))
    return to.round(np.where(overflows, result * np.inf, result), "rz")
