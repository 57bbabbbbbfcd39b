"""Operands that find mistakes: every pair of edge values, then random ones near the edges."""

import zlib
from typing import Any

import ml_dtypes
import numpy as np

FLOAT_DTYPES: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
}
OPERANDS = 4


def generator(name: str) -> np.random.RandomState:
    """RandomState, because NumPy promises that its streams never change."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def size_of(kind: str) -> int:
    """The bytes of the register that holds an operand of this kind."""
    if kind in ("count", "lane", "angle", "pred", "tf32"):
        return 4
    if kind in ("e4m3x2", "e5m2x2"):
        return 2
    bits = int(kind.lstrip("bfsu").partition("x")[0])
    return max(2, bits // 8 * (2 if kind.endswith("x2") else 1))


def random_bits(rng: np.random.RandomState, shape: Any, size: int = 8) -> np.ndarray:
    return rng.randint(0, 2**64, shape, dtype=np.uint64) >> np.uint64(64 - 8 * size)


def random_words(name: str, count: int = 1024) -> np.ndarray:
    return random_bits(generator(name), count, 4).astype(np.uint32)


def narrowed(values: np.ndarray, dtype: Any) -> np.ndarray:
    """By way of float32: versions of ml_dtypes round float64 to bfloat16 differently."""
    return values if dtype is np.float64 else values.astype(np.float32).astype(dtype)


def operands(kind: str, count: int) -> np.ndarray:
    """[operand, thread] as uint64."""
    rng = generator(kind)
    if kind.removesuffix("x2") in FLOAT_DTYPES and kind.endswith("x2"):
        half = operands(kind.removesuffix("x2"), count)
        return half | half[:, ::-1] << np.uint64(4 * size_of(kind))
    if kind in FLOAT_DTYPES:
        return _floats(rng, FLOAT_DTYPES[kind], count)
    shape = (OPERANDS, count)
    if kind == "angle":
        return rng.uniform(-np.pi, np.pi, shape).astype("f4").view("u4").astype(np.uint64)
    if kind in ("count", "lane", "pred"):
        counts = {"count": [*range(70), 128, 255], "lane": [*range(32)], "pred": [0, 1]}[kind]
        return rng.choice(counts, shape).astype(np.uint64)
    bits = 8 * size_of(kind)
    edges = [0, 1, 2, 3, 127, 128, 255, 256, -1, -2, -128, -129, 2**15, 2**23, 2**24 + 1]
    edges += [2 ** (bits - 1), 2 ** (bits - 1) - 1, 2 ** (bits - 1) + 1]
    values = random_bits(rng, shape, bits // 8)
    values[:, ::2] >>= rng.randint(0, bits, values[:, ::2].shape).astype(np.uint64)
    return _with_edges(rng, values, np.array([edge % 2**bits for edge in edges], np.uint64))


def _with_edges(rng: np.random.RandomState, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    pairs = len(edges) ** 2
    values[0, :pairs], values[1, :pairs] = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    values[2:, :pairs] = rng.choice(edges, (OPERANDS - 2, pairs))
    return values


def _floats(rng: np.random.RandomState, dtype: Any, count: int) -> np.ndarray:
    info, unsigned = ml_dtypes.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    tiny, normal, largest = (float(x) for x in (info.smallest_subnormal, info.tiny, info.max))
    edges = [0.0, 1.0, np.inf, tiny, normal, largest]
    edges += [-x for x in edges]
    edges += [np.nan, 0.5, -2.5, 1 - float(info.epsneg), 1 + float(info.eps), normal - tiny]
    edges += [1 - float(info.eps), normal + tiny]  # their product rounds up to a normal number
    shape = (OPERANDS, count)
    # Exponents that straddle the limits of every narrower float and integer type.
    exponents = rng.choice(
        [-149, -133, -127, -25, -15, -9, -1, 0, 0, 0, 1, 3, 8, 15, 31, 63], shape
    )
    with np.errstate(all="ignore"):
        numbers = narrowed(np.ldexp(rng.uniform(-2, 2, shape), exponents), dtype)
        numbers[2, 1::4] = -numbers[0, 1::4] * numbers[1, 1::4]  # an fma that cancels
        values = numbers.view(unsigned).astype(np.uint64)
        edge_bits = np.array(edges).astype(dtype).view(unsigned).astype(np.uint64)
    values[:, 0::4] = random_bits(rng, values[:, 0::4].shape, np.dtype(dtype).itemsize)
    dropped = rng.randint(0, info.nmant, values[:, 2::4].shape).astype(np.uint64)
    values[:, 2::4] = values[:, 2::4] >> dropped << dropped  # short fractions make ties
    return _with_edges(rng, values, edge_bits)
