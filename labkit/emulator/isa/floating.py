"""Floating-point arithmetic in double, single, half and bfloat16 precision, and on pairs.

ISA: "Floating-Point Instructions" and "Half Precision Floating-Point Instructions".
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from labkit.emulator.isa import exact
from labkit.emulator.isa.decode import Decoder, Execute, TypedOperand, instruction
from labkit.emulator.state.literals import DTYPES
from labkit.hardware.numbers import F32, F64, FORMATS, FloatFormat
from labkit.hardware.tensor_maps import NAN_FILL
from labkit.ptx.fusion import Fusion, Scaling

FLOATS = ("f64", "f32", "f16", "bf16", "f32x2", "f16x2", "bf16x2")
ROUNDINGS = ("rn", "rz", "rm", "rp")
Operation = Callable[..., np.ndarray]


def format_of(ptx_type: str) -> FloatFormat:
    return FORMATS[ptx_type.removesuffix("x2")]


def unpack(values: np.ndarray, number_format: FloatFormat, flush: bool) -> np.ndarray:
    """The numbers in a register: a pair becomes two neighbours, its low half first."""
    if values.dtype != number_format.dtype:
        values = np.ascontiguousarray(values).view(number_format.dtype)
    return number_format.flush(values) if flush else values


def clamp(values: np.ndarray, saturate: bool, relu: bool) -> np.ndarray:
    """`.sat` keeps a value in [0, 1] and makes NaN zero. `.relu` keeps NaN."""
    zero = np.zeros_like(values)
    if saturate:
        return np.where(values > 0, np.minimum(values, np.ones_like(values)), zero)
    return np.where(values <= 0, zero, values) if relu else values


def on_registers(d: Decoder, t: str, operation: Operation) -> Operation:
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

    def compute_plainly(*operands: np.ndarray) -> np.ndarray:
        result = operation(*operands)
        if result.ndim:
            return number_format.canonical(result)
        # A lone thread's scalars. A NaN's bits are left to the usual way.
        return result if result == result else compute(*map(np.atleast_1d, operands))[0]

    return compute if flush or saturate or relu or t.endswith("x2") else compute_plainly


def _is_plain(d: Decoder, t: str) -> bool:
    """Whether it is one number, rounded to the nearest with no more ado, as NumPy's scalars are."""
    modifiers = d.instruction.name.split(".")[1:]
    return t in ("f32", "f64") and set(modifiers) <= {t, "rn"}


def _floating(d: Decoder, t: str, operation: Operation, takes_scalars: bool = False) -> Execute:
    for_each = d.arithmetic if takes_scalars and _is_plain(d, t) else d.elementwise
    return for_each(on_registers(d, t, operation), *[t] * len(d.operands))


def _maybe_mixed(d: Decoder, t: str, operation: Operation, takes_scalars: bool = False) -> Execute:
    """With a second type, as in `add.f32.bf16`, all operands but the last have that type."""
    if not (narrow := d.choice("f16", "bf16")):
        return _floating(d, t, operation, takes_scalars)
    compute, types = on_registers(d, t, operation), [narrow] * (len(d.operands) - 2)
    return d.elementwise(lambda *xs: compute(*[x.astype(F32.dtype) for x in xs]), t, *types, t)


def _result_format(d: Decoder, t: str) -> FloatFormat:
    return format_of(t).flushing("ftz" in d.modifiers and t != "f64")


def _wide(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64)


