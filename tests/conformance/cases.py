"""Every conformance case: a function from launch options to named arrays of result bits."""

import functools
import hashlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import labkit
from labkit.paths import KERNELS
from tests.conformance import inputs, programs, scalar

THREADS = 768  # for each scalar form: up to 20 x 20 pairs of edge values, and the rest random
UNWRITTEN = 0xDEAD_DEAD_DEAD_DEAD


@dataclass
class Outcome:
    results: dict
    input_digest: str
    run: object


def _digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def scalar_family(family, count=THREADS, **options):
    ptx, table, forms = scalar.build(family, count)
    out = np.zeros((len(forms), count), np.uint64)
    run = labkit.load_ptx(ptx)["forms"](count // 128, 128, (table, out), **options)
    results = {
        text: row.astype(f"u{inputs.size_of(kinds[0])}")
        for (text, kinds), row in zip(forms, out, strict=True)
    }
    return Outcome(results, _digest(table), run)


@functools.cache
def module(file):
    return labkit.compile(KERNELS / "conformance" / f"{file}.cu", arch="sm_90a")


def _random_words(name):
    return inputs.random_bits(inputs.generator(name), 1024, 4).astype(np.uint32)


def _matrix_words(name, count):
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
        words[-768:] = _random_words(name)[:768]
    return words


def _other_words(name, count):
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


def _mma_words(name):
    return _matrix_words(name, 12 * 1024)


def _descriptor(rng, mode, base_offset):
    """Any strides at all, and a start that K steps would give. Fields count 16 bytes."""
    line = (1, 8, 4, 2)[mode]
    lbo, sbo = rng.randint(0, 17, 2) * 8 if mode else rng.randint(0, 129, 2)
    start = (
        64 * rng.randint(0, 8) + 8 * base_offset + (rng.randint(0, line // 2) * 2 if mode else 3)
    )
    return int(start) | int(lbo) << 16 | int(sbo) << 32 | base_offset << 49 | mode << 62


def _wgmma_words(name):
    rng = inputs.generator(name + " descriptors")
    pairs = [(mode, mode, 0) for mode in range(4)] + [(0, 1, 0), (2, 3, 0), (1, 2, 3), (3, 1, 5)]
    words = [_descriptor(rng, mode, base) for a, b, base in pairs for mode in (a, b)]
    return np.concatenate([_matrix_words(name, 8192), np.array(words, np.uint64).view(np.uint32)])


def cuda_kernel(file, name, grid=2, block=128, make_input=_random_words, **options):
    words = make_input(name)
    out = np.full((160, np.prod(grid) * np.prod(block)), UNWRITTEN, np.uint64)
    run = module(file)[name](grid, block, (words, out), shared_mem=256, **options)
    results = {name: out[(out != UNWRITTEN).any(axis=1)]}
    if run.stdout:
        results["stdout"] = np.frombuffer(run.stdout.encode(), np.uint8)
    return Outcome(results, _digest(words), run)


# An array's dtype, shape and slice; the box, swizzle and fill; the corner; the shared offset.
TENSORS = [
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


def tensor_copies(**options):
    """What a load leaves in shared memory, and what a store leaves in the array."""
    results, copies = {}, module("copies")
    for n, (dtype, shape, part, box, swizzle, fill, corner, offset) in enumerate(TENSORS):
        array = np.arange(1, np.prod(shape) + 1).astype(f"u{dtype[1]}").view(dtype).reshape(shape)
        tiles = labkit.tensor_map(array[part], box, swizzle=swizzle, fill=fill)
        at, image = np.int32(corner[::-1]), np.zeros(1024, np.uint32)
        args = (tiles, len(box), at, offset, tiles.box_bytes, image)
        run = copies["load_box"](1, 64, args, **options)
        results[f"load {n}"] = image
        if min(corner) >= 0:
            copies["store_box"](1, 64, args[:4], **options)
            results[f"store {n}"] = array.view(f"u{dtype[1]}")
    return Outcome(results, _digest(np.bytes_(repr(TENSORS))), run)


def random_programs(seeds=range(programs.RECORDED), **options):
    results, texts = {}, ""
    for seed in seeds:
        ptx, table = programs.build(seed)
        out = np.zeros((programs.KEPT, programs.THREADS), np.uint64)
        run = labkit.load_ptx(ptx)["program"](1, programs.THREADS, (table, out), **options)
        results[f"seed {seed}"], texts = out, texts + ptx
    return Outcome(results, _digest(np.bytes_(texts)), run)


KERNELS_RUN = [
    ("threads", "geometry", (2, 2, 2), (5, 3, 3)),
    *(("threads", name) for name in "control shuffles votes barriers early_exit".split()),
    *(("memory", name) for name in "spaces atomics_alone atomics_contended mbarriers".split()),
    ("memory", "printing", 1, 1),
    ("library", "exact_functions"),
    ("library", "approximate_functions"),
    ("matrix", "move_matrices", 1, 32),
    *(("matrix", f"mma_{t}", 8, 128, _mma_words) for t in ("f16", "bf16")),
    *(("matrix", f"wgmma_{t}", 8, 128, _wgmma_words) for t in ("f16", "bf16")),
    *(("matrix", f"mma_{t}", 8, 128, _mma_words) for t in ("tf32", "fp8", "int8")),
    *(("matrix", f"wgmma_{t}", 8, 128, _wgmma_words) for t in ("tf32", "fp8", "int8")),
    ("matrix", "transpose_registers", 1, 32),
    ("matrix", "register_pool", 2, 256),
    *(("wmma", f"wmma_{t}", 2, 32, _mma_words) for t in ("f16", "bf16", "tf32", "int8")),
    *(("copies", name) for name in ("async_copies", "bulk_copies")),
    ("memory", "vector_atomics"),
]
CASES = {
    **{family: functools.partial(scalar_family, family) for family in scalar.FAMILIES},
    **{spec[1]: functools.partial(cuda_kernel, *spec) for spec in KERNELS_RUN},
    "tensor_copies": tensor_copies,
    "random_programs": random_programs,
}
