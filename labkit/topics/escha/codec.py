"""The trellis code in NumPy: bits to windows, windows to weights, and weights to their places."""

from functools import cache
from typing import Any

import numpy as np

from labkit.hardware.fragments import fragment

TILE = 16
SYMBOLS = TILE * TILE
WINDOW_BITS = 16
# Each codebook's hash, as (multiplier, addend). Their order gives the ids that checkpoints use.
HASHES = {"3inst": (89226354, 64248484), "mcg": (0xCBAC1FED, 0), "mul1": (0x83DCD12D, 0)}
CODEBOOKS = tuple(HASHES)
RATES = (1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8)  # bits a weight

# Symbols lie in the order of mma.sync's B operand, two of them side by side. That is A's
# fragment, transposed, with its middle two registers exchanged.
COLUMNS, ROWS = (axis[:, [0, 1, 4, 5, 2, 3, 6, 7]].ravel() for axis in fragment(TILE, TILE))


def codebook_id(codebook: str) -> int:
    if codebook not in CODEBOOKS:
        raise ValueError(f"codebook must be one of {', '.join(CODEBOOKS)}, not {codebook!r}")
    return CODEBOOKS.index(codebook)


def bits_per_weight(code: Any) -> float:
    """An int where it is whole. Also checks that `code` has the form of one."""
    if str(getattr(code, "dtype", None)) not in ("int16", "uint16"):
        found = getattr(code, "dtype", type(code).__name__)
        raise TypeError(f"code must be an array of int16, not {found}")
    shape = tuple(code.shape)
    if len(shape) != 3 or 0 in shape or shape[2] / TILE not in RATES:
        raise ValueError(
            f"code must be [IC/16, OC/16, 16 * bits] with 1 to 8 bits, or 1.5, 2.5 or 3.5, "
            f"not {shape}"
        )
    return RATES[RATES.index(shape[2] / TILE)]


def symbol_ends(bits: float) -> np.ndarray:
    """The bit of the ring just after each symbol. With half a bit, the odd symbols are longer."""
    return ((np.arange(SYMBOLS) + 1) * bits).astype(int)


def matrix_shape(code: Any) -> tuple[int, int]:
    """(IC, OC), after the same checks."""
    bits_per_weight(code)
    return code.shape[0] * TILE, code.shape[1] * TILE


def random_code(bits: float, tiles: tuple[int, int] = (1, 1), seed: int = 0) -> np.ndarray:
    """Every bit string is a valid code."""
    shape = *tiles, int(TILE * bits)
    return np.random.default_rng(seed).integers(-(2**15), 2**15, shape, np.int16)


def flip_bit(code: np.ndarray, bit: int) -> np.ndarray:
    """A copy with one bit of the first tile's ring inverted."""
    if not 0 <= bit < (length := int(SYMBOLS * bits_per_weight(code))):
        raise ValueError(f"the ring has bits 0 to {length - 1}, not {bit}")
    flipped = code.copy()
    flipped.view(np.uint32)[0, 0, bit // 32] ^= 1 << 31 - bit % 32
    return flipped


def hashes(windows: np.ndarray, codebook: str) -> np.ndarray:
    multiplier, addend = HASHES[CODEBOOKS[codebook_id(codebook)]]
    return windows.astype(np.uint32) * np.uint32(multiplier) + np.uint32(addend)


def two_numbers(hashed: np.ndarray) -> np.ndarray:
    """The fp16 numbers that 3INST and MCG make of each hash's halves, on a last axis."""
    return (hashed & 0x8FFF8FFF ^ 0x3B603B60)[..., None].view(np.float16)


@cache
def codebook_values(codebook: str) -> np.ndarray:
    """The weight of every window. Each sum is exact in float64, so it is rounded just once."""
    hashed = hashes(np.arange(2**WINDOW_BITS), codebook)
    if codebook == "mul1":
        exact = (1024 + hashed[:, None].view(np.uint8).sum(axis=1)) * (887 / 2**17) - 10.3828125
    else:
        exact = two_numbers(hashed).sum(axis=1, dtype=np.float64)
    values = exact.astype(np.float16)
    values.flags.writeable = False
    return values


def window_span(symbol: int, bits: float) -> tuple[int, int]:
    """The first and the last bit of a symbol's window. It may start near the end of the ring."""
    end = int((symbol + 1) * bits)
    return (end - WINDOW_BITS) % int(SYMBOLS * bits), end - 1


def windows_of(code: np.ndarray) -> np.ndarray:
    """The 16 bits that end with each symbol, as [tile row, tile column, symbol]."""
    bits = bits_per_weight(code)
    words = np.ascontiguousarray(code).view(np.uint32).astype(np.uint64)
    end = symbol_ends(bits)
    word = (end - 1) // 32
    joined = np.roll(words, 1, axis=2) << 32 | words  # each word, after the one before in the ring
    return (joined[..., word] >> (32 * (word + 1) - end).astype(np.uint64)).astype(np.uint16)


def pack(symbols: np.ndarray, bits: int) -> np.ndarray:
    """The code that holds the low `bits` of each of [tile row, tile column, symbol]."""
    digits = symbols[..., None] >> np.arange(bits - 1, -1, -1) & 1
    packed = np.packbits(digits.reshape(*symbols.shape[:2], -1).astype(np.uint8), axis=2)
    return packed.view(">u4").astype(np.uint32).view(np.int16)


def to_matrix(by_symbol: np.ndarray) -> np.ndarray:
    down, across, _ = by_symbol.shape
    matrix = np.empty((down, TILE, across, TILE), by_symbol.dtype)
    matrix.swapaxes(1, 2)[..., ROWS, COLUMNS] = by_symbol
    return matrix.reshape(down * TILE, across * TILE)


def to_symbol_order(matrix: np.ndarray) -> np.ndarray:
    tiles = matrix.reshape(len(matrix) // TILE, TILE, -1, TILE).swapaxes(1, 2)
    return np.ascontiguousarray(tiles[..., ROWS, COLUMNS])


def decode(code: np.ndarray, codebook: str = "mcg") -> np.ndarray:
    """int16 [IC/16, OC/16, 16 * bits] to float16 [IC, OC]. This is the reference, in NumPy."""
    bits_per_weight(code)
    values = codebook_values(codebook)
    # A row of tiles at a time, because the windows take several times the result's memory.
    return np.concatenate([to_matrix(values[windows_of(row[None])]) for row in code])
