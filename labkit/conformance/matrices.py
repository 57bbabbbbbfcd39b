"""Operands and descriptors for the tensor cores' cases."""

import ml_dtypes
import numpy as np

from labkit.conformance import inputs


def numbers(name: str, count: int) -> np.ndarray:
    """Sums that are inexact. Later values range more widely, and the last are any bits at all."""
    if not name.endswith("f16"):
        return _other_words(name, count)
    rng = inputs.generator(name)
    dtype = ml_dtypes.bfloat16 if name.endswith("bf16") else np.float16
    values = rng.uniform(-1, 1, 2 * count)
    if name.startswith("mma"):
        reach = np.linspace(0, 90 if dtype is ml_dtypes.bfloat16 else 14, len(values))
        values = np.ldexp(values, (rng.uniform(-1, 0.7, len(values)) * reach).astype(int))
        values[rng.uniform(size=len(values)) < 0.1] = 0
    words = inputs.narrowed(values, dtype).view(np.uint32)
    if name.startswith("mma"):
        words[-768:] = inputs.random_words(name)[:768]
    return words


def _other_words(name: str, count: int) -> np.ndarray:
    """For tf32, fp8 and int8: first moderate numbers, then wide ones, and for mma any bits."""
    rng, kind = inputs.generator(name), name.rpartition("_")[2]
    words = inputs.random_bits(rng, count, 4).astype(np.uint32)
    tame = count - 768 * name.startswith("mma")
    if kind == "tf32":
        reach = np.linspace(0, 40 if name.startswith("mma") else 6, tame)
        values = np.ldexp(rng.uniform(-1, 1, tame), (rng.uniform(-1, 1, tame) * reach).astype(int))
        words[:tame] = values.astype(np.float32).view(np.uint32)
        words[-9:-1:2] |= np.uint32(0x7F80_0001 * name.startswith("mma"))
    if kind == "fp8":  # no NaN or infinity in either format
        codes = words[:tame].view(np.uint8)
        codes[codes & 0x7C == 0x7C] &= 0xBF
        codes[: len(codes) // 3] &= 0xBF
    return words


def mma_words(name: str) -> np.ndarray:
    return numbers(name, 12 * 1024)


def double_words(name: str) -> np.ndarray:
    """16 doubles a thread, for four warps. The third's range widely, and the last's overflow."""
    rng, reach = inputs.generator(name), np.repeat([0, 8, 60, 600], 16 * 32)
    exponents = (rng.uniform(-1, 1, len(reach)) * reach).astype(int)
    return np.ldexp(rng.uniform(-1, 1, len(reach)), exponents).view(np.uint32)


def _descriptor(rng: np.random.RandomState, mode: int, base_offset: int) -> int:
    """Any strides at all, and a start that K steps would give. Fields count 16 bytes."""
    line = (1, 8, 4, 2)[mode]
    lbo, sbo = rng.randint(0, 17, 2) * 8 if mode else rng.randint(0, 129, 2)
    start = (
        64 * rng.randint(0, 8) + 8 * base_offset + (rng.randint(0, line // 2) * 2 if mode else 3)
    )
    return int(start) | int(lbo) << 16 | int(sbo) << 32 | base_offset << 49 | mode << 62


def descriptor_pairs(name: str) -> list[tuple[int, int]]:
    rng = inputs.generator(name + " descriptors")
    pairs = [(mode, mode, 0) for mode in range(4)] + [(0, 1, 0), (2, 3, 0), (1, 2, 3), (3, 1, 5)]
    return [(_descriptor(rng, a, base), _descriptor(rng, b, base)) for a, b, base in pairs]


def wgmma_words(name: str) -> np.ndarray:
    descriptors = np.array(descriptor_pairs(name), np.uint64).ravel()
    return np.concatenate([numbers(name, 8192), descriptors.view(np.uint32)])