@instruction("fma", "mad", types=FLOATS)
def fused_multiply_add(d: Decoder) -> Execute:
    t, mode = d.type(), d.choice(*ROUNDINGS, default="rn")
    to, drops_fill = _result_format(d, t), d.flag("oob")

    def compute(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        result = exact.fused_multiply_add(a, b, c, to, mode)
        if drops_fill:
            return np.where(_is_fill(a) | _is_fill(b), np.zeros_like(result), result)
        return result

    return _maybe_mixed(d, t, compute, takes_scalars=t == "f32")


def _is_fill(halves: np.ndarray) -> np.ndarray:
    """Whether each is the NaN that the TMA puts in place of what lies outside a tensor."""
    return halves.view(np.uint16) & 0x7FFF == NAN_FILL


@instruction("add", "sub", types=FLOATS)
def add(d: Decoder) -> Execute:
    t, mode = d.type(), d.choice(*ROUNDINGS, default="rn")
    if isinstance(fusion := d.program.fusions.get(d.pc), Fusion):
        return _fused_sum(d, t, fusion)
    to, sign = _result_format(d, t), -1 if d.name == "sub" else 1
    if mode == "rn" and to in (F32, F64):
        return _maybe_mixed(d, t, getattr(operator, d.name), takes_scalars=True)
    return _maybe_mixed(
        d, t, lambda a, b: exact.fused_multiply_add(b, np.full(len(b), sign), a, to, mode)
    )


def _fused_sum(d: Decoder, t: str, fusion: Fusion) -> Execute:
    """It takes the product's factors, where the PTX has it take the rounded product."""
    subtracts_product = (d.name == "sub" and fusion.operand == 2) != fusion.is_negated
    subtracts_other = d.name == "sub" and fusion.operand == 1
    to = _result_format(d, t)

    def fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        a, c = -a if subtracts_product else a, -c if subtracts_other else c
        return exact.fused_multiply_add(a, b, c, to, "rn")

    sources = [*_kept_factors(d, t, fusion.product), (3 - fusion.operand, t)]
    variant = subtracts_product, subtracts_other
    compute, takes_scalars = on_registers(d, t, fused), t == "f32" and _is_plain(d, t)
    return d.computes(compute, [(0, t)], sources, variant=variant, takes_scalars=takes_scalars)


def _fused_scaling(d: Decoder, scaling: Scaling) -> Execute:
    """The product does not overflow or lose its low bits before it is scaled."""
    to = _result_format(d, "f32")
    compute = on_registers(d, "f32", lambda a, b: to.round(_wide(a) * b * scaling.scale, "rn"))
    factors = _kept_factors(d, "f32", scaling.product)
    return d.computes(compute, [(0, "f32")], factors, variant=scaling.scale)


def _kept_factors(d: Decoder, t: str, product: int) -> list[TypedOperand]:
    return [(register, t) for register in d.program.factors.get(product, ())]


def product_of(
    d: Decoder, t: str, factors: Callable[..., Sequence[np.ndarray]], variant: Hashable = None
) -> Execute:
    """It multiplies the two `factors` of its operands, and keeps them if it is part of a fusion."""
    mode, to = d.choice(*ROUNDINGS, default="rn"), _result_format(d, t)
    if isinstance(scaling := d.program.fusions.get(d.pc), Scaling):
        return _fused_scaling(d, scaling)
    multiply, kept = on_registers(d, t, _rounded("mul", to, mode)), _kept_factors(d, t, d.pc)

    def compute(*operands: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
        pair = factors(*operands)
        return (*pair, multiply(*pair)) if kept else multiply(*pair)

    sources = [(n, t) for n in range(1, len(d.operands))]
    results = [*kept, (0, t)]
    return d.computes(compute, results, sources, variant=variant, takes_scalars=_is_plain(d, t))


@instruction("mul", types=FLOATS)
def multiply(d: Decoder) -> Execute:
    return product_of(d, d.type(), lambda a, b: (a, b))


# Each as NumPy has it, and on exact fractions.
_ROUNDED: dict[str, tuple[Operation, Callable]] = {
    "mul": (operator.mul, operator.mul),
    "div": (operator.truediv, operator.truediv),
    "rcp": (np.reciprocal, lambda a: 1 / a),
    "sqrt": (np.sqrt, exact.square_root),
}


def _rounded(name: str, to: FloatFormat, mode: str) -> Operation:
    native, on_fractions = _ROUNDED[name]
    if mode == "rn" and to in (F32, F64):
        return native
    if to is F64:
        return lambda *xs: exact.by_fractions(on_fractions, xs, native(*xs), mode)
    # float64 has over twice the bits of these formats, which makes rounding twice harmless here.
    return lambda *xs: to.round(native(*map(_wide, xs)), mode)


@instruction("div", "rcp", "sqrt", types=FLOATS)
def rounded(d: Decoder) -> Execute:
    t, mode = d.type(), d.one_of(*ROUNDINGS)
    if t == "f64":
        d.ignore("ftz")  # ptxas accepts it on rcp, where it changes nothing
    return _floating(d, t, _rounded(d.name, _result_format(d, t), mode), takes_scalars=True)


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
    if np.count_nonzero(a < b) + np.count_nonzero(a > b) == a.size:  # no NaN, and no two zeros
        return np.maximum(a, b) if largest else np.minimum(a, b)
    a_is_less = (a < b) | ((a == b) & np.signbit(a))
    takes_a = np.where(np.isnan(a) | np.isnan(b), np.isnan(a) == nan_wins, a_is_less != largest)
    return np.where(takes_a, a, b)


@instruction("min", "max", types=FLOATS)
def extreme(d: Decoder) -> Execute:
    """`.abs` compares magnitudes, and `.xorsign` then gives the result the sign of a * b."""
    pick = functools.partial(extreme_of, largest=d.name == "max", nan_wins=d.flag("NaN"))
    of_magnitudes, multiplies_signs = d.flag("abs"), d.flag("xorsign")

    def compute(*operands: np.ndarray) -> np.ndarray:
        result = functools.reduce(pick, map(np.abs, operands) if of_magnitudes else operands)
        if multiplies_signs:
            return np.where(np.signbit(operands[0]) != np.signbit(operands[1]), -result, result)
        return result

    return _floating(d, d.type(), compute)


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
