"""Floating-point formats, and rounding to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

_ROUND_TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


@dataclass(frozen=True)
class FloatFormat:
    dtype: np.dtype
    fraction_bits: int
    min_exponent: int  # of the smallest normal number
    largest: float
    nan_bits: int  # the one NaN that arithmetic produces
    flushes: bool = False  # a result that rounds to less than the smallest normal number is zero

    @property
    def bits_dtype(self) -> np.dtype:
        return np.dtype(f"u{self.dtype.itemsize}")

    def flushing(self, flushes: bool) -> "FloatFormat":
        return replace(self, flushes=True) if flushes else self

    def exponent(self, values: np.ndarray) -> np.ndarray:
        """The power of two that each value is stored with: subnormals share the lowest."""
        return np.maximum(np.frexp(values)[1] - 1, self.min_exponent)

    def round(self, values: np.ndarray, mode: str = "rn") -> np.ndarray:
        """Round float64 values to this format, once, in one of PTX's rounding modes."""
        if mode == "rn" and (self is F32 or self is F16 or self is F64):
            return self.canonical(values.astype(self.dtype))
        exponent = np.frexp(values)[1] - 1 if self.flushes else self.exponent(values)
        last_place = exponent - self.fraction_bits
        rounded = np.ldexp(round_to_integer(np.ldexp(values, -last_place), mode), last_place)
        overflowed = np.isfinite(values) & (np.abs(rounded) > self.largest)
        if overflowed.any():
            highest = self.largest if mode in ("rz", "rm") else np.inf
            lowest = -self.largest if mode in ("rz", "rp") else -np.inf
            rounded = np.where(overflowed, np.where(values > 0, highest, lowest), rounded)
        return self.canonical((self.flush(rounded) if self.flushes else rounded).astype(self.dtype))

    def canonical(self, values: np.ndarray) -> np.ndarray:
        """Replace each NaN by the GPU's own. Double precision only makes it quiet."""
        is_nan = np.isnan(values)
        if not np.count_nonzero(is_nan):
            return values
        bits = values.view(self.bits_dtype)
        nan = bits | self.nan_bits if self is F64 else self.nan_bits
        return np.where(is_nan, nan, bits).view(self.dtype)

    def flush(self, values: np.ndarray) -> np.ndarray:
        """Turn subnormals into zeros of the same sign, as `.ftz` does."""
        is_tiny = np.abs(values) < 2.0**self.min_exponent
        if not np.count_nonzero(is_tiny):
            return values
        return np.where(is_tiny, np.copysign(np.zeros_like(values), values), values)


def round_to_integer(values: np.ndarray, mode: str) -> np.ndarray:
    return _ROUND_TO_INTEGER[mode](values)


def _format(scalar: type, nan_bits: int) -> FloatFormat:
    info = ml_dtypes.finfo(scalar)
    return FloatFormat(np.dtype(scalar), info.nmant, info.minexp, float(info.max), nan_bits)


F64 = _format(np.float64, 0x7FF8_0000_0000_0000)
F32 = _format(np.float32, 0x7FFF_FFFF)
F16 = _format(np.float16, 0x7FFF)
BF16 = _format(ml_dtypes.bfloat16, 0x7FFF)
E4M3 = _format(ml_dtypes.float8_e4m3fn, 0x7F)
E5M2 = _format(ml_dtypes.float8_e5m2, 0x7F)
# These three have neither infinity nor NaN, and a conversion turns NaN into their largest number.
E2M1 = _format(ml_dtypes.float4_e2m1fn, 0x7)
E2M3 = _format(ml_dtypes.float6_e2m3fn, 0x1F)
E3M2 = _format(ml_dtypes.float6_e3m2fn, 0x1F)
UE8M0 = _format(ml_dtypes.float8_e8m0fnu, 0xFF)  # only powers of two: no sign, and no zero
TF32 = FloatFormat(F32.dtype, 10, F32.min_exponent, (2 - 2**-10) * 2.0**127, 0x7FFF_E000)

FORMATS = {
    "f64": F64,
    "f32": F32,
    "tf32": TF32,
    "f16": F16,
    "bf16": BF16,
    "e4m3": E4M3,
    "e5m2": E5M2,
    "e2m1": E2M1,
    "e2m3": E2M3,
    "e3m2": E3M2,
    "ue8m0": UE8M0,
    "ue4m3": E4M3,  # whose sign is not used
}
