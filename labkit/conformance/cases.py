"""The cases that Hopper can run, each a function from launch options to arrays of result bits."""

import functools
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from labkit.conformance import inputs, math_library, programs, scalar, tensors
from labkit.conformance.kernels import cuda_kernel
from labkit.conformance.matrices import double_words, mma_words, wgmma_words
from labkit.conformance.outcome import Case, Outcome, axes, digest
from labkit.core.module import Module, load_ptx

THREADS = 768  # for each scalar form: up to 20 x 20 pairs of edge values, and the rest random


def _retargeted(ptx: str, arch: str) -> Module:
    return load_ptx(ptx.replace(".target sm_90", f".target {arch}"))


def scalar_family(
    family: str, count: int = THREADS, arch: str = "sm_90a", **options: Any
) -> Outcome:
    ptx, table, forms = scalar.build(family, count)
    out = np.zeros((len(forms), count), np.uint64)
    run = _retargeted(ptx, arch)["forms"](count // 128, 128, (table, out), **options)
    results = {
        text: row.astype(f"u{inputs.size_of(kinds[0])}")
        for (text, kinds), row in zip(forms, out, strict=True)
    }
    operands, kinds_of = functools.cache(lambda kind: inputs.operands(kind, count)), dict(forms)

    def place(form: str, index: tuple[int, ...]) -> str:
        given = (operands(kind)[n][index] for n, kind in enumerate(kinds_of[form][1:]))
        return f"thread {index[0]}, register d, from {' '.join(map(hex, given))}"

    return Outcome(results, digest(table), run, place)


def random_programs(
    seeds: Iterable[int] = range(programs.RECORDED), arch: str = "sm_90a", **options: Any
) -> Outcome:
    results, texts = {}, ""
    for seed in seeds:
        ptx, table = programs.build(seed)
        out = np.zeros((programs.KEPT, programs.THREADS), np.uint64)
        run = _retargeted(ptx, arch)["program"](1, programs.THREADS, (table, out), **options)
        results[f"seed {seed}"], texts = out, texts + ptx
    return Outcome(results, digest(np.bytes_(texts)), run, axes("register %sum", "thread"))


def kernel_cases(
    target: str, file: str, names: str, *launch: Any, **options: Any
) -> dict[str, Case]:
    return {
        name: Case(partial(cuda_kernel, file, name, *launch, **options), (target,))
        for name in names.split()
    }


_MMA, _WGMMA = (8, 128, mma_words), (8, 128, wgmma_words)
_OLDER_FAMILIES = {"bits": "sm_75", "single": "sm_80", "double": "sm_75"}
FILES = """
    threads memory library matrix wmma rare_wmma copies tensors clusters reductions sparse rare
""".split()
CASES: dict[str, Case] = {
    **{
        family: Case(partial(scalar_family, family), (_OLDER_FAMILIES.get(family, "sm_90"),))
        for family in scalar.FAMILIES
    },
    **{
        family: Case(partial(scalar_family, family, 512), ("sm_90",))
        for family in scalar.RARE_FAMILIES
    },
    **kernel_cases("sm_90", "rare", "stack heap short_addresses rare_registers extreme_atomics"),
    **kernel_cases("sm_90", "threads", "geometry", (2, 2, 2), (5, 3, 3)),
    **kernel_cases("sm_90", "threads", "control shuffles votes barriers early_exit"),
    **kernel_cases("sm_90", "memory", "spaces atomics_alone atomics_contended vector_atomics"),
    **kernel_cases("sm_90", "memory", "mbarriers"),
    **kernel_cases("sm_90", "memory", "printing", 1, 1),
    **kernel_cases("sm_75", "library", "exact_functions approximate_functions"),
    **kernel_cases("sm_75", "library", "grid_barrier", (3, 2), 96, cooperative=True),
    **kernel_cases("sm_90", "matrix", "move_matrices transpose_registers", 1, 32),
    **kernel_cases("sm_90", "matrix", "register_pool", 2, 256),
    **kernel_cases("sm_80", "matrix", "mma_f16 mma_bf16 mma_tf32 mma_int8", *_MMA),
    **kernel_cases("sm_89", "matrix", "mma_fp8", *_MMA),
    **kernel_cases("sm_90a", "matrix", "wgmma_f16 wgmma_bf16 wgmma_tf32", *_WGMMA),
    **kernel_cases("sm_90a", "matrix", "wgmma_fp8 wgmma_int8", *_WGMMA),
    **kernel_cases("sm_80", "wmma", "wmma_f16 wmma_bf16 wmma_tf32 wmma_int8", 2, 32, mma_words),
    **kernel_cases("sm_80", "rare_wmma", "wmma_mixed_f16", 3, 32, mma_words),
    **kernel_cases("sm_80", "rare_wmma", "wmma_f64", 4, 32, double_words),
    **kernel_cases("sm_80", "rare_wmma", "wmma_int4 wmma_bits", 2, 32),
    **kernel_cases("sm_80", "matrix", "mma_bits", 1, 64),
    **kernel_cases("sm_80", "matrix", "mma_quad_pairs_f16", *_MMA),
    **kernel_cases("sm_90a", "matrix", "wgmma_bits", *_WGMMA),
    **kernel_cases("sm_80", "sparse", "mma_sparse_f16 mma_sparse_bf16 mma_sparse_tf32", *_MMA),
    **kernel_cases("sm_80", "sparse", "mma_sparse_int8 mma_int4", *_MMA),
    **kernel_cases("sm_89", "sparse", "mma_sparse_fp8", *_MMA),
    **kernel_cases("sm_90", "sparse", "mma_f64", 1, 128, double_words),
    **kernel_cases("sm_90a", "sparse", "wgmma_sparse_f16 wgmma_sparse_tf32", *_WGMMA),
    **kernel_cases("sm_90a", "sparse", "wgmma_sparse_fp8 wgmma_sparse_int8", *_WGMMA),
    **kernel_cases("sm_90", "copies", "async_copies bulk_copies"),
    **kernel_cases("sm_90", "clusters", "cluster_of_one wide_registers", 3, 32),
    **kernel_cases("sm_90", "clusters", "cluster_by_launch", (4, 2, 4), 8, cluster=(2, 1, 4)),
    **kernel_cases("sm_90", "clusters", "cluster_by_directive", (4, 6, 2), 8),
    **kernel_cases("sm_90", "clusters", "distributed_memory", 8, 64),
    **kernel_cases("sm_90", "clusters", "remote_mbarriers", 6, 32),
    **kernel_cases("sm_90", "clusters", "cluster_copies", (4, 2), 32),
    "tensor_copies": Case(partial(tensors.copied, tensors.TILES), ("sm_90",)),
    "tensor_steps": Case(partial(tensors.copied, tensors.STEPS), ("sm_90",)),
    "tensor_im2col": Case(partial(tensors.copied, tensors.IM2COL), ("sm_90",)),
    "tensor_interleaved": Case(partial(tensors.copied, tensors.INTERLEAVED), ("sm_90",)),
    "tensor_interleaved_im2col": Case(
        partial(tensors.copied, tensors.INTERLEAVED_IM2COL), ("sm_90",)
    ),
    "tensor_interleaved_bits": Case(
        partial(tensors.encoded, tensors.INTERLEAVED + tensors.INTERLEAVED_IM2COL), ("sm_90",)
    ),
    "tensor_multicast": Case(tensors.multicast, ("sm_90",)),
    "tensor_map_bits": Case(partial(tensors.encoded, tensors.ON_HOPPER), ("sm_90",)),
    "bulk_reductions": Case(tensors.reductions, ("sm_90",)),
    **{
        name: Case(partial(math_library.evaluated, name), ("sm_90",))
        for name in math_library.LIBRARIES
    },
    "random_programs": Case(random_programs, ("sm_90",)),
}
