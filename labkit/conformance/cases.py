"""The cases that Hopper can run, each a function from launch options to arrays of result bits."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from labkit.conformance import inputs, programs, scalar
from labkit.conformance.matrices import mma_words, wgmma_words
from labkit.conformance.outcome import Case, Outcome, axes, digest
from labkit.core.module import Module, compile, load_ptx
from labkit.core.tensor_maps import tensor_map
from labkit.support.paths import KERNELS

THREADS = 768  # for each scalar form: up to 20 x 20 pairs of edge values, and the rest random
UNWRITTEN = 0xDEAD_DEAD_DEAD_DEAD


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


@functools.cache
def module(file: str, arch: str = "sm_90a") -> Module:
    return compile(KERNELS / "conformance" / f"{file}.cu", arch)


def cuda_kernel(
    file: str,
    name: str,
    grid: Any = 2,
    block: Any = 128,
    make_input: Callable[[str], np.ndarray] = inputs.random_words,
    arch: str = "sm_90a",
    **options: Any,
) -> Outcome:
    words = make_input(name)
    out = np.full((160, np.prod(grid) * np.prod(block)), UNWRITTEN, np.uint64)
    run = module(file, arch)[name](grid, block, (words, out), shared_mem=256, **options)
    results = {name: out[(out != UNWRITTEN).any(axis=1)]}
    if run.stdout:
        results["stdout"] = np.frombuffer(run.stdout.encode(), np.uint8)

    def place(result: str, index: tuple[int, ...]) -> str:
        if result == "stdout":
            return f"byte {index[0]}"
        number, thread = divmod(index[1], int(np.prod(block)))
        return f"block {number}, thread {thread}, register {index[0]} of those that {file}.cu saves"

    return Outcome(results, digest(words), run, place)


# An array's dtype, shape and slice; the box, swizzle and fill; the corner; the shared offset.
TENSORS: list[tuple[Any, ...]] = [
    *(("f2", (40, 72), np.s_[:], (16, w // 2), w, "zero", (3, 8), 0) for w in (32, 64, 128)),
    *(("f4", (40, 72), np.s_[:], (9, w // 4), w, "zero", (0, 4), 384) for w in (32, 64, 128)),
    ("f4", (20, 24), np.s_[:], (7, 12), 0, "zero", (17, 16), 128),
    ("f4", (20, 24), np.s_[1::2, 4:22], (12, 20), 0, "zero", (0, 0), 0),
    ("f2", (10, 24), np.s_[:, :19], (4, 16), 0, "zero", (2, 8), 0),
    *((t, (5, 16), np.s_[:], (8, 24), 0, "nan", (-2, -8), 0) for t in ("f2", "f4", "f8")),
    ("u1", (5, 32), np.s_[:], (4, 16), 0, "zero", (64, 0), 0),
    ("u1", (20, 64), np.s_[:], (12, 32), 128, "zero", (1, 16), 0),
    ("i4", (20, 64), np.s_[:], (12, 4), 64, "zero", (1, 4), 0),
    ("u8", (100,), np.s_[:], (64,), 0, "zero", (50,), 0),
    ("u2", (4, 5, 32), np.s_[:], (3, 3, 32), 64, "zero", (2, 1, 0), 0),
    ("u4", (3, 2, 3, 4, 8), np.s_[:], (2, 2, 2, 3, 8), 32, "zero", (2, 0, 1, 2, 4), 0),
]


def tensor_copies(arch: str = "sm_90a", **options: Any) -> Outcome:
    """What a load leaves in shared memory, and what a store leaves in the array."""
    results, copies = {}, module("copies", arch)
    for n, (dtype, shape, part, box, swizzle, fill, corner, offset) in enumerate(TENSORS):
        array = np.arange(1, np.prod(shape) + 1).astype(f"u{dtype[1]}").view(dtype).reshape(shape)
        tiles = tensor_map(array[part], box, swizzle=swizzle, fill=fill)
        at, image = np.array(corner[::-1], np.int32), np.zeros(1024, np.uint32)
        args = (tiles, len(box), at, offset, tiles.box_bytes, image)
        run = copies["load_box"](1, 64, args, **options)
        results[f"load {n}"] = image
        if min(corner) >= 0:
            copies["store_box"](1, 64, args[:4], **options)
            results[f"store {n}"] = array.view(f"u{dtype[1]}")
    return Outcome(
        results, digest(np.bytes_(repr(TENSORS))), run, lambda _, at: f"element {list(at)}"
    )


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


KERNELS_RUN: list[tuple[Any, ...]] = [
    ("threads", "geometry", (2, 2, 2), (5, 3, 3)),
    *(("threads", name) for name in "control shuffles votes barriers early_exit".split()),
    *(("memory", name) for name in "spaces atomics_alone atomics_contended mbarriers".split()),
    ("memory", "printing", 1, 1),
    ("library", "exact_functions"),
    ("library", "approximate_functions"),
    ("matrix", "move_matrices", 1, 32),
    *(("matrix", f"mma_{t}", 8, 128, mma_words) for t in ("f16", "bf16")),
    *(("matrix", f"wgmma_{t}", 8, 128, wgmma_words) for t in ("f16", "bf16")),
    *(("matrix", f"mma_{t}", 8, 128, mma_words) for t in ("tf32", "fp8", "int8")),
    *(("matrix", f"wgmma_{t}", 8, 128, wgmma_words) for t in ("tf32", "fp8", "int8")),
    ("matrix", "transpose_registers", 1, 32),
    ("matrix", "register_pool", 2, 256),
    *(("wmma", f"wmma_{t}", 2, 32, mma_words) for t in ("f16", "bf16", "tf32", "int8")),
    *(("copies", name) for name in ("async_copies", "bulk_copies")),
    ("memory", "vector_atomics"),
]
CASES: dict[str, Case] = {
    **{family: functools.partial(scalar_family, family) for family in scalar.FAMILIES},
    **{spec[1]: functools.partial(cuda_kernel, *spec) for spec in KERNELS_RUN},
    "tensor_copies": tensor_copies,
    "random_programs": random_programs,
}
