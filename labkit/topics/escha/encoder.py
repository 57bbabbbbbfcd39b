"""From weights to a code: a tail-biting Viterbi search, and the rotations that prepare for it."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np

from labkit.core.options import whole_number
from labkit.support.loops import cached_njit
from labkit.topics.escha import codec
from labkit.topics.escha.codec import SYMBOLS, TILE, WINDOW_BITS
from labkit.topics.escha.kernels import RUN
from labkit.topics.escha.layer import Linear, hadamard

MAX_WEIGHTS = 2**22  # a minute or two of searching on two cores
FACTORS = (0.8, 0.9, 1.0)  # of the codebook's spread; more bits do better with a narrower input
_SAMPLE_TILES = 8
_FREE = -1


@numba.njit(fastmath=True)
def _advance(
    cost: np.ndarray, values: np.ndarray, target: float, best: np.ndarray, chosen: np.ndarray
) -> None:
    """One step. `values` is [top, row, column], and `cost` broadcasts along one of the last two."""
    best[:] = 3e38
    by_column = cost.shape[2] > 1
    for row in range(values.shape[1]):
        for top in range(len(values)):
            mark, by_row = np.uint8(top), cost[top, 0 if by_column else row, 0]
            for n in range(values.shape[2]):
                miss, least = values[top, row, n] - target, best[row, n]
                total = (cost[top, 0, n] if by_column else by_row) + miss * miss
                # Tops only rise, so this needs no branch, which would stop vectorising.
                chosen[row, n] = max(chosen[row, n], np.uint8(mark * (total < least)))
                best[row, n] = min(total, least)


@numba.njit
def _viterbi(targets: np.ndarray, values: np.ndarray, bits: int, end_node: int) -> np.ndarray:
    """The windows whose values are nearest to `targets`, starting and ending at `end_node`.

    A node is the bits that two windows share. Window w leads from node w >> bits to w % nodes.
    So a window has top, middle and low bits, and leads from (top, middle) to (middle, low).
    """
    nodes, fan = 1 << (WINDOW_BITS - bits), 1 << bits
    middles = nodes // fan
    is_turned = values.shape[1] != middles
    cost = np.full(nodes, np.float32(0 if end_node == _FREE else 1e30), np.float32)
    cost[end_node] = 0
    origins = cost.reshape((fan, 1, middles) if is_turned else (fan, middles, 1))
    best = np.empty(values.shape[1:], np.float32)
    top_bits = np.zeros((SYMBOLS, *best.shape), np.uint8)  # of the best window into each node
    for t in range(SYMBOLS):
        _advance(origins, values, targets[t], best, top_bits[t])
        for low in range(fan):
            for middle in range(middles):
                cost[middle * fan + low] = best[low, middle] if is_turned else best[middle, low]

    windows = np.empty(SYMBOLS, np.int64)
    node = int(np.argmin(cost)) if end_node == _FREE else end_node
    for t in range(SYMBOLS - 1, -1, -1):
        middle, low = divmod(node, fan)
        top = top_bits[t, low, middle] if is_turned else top_bits[t, middle, low]
        windows[t] = int(top) * nodes + node
        node = windows[t] >> bits
    return windows


@partial(cached_njit, nogil=True)
def _close_ring(targets: np.ndarray, values: np.ndarray, bits: int) -> np.ndarray:
    """A search begun half way round finds a good node for the seam. A second keeps to it."""
    half = SYMBOLS // 2
    turned = _viterbi(np.concatenate((targets[half:], targets[:half])), values, bits, int(_FREE))
    return _viterbi(targets, values, bits, turned[half] >> bits)


def _by_parts(values: np.ndarray, bits: int) -> np.ndarray:
    """As [top, middle, low], or [top, low, middle] if that gives the inner loop a longer run."""
    table = values.astype(np.float32).reshape(1 << bits, -1, 1 << bits)
    return table.swapaxes(1, 2).copy() if table.shape[1] > table.shape[2] else table


def _checked(matrix: np.ndarray, multiple: int, bits: int) -> np.ndarray:
    if whole_number("bits", bits, least=1) > 8:
        raise ValueError(f"bits must be from 1 to 8, not {bits}")
    shape = np.shape(matrix)
    if len(shape) != 2 or 0 in shape or shape[0] % multiple or shape[1] % multiple:
        raise ValueError(f"the matrix's two sizes must be multiples of {multiple}, not {shape}")
    if shape[0] * shape[1] > MAX_WEIGHTS:
        raise ValueError(f"{shape} is past the limit of {MAX_WEIGHTS} weights; encode it in slices")
    matrix = np.asarray(matrix, np.float64)
    if not np.isfinite(matrix).all():
        raise ValueError("the matrix has values that are not finite")
    return matrix


def encode(inner: np.ndarray, bits: int, codebook: str = "mcg") -> np.ndarray:
    """The code whose `decode` is nearest to `inner`, which should have the codebook's spread."""
    inner = _checked(inner, TILE, bits)
    values = _by_parts(codec.codebook_values(codebook), bits)
    if np.abs(inner).max() > 1000:
        raise ValueError("the codebook's values are within ±4: scale the matrix, or use `quantize`")
    targets = codec.to_symbol_order(inner.astype(np.float32))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        windows = list(
            pool.map(lambda t: _close_ring(t, values, int(bits)), targets.reshape(-1, SYMBOLS))
        )
    return codec.pack(np.reshape(windows, targets.shape), bits)


def quantize(weight: np.ndarray, bits: int, codebook: str = "mcg", seed: int = 0) -> Linear:
    """A layer for W [inputs, outputs]. Random signs and rotations first make W nearly Gaussian."""
    weight, rng = _checked(weight, RUN, bits), np.random.default_rng(seed)

    def signed_rms(matrix: np.ndarray) -> np.ndarray:
        return np.sqrt((matrix**2).mean(axis=0)) * rng.choice([-1, 1], matrix.shape[1])

    def divided(matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return matrix / np.where(scale == 0, 1, scale)  # a pruned channel stays zero

    scale_out = signed_rms(weight)
    turned = hadamard(divided(weight, scale_out)).T
    scale_in = signed_rms(turned)
    inner = hadamard(divided(turned, scale_in)).T

    def sample_error(spread: float) -> float:
        sample = inner[:TILE, : _SAMPLE_TILES * TILE]
        decoded = codec.decode(encode(sample * spread, bits, codebook), codebook)
        return float(np.linalg.norm(decoded / spread - sample))

    spread = min(
        codec.codebook_values(codebook).std(dtype=np.float64) * np.array(FACTORS), key=sample_error
    )
    code = encode(inner * spread, bits, codebook)
    return Linear(code, scale_in / spread, scale_out, weight.shape[0], weight.shape[1], codebook)


def sample_weights() -> np.ndarray:
    """128 x 128 real weights of all-MiniLM-L6-v2 (Apache-2.0); see `data/SOURCES.md`."""
    return np.load(Path(__file__).with_name("data") / "minilm_slice.npy").astype(np.float64)
