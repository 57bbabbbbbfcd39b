"""Launching the three kernels of `kernels/clusters/`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from labkit.core.module import Module, compile
from labkit.core.options import whole_number
from labkit.core.tensor_maps import tensor_map
from labkit.hardware.numbers import BF16
from labkit.results import Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited
from labkit.topics.edits import Edits, edited_source

NEIGHBOURS = KERNELS / "clusters" / "neighbours.cu"
MULTICAST = KERNELS / "clusters" / "multicast.cu"
PAIR = KERNELS / "clusters" / "pair.cu"

CLUSTER_SIZES = (1, 2, 4, 8)  # those that every GPU with clusters allows, and that divide a tile
VALUES_A_BLOCK = 32  # in neighbours.cu
TILE_KEYS, SUMS_HEAD = 128, 32  # in multicast.cu
PAIR_QUERIES, PAIR_KEYS, PAIR_HEAD, PAIR_THREADS = (128, 256), (64, 128, 256), 64, 128


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    values: np.ndarray
    run: Run

    def __repr__(self) -> str:
        return f"values of shape {self.values.shape}; {self.run}"


@kept_until_edited
def _compiled(path: Path, arch: str, edits: Edits) -> Module:
    return compile(edited_source(path, edits), arch, include_dirs=[path.parent], name=path.name)


def module(path: Path, edits: Mapping[str, str] | None = None) -> Module:
    """Only the pair needs Blackwell."""
    return _compiled(path, "sm_100a" if path == PAIR else "sm_90a", tuple((edits or {}).items()))


def _one_of(name: str, value: Any, allowed: tuple[int, ...]) -> int:
    if (number := whole_number(name, value)) not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(str, allowed))}, not {number}")
    return number


def _operands(q: Any, k: Any, *names: str | int) -> tuple[np.ndarray, np.ndarray]:
    """`names` are those of the dimensions, and the last is its size."""
    q, k = np.array(q, np.float64, order="C"), np.array(k, np.float64, order="C")
    fits = all(x.ndim == len(names) and x.shape[-1] == names[-1] and x.size for x in (q, k))
    if not fits or q.shape[:-2] != k.shape[:-2]:
        shape = ", ".join(map(str, names))
        raise ValueError(f"q and k must be [{shape}] and not empty, not {q.shape} and {k.shape}")
    return q, k


def pass_round(
    values: Any, cluster: int, *, edits: Mapping[str, str] | None = None, **options: Any
) -> Result:
    """A block for each row of `values`, which gets the row of the next block of its cluster."""
    values = np.array(values, np.float32, order="C")
    if values.shape[1:] != (VALUES_A_BLOCK,):
        raise ValueError(f"need values [blocks, {VALUES_A_BLOCK}], not {values.shape}")
    out = np.full_like(values, np.nan)
    kernel = module(NEIGHBOURS, edits)["pass_round"]
    return Result(
        out, kernel(len(values), VALUES_A_BLOCK, (values, out), cluster=cluster, **options)
    )


def launch_sums(
    q: Any,
    k: Any,
    sums: Any,
    cluster: int,
    multicast: bool,
    handshake: bool,
    edits: Mapping[str, str] | None = None,
    **options: Any,
) -> Run:
    """Adds to `sums`. The arrays are float32, and may be on the device."""
    rows = TILE_KEYS // cluster if multicast else TILE_KEYS
    keys = tensor_map(k, (1, rows, SUMS_HEAD), swizzle=128)
    arguments = q, keys, k.shape[1], multicast, handshake, sums
    kernel = module(MULTICAST, edits)["softmax_sums"]
    return kernel(sums.shape[::-1], TILE_KEYS, arguments, cluster=cluster, **options)


def softmax_sums(
    q: Any,
    k: Any,
    cluster: int,
    multicast: bool = True,
    *,
    edits: Mapping[str, str] | None = None,
    **options: Any,
) -> Result:
    """For q [heads, queries, 32] and k [heads, keys, 32], each query's sum of exp(q·k / √32)."""
    q, k = (each.astype(np.float32) for each in _operands(q, k, "heads", "rows", SUMS_HEAD))
    cluster, sums = _one_of("cluster", cluster, CLUSTER_SIZES), np.zeros(q.shape[:2], np.float32)
    multicast = handshake = bool(multicast)
    return Result(sums, launch_sums(q, k, sums, cluster, multicast, handshake, edits, **options))


def pair_scores(
    q: Any,
    k: Any,
    tile_queries: int = 256,
    tile_keys: int = 128,
    *,
    edits: Mapping[str, str] | None = None,
    **options: Any,
) -> Result:
    """Round q [queries, 64] and k [keys, 64] to bf16. Each pair of blocks makes a tile of Q·Kᵀ."""
    q, k = map(BF16.round, _operands(q, k, "rows", PAIR_HEAD))
    m = _one_of("tile_queries", tile_queries, PAIR_QUERIES)
    n = _one_of("tile_keys", tile_keys, PAIR_KEYS)
    scores = np.full((len(q), len(k)), np.nan, np.float32)
    halves = (tensor_map(x, (rows // 2, PAIR_HEAD), swizzle=128) for x, rows in ((q, m), (k, n)))
    grid = 2 * math.ceil(len(q) / m), math.ceil(len(k) / n)
    kernel = module(PAIR, edits)["pair_scores"]
    arguments = *halves, scores, *scores.shape, m, n
    return Result(scores, kernel(grid, PAIR_THREADS, arguments, **options))
