"""The type in which an array is shown, which the PTX does not say."""

import re
from typing import Any

import ml_dtypes
import numpy as np

from labkit.job import Binary, Job

TYPES: dict[str, np.dtype] = {
    each.name: each
    for each in map(
        np.dtype,
        [
            *"float32 int32 uint32 float16".split(),
            ml_dtypes.bfloat16,
            *"float64 int64 uint64 int16 uint16 int8 uint8".split(),
            ml_dtypes.float8_e4m3fn,
            ml_dtypes.float8_e5m2,
        ],
    )
}
# The first of these words on the line that declares a shared array.
_DECLARED_AS = {name: name for name in TYPES} | {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "unsigned short": "uint16",
    "unsigned char": "uint8",
    "unsigned long": "uint64",
    "unsigned": "uint32",
    "short": "int16",
    "char": "int8",
    "long": "int64",
    "int": "int32",
}
_WORD = re.compile(rf"\b(?:__(?:nv_)?)?({'|'.join(_DECLARED_AS)})(?:_t)?\b")


def checked_dtype(dtype: Any) -> np.dtype:
    try:
        return TYPES[dtype] if dtype in TYPES else np.dtype(dtype)
    except TypeError:
        raise ValueError(f"{dtype!r} is not a type. Some are {', '.join(TYPES)}") from None


def likely_dtype(name: str, binary: Binary, job: Job) -> np.dtype:
    """An argument's own, or what a shared array's declaration says, or else 32 bits."""
    for buffer in job.buffers:
        if buffer.name == name and buffer.owner is not None and not buffer.owner.dtype.fields:
            return buffer.owner.dtype
    declaration = re.compile(
        rf"^.*(?:__shared__.*\b{re.escape(name)}\b|\b{re.escape(name)} *=.*shared\.array).*",
        re.MULTILINE,
    )
    lines = (line for text in binary.sources.values() for line in declaration.findall(text))
    word = _WORD.search(next(lines, ""))
    return TYPES[_DECLARED_AS[word[1]] if word else "uint32"]
