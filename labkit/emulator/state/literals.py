"""PTX's types as NumPy's, and its constants as values."""

import re
from functools import cache, lru_cache

import numpy as np

from labkit.hardware.numbers import FORMATS
from labkit.ptx.constants import evaluate

DTYPES: dict[str, np.dtype] = {
    "pred": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{name: number_format.dtype for name, number_format in FORMATS.items()},
    # A packed pair travels as plain bits.
    **{f"{name}x2": np.dtype(f"u{2 * FORMATS[name].dtype.itemsize}") for name in list(FORMATS)[1:]},
    "e2m1x2": np.dtype("u1"),
    "e2m1x4": np.dtype("u2"),
    **{f"{name}x4": np.dtype("u4") for name in ("e2m3", "e3m2", "e4m3", "e5m2")},
    "b128": np.dtype("V16"),
    "s16x2": np.dtype("u4"),
    "u16x2": np.dtype("u4"),
}


@cache
def bits_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind == "b" or dtype.itemsize > 8 else np.dtype(f"u{dtype.itemsize}")


def integer(text: str) -> int:
    """An integer, or a constant expression such as `4*8+16`."""
    if text.isdecimal() and (text[0] != "0" or text == "0"):  # a table can have a million of these
        return int(text)
    if isinstance(value := _number(text), float):
        raise NotImplementedError(f"the operand {text}")
    return value


def _number(text: str) -> int | float:
    try:
        return evaluate(text)
    except ValueError:
        raise NotImplementedError(f"the operand {text}") from None


@lru_cache(4096)
def literal(text: str, ptx_type: str) -> np.ndarray:
    """A constant as a 0-d array of this type, which its callers share."""
    dtype = DTYPES[ptx_type]
    if match := re.fullmatch(r"(-?)0[fFdD]([\da-fA-F]{8}|[\da-fA-F]{16})", text):
        size = len(match[2]) // 2
        bits = int(match[2], 16) ^ (bool(match[1]) << 8 * size - 1)
        value = np.array(bits, f"u{size}").view(f"f{size}")
    elif isinstance(number := _number(text), float):
        value = np.array(number)
    elif ptx_type in FORMATS or ptx_type == "pred":
        return np.array(number).astype(dtype)
    else:
        return np.array(number % 2**64, np.uint64).astype(dtype)
    if ptx_type not in FORMATS and dtype.itemsize == 1:
        raise NotImplementedError(f"the number {text} as a .{ptx_type}")
    return value.astype(dtype if ptx_type in FORMATS else f"f{dtype.itemsize}").view(dtype)
