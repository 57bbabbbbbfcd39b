"""Every conformance case: a function from launch options to named arrays of result bits."""

import functools
import hashlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import labkit
from labkit.paths import KERNELS
from tests.conformance import inputs, scalar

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
def _module(file):
    return labkit.compile(KERNELS / "conformance" / f"{file}.cu", arch="sm_90a")


def _random_words(name):
    return inputs.random_bits(inputs.generator(name), 1024, 4).astype(np.uint32)


def _matrix_words(name, count):
    """Sums that are inexact. Later values range more widely, and the last are any bits at all."""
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
    out = np.full((96, np.prod(grid) * np.prod(block)), UNWRITTEN, np.uint64)
    run = _module(file)[name](grid, block, (words, out), shared_mem=256, **options)
    results = {name: out[(out != UNWRITTEN).any(axis=1)]}
    if run.stdout:
        results["stdout"] = np.frombuffer(run.stdout.encode(), np.uint8)
    return Outcome(results, _digest(words), run)


_KERNELS = [
    ("threads", "geometry", (2, 2, 2), (5, 3, 3)),
    *(("threads", name) for name in "control shuffles votes barriers early_exit".split()),
    *(("memory", name) for name in "spaces atomics_alone atomics_contended mbarriers".split()),
    ("memory", "printing", 1, 1),
    ("library", "exact_functions"),
    ("library", "approximate_functions"),
    ("matrix", "move_matrices", 1, 32),
    *(("matrix", f"mma_{t}", 8, 128, _mma_words) for t in ("f16", "bf16")),
    *(("matrix", f"wgmma_{t}", 8, 128, _wgmma_words) for t in ("f16", "bf16")),
]
CASES = {
    **{family: functools.partial(scalar_family, family) for family in scalar.FAMILIES},
    **{spec[1]: functools.partial(cuda_kernel, *spec) for spec in _KERNELS},
}
