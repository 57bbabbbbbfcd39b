"""S = scale·Q·Kᵀ through `kernels/qk/scores.cu`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.module import Module, compile
from labkit.hardware.descriptors import MAJORS, MatrixDescriptor
from labkit.hardware.numbers import BF16
from labkit.results import Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited

SOURCE = KERNELS / "qk" / "scores.cu"
HEAD_SIZES = (64, 128)
TILE_QUERIES, TILE_KEYS, THREADS = 128, 64, 128
FAMILY_OF_ARCH = {"sm_100a": "tcgen05", "sm_90a": "wgmma"}
_ALIGNMENT_SLACK = 1024


@dataclass(frozen=True)
class Claim:
    """What to tell the tensor core about the keys, true or not. Offsets are in bytes."""

    lbo: int
    sbo: int
    swizzle: int = 0
    major: str = "K"


@dataclass(frozen=True, eq=False)
class Scores:
    values: np.ndarray  # [query, key]; NaN where the kernel wrote nothing
    run: Run
    q: np.ndarray  # the operands as the kernel had them, in bf16
    k: np.ndarray
    scale: float
    q_descriptor: int  # as the kernel built them, for its first step along K
    k_descriptor: int


@kept_until_edited
def module(arch: str) -> Module:
    if arch not in FAMILY_OF_ARCH:
        raise ValueError(f"arch must be 'sm_100a' (tcgen05) or 'sm_90a' (wgmma), not {arch!r}")
    return compile(SOURCE, arch, instantiate=[f"scores<{size}>" for size in HEAD_SIZES])


def scores(
    q: np.ndarray,
    k: np.ndarray,
    scale: float | None = None,
    *,
    arch: str = "sm_100a",
    swizzle: int = 0,
    major: str = "K",
    claim: Claim | None = None,
    **launch_options: Any,
) -> Scores:
    """Round q [queries, head] and k [keys, head] to bf16, and multiply them on the tensor cores.

    `swizzle` and `major` say how the tiles are stored. `scale` is 1/√head by default.
    """
    q, k = (BF16.round(np.ascontiguousarray(matrix, np.float64)) for matrix in (q, k))
    if q.ndim != 2 or k.ndim != 2 or q.shape[1] != k.shape[1] or not (q.size and k.size):
        raise ValueError(
            f"need non-empty q [queries, head] and k [keys, head], not {q.shape} and {k.shape}"
        )
    (queries, head), keys = q.shape, len(k)
    if head not in HEAD_SIZES:
        raise ValueError(f"the head size must be 64 or 128, not {head}")
    scale = 1 / math.sqrt(head) if scale is None else scale
    stored = _strides(Claim(0, 0, swizzle, major))

    values = np.full((queries, keys), np.nan, np.float32)
    descriptors = np.zeros(2, np.uint64)
    claimed = _strides(claim) if claim else None
    run = module(arch)[f"scores<{head}>"](
        (math.ceil(keys / TILE_KEYS), math.ceil(queries / TILE_QUERIES)),
        THREADS,
        (q, k, values, queries, keys, scale, *stored[2:], claimed, descriptors),
        shared_mem=(TILE_QUERIES + TILE_KEYS) * head * q.itemsize + _ALIGNMENT_SLACK,
        **launch_options,
    )
    return Scores(values, run, q, k, scale, *descriptors.tolist())


def _strides(claim: Claim) -> np.ndarray:
    """The kernel's `Strides` struct."""
    MatrixDescriptor(0, claim.lbo, claim.sbo, claim.swizzle)  # refuses what has no encoding
    if claim.major not in MAJORS:
        raise ValueError(f"major must be 'K' or 'MN', not {claim.major!r}")
    return np.array([claim.lbo, claim.sbo, claim.swizzle, MAJORS.index(claim.major)], np.int32)
