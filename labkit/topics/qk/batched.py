"""Batched S = scale·Q·Kᵀ through `kernels/qk/pipeline.cu`, and for one query `one_query.cu`."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.launch import Kernel, default_arch, gpu_for
from labkit.core.module import compile
from labkit.core.options import whole_number
from labkit.core.tensor_maps import tensor_map
from labkit.hardware.numbers import BF16
from labkit.hardware.targets import WARP
from labkit.results import Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited
from labkit.topics.arrays import array_module, loadable, with_stream
from labkit.topics.constants import compile_with_constants
from labkit.topics.edits import Edits, edited_source
from labkit.topics.qk.product import FAMILY_OF_ARCH, HEAD_SIZES, THREADS, TILE_KEYS, TILE_QUERIES

PIPELINE = KERNELS / "qk" / "pipeline.cu"
STEPS = ("one tile", "swizzle", "TMA", "stages", "warp roles", "epilogue")
TMA, STAGES, ROLES, EPILOGUE = range(2, 6)
MAX_LENGTH = 2**30
_ONE_QUERY_THREADS = 256
_PROBLEM = np.dtype([("queries", "i4"), ("keys", "i4"), ("tiles_per_block", "i4"), ("scale", "f4")])
_NO_MAP = np.zeros(1, "V128")[0]


@dataclass(frozen=True, eq=False, repr=False)
class BatchedScores:
    values: Any  # float32 [batch, query, key]
    run: Run
    q: Any  # the operands as the kernel had them, in bf16
    k: Any
    scale: float

    def __repr__(self) -> str:
        return f"scores of shape {self.values.shape}; {self.run}"


def batched_scores(
    q: Any,
    k: Any,
    scale: float | None = None,
    *,
    arch: str | None = None,
    step: int | None = None,
    tiles_per_block: int = 2,
    edits: Mapping[str, str] | None = None,
    **options: Any,
) -> BatchedScores:
    """Round q [batch, queries, head] and k [batch, keys, head] to bf16, and multiply them.

    Any leading dimensions are the batch. `scale` is 1/√head by default. `step` runs the pipeline
    as it stands at that place in `STEPS`, instead of the best kernel for the shape. Once there
    is a ring, a block takes `tiles_per_block` tiles of keys. `edits` replaces text in the
    pipeline's source. The other options are those of a launch.
    """
    if arch is None:
        arch = default_arch() if default_arch() in FAMILY_OF_ARCH else "sm_100a"
    if arch not in FAMILY_OF_ARCH:
        raise ValueError(f"arch must be 'sm_100a' (tcgen05) or 'sm_90a' (wgmma), not {arch!r}")
    xp = array_module(q, k)
    q, k = _bf16(xp, q), _bf16(xp, k)
    _check_shapes(q.shape, k.shape)
    (queries, head), keys = q.shape[-2:], k.shape[-2]
    scale = 1 / math.sqrt(head) if scale is None else scale
    if not isinstance(scale, numbers.Real) or not abs(float(scale)) < 2.0**127:
        raise ValueError(f"scale must be a finite float32, not {scale!r}")
    tiles = whole_number("tiles_per_block", tiles_per_block, least=1, most=MAX_LENGTH // TILE_KEYS)
    # The TMA stores only rows that are whole units of 16 bytes.
    last = EPILOGUE if keys % 4 == 0 else ROLES
    if step is not None and whole_number("step", step, most=EPILOGUE) > last:
        raise ValueError(f"the epilogue's TMA store needs a multiple of 4 keys, not {keys}")

    values = xp.empty((*q.shape[:-1], keys), np.float32)
    if xp is np:
        values.fill(np.nan)
    options = with_stream(xp, options) if gpu_for(arch, "auto") else options
    batches = math.prod(q.shape[:-2])
    arrays = [each.reshape(batches, *each.shape[-2:]) for each in (q, k, values)]
    if queries == 1 and step is None and not edits:
        grid = batches * math.ceil(keys / _ONE_QUERY_THREADS)
        kernel = _one_query(head, arch)
        run = kernel(grid, _ONE_QUERY_THREADS, (*arrays, keys, scale), **options)
    else:
        step = last if step is None else step
        compiled = _compiled(head, arch, step, tuple((edits or {}).items()))
        run = _pipeline(*compiled, arrays, float(scale), step, tiles, options)
    return BatchedScores(values, run, q, k, float(scale))


def _bf16(xp: Any, values: Any) -> Any:
    values = xp.asarray(values)
    if xp is not np and values.dtype.str == "|V2":  # how torch describes bf16
        values = values.view(BF16.dtype)
    if values.dtype != BF16.dtype and not np.can_cast(values.dtype, np.float64):
        raise TypeError(f"the operands must be real numbers, not {values.dtype}")
    if xp is np and values.dtype != BF16.dtype:
        values = BF16.round(values.astype(np.float64))
    return loadable(xp, values, BF16.dtype) if values.ndim else values


def _check_shapes(q: tuple[int, ...], k: tuple[int, ...]) -> None:
    if min(len(q), len(k)) < 2 or q[:-2] != k[:-2] or q[-1] != k[-1]:
        raise ValueError(
            f"need q [batch, queries, head] and k [batch, keys, head], not {q} and {k}"
        )
    if q[-1] not in HEAD_SIZES:
        raise ValueError(f"the head size must be 64 or 128, not {q[-1]}")
    if max(q[-2], k[-2]) > MAX_LENGTH:
        raise ValueError(f"there can be at most {MAX_LENGTH:,} queries or keys")
    if 0 in q + k:
        raise ValueError(f"there is nothing to multiply in the shapes {q} and {k}")


@kept_until_edited
def _one_query(head: int, arch: str) -> Kernel:
    name = f"one_query<{head}>"
    return compile(PIPELINE.with_name("one_query.cu"), arch, instantiate=[name])[name]


@kept_until_edited
def _compiled(head: int, arch: str, step: int, edits: Edits) -> tuple[Kernel, int]:
    """The kernel, and the shared memory that it says it needs."""
    name = f"pipeline<{head}>"
    module, (shared_bytes,) = compile_with_constants(
        edited_source(PIPELINE, edits),
        [f"SHARED_BYTES<{head}>"],
        arch,
        defines={"STEP": step},
        instantiate=[name],
        include_dirs=[PIPELINE.parent],
        name=PIPELINE.name,
    )
    return module[name], shared_bytes


def _pipeline(
    kernel: Kernel,
    shared_bytes: int,
    arrays: list[Any],
    scale: float,
    step: int,
    tiles: int,
    options: dict[str, Any],
) -> Run:
    q, k, s = arrays
    batches, queries, keys = s.shape
    maps: list[Any] = [_NO_MAP] * 3
    if step >= TMA:
        maps[0] = tensor_map(q, (1, TILE_QUERIES, 64), swizzle=128)
        maps[1] = tensor_map(k, (1, TILE_KEYS, 64), swizzle=128)
    if step >= EPILOGUE:
        maps[2] = tensor_map(s, (1, 16, 32), swizzle=128)
    tiles = tiles if step >= STAGES else 1
    grid = batches * math.ceil(queries / TILE_QUERIES) * math.ceil(keys / (tiles * TILE_KEYS))
    problem = np.array([(queries, keys, tiles, scale)], _PROBLEM)[0]
    threads = THREADS + WARP * (step >= ROLES)
    return kernel(grid, threads, (*arrays, *maps, problem), shared_bytes, **options)
