"""Cases for Blackwell's narrow, scaled, sparse and paired MMAs.

Their inputs are random bits, kept only to finite numbers and legal metadata. Nothing here knows
where an element lies, so a GPU that lays them out otherwise gives other results.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit.conformance import inputs, matrices
from labkit.conformance.kernels import module
from labkit.conformance.outcome import Outcome, axes, digest
from labkit.hardware.descriptors import InstructionDescriptor, MatrixDescriptor
from labkit.hardware.targets import WARP
from labkit.hardware.tmem import LANES

IMAGE_WORDS = 8192
A_COLUMN, METADATA_COLUMN, SCALES_COLUMN, COLUMNS = 64, 80, 96, 128  # as tcgen05_forms.cu has them
A, B = MatrixDescriptor(0, 2048, 128), MatrixDescriptor(4096, 4096, 128)
_NUMBERS = {"f16": "f16", "tf32": "tf32", "i8": "int8"}
_TYPES = {
    "f16": ("f16", "f16", "f32"),
    "tf32": ("tf32", "tf32", "f32"),
    "i8": ("s8", "u8", "s32"),
    **dict.fromkeys(("f8f6f4", "mxf8f6f4"), ("e4m3", "e2m1", "f32")),
    **dict.fromkeys(("mxf4", "mxf4nvf4"), ("e2m1", "e2m1", "f32")),
}
_PLAIN, _SCALED = ("f16", "tf32", "f8f6f4", "i8"), ("mxf8f6f4", "mxf4", "mxf4nvf4")


def _metadata(rng: np.random.RandomState, shape: Any, kind: str) -> np.ndarray:
    nibbles = rng.choice([4, 14] if kind == "tf32" else [4, 8, 9, 12, 13, 14], (*shape, 8))
    return (nibbles << 4 * np.arange(8)).sum(axis=-1).astype(np.uint32)


def _scales(rng: np.random.RandomState, shape: Any, kind: str) -> np.ndarray:
    """Words of four scales, each within a factor of 16 of one."""
    codes = (0x18, 0x58) if kind == "mxf4nvf4" else (123, 132)
    return rng.randint(*codes, (*shape, 4)).astype(np.uint8).view(np.uint32)[..., 0]


def _numbers(kind: str, *shape: int) -> np.ndarray:
    name = f"tcgen05_{shape}_{_NUMBERS.get(kind, 'fp8')}"
    return matrices.numbers(name, int(np.prod(shape))).reshape(shape)


def _sums(rng: np.random.RandomState, shape: Any, kind: str) -> np.ndarray:
    return rng.randint(-99, 100, shape).astype("i4" if kind == "i8" else "f4").view(np.uint32)


@dataclass(frozen=True)
class Probe:
    mma: InstructionDescriptor
    blocks: int = 1
    manner: str = ""  # such as "_tmem" or "_ws", as in the kernels' names
    zero_columns: int = 0

    @classmethod
    def of(cls, kind: str, m: int, n: int, *how: Any, **fields: Any) -> "Probe":
        scale = "ue4m3" if kind == "mxf4nvf4" else "ue8m0"
        usual = InstructionDescriptor(m, n, *_TYPES[kind], kind=kind, scale=scale)
        return cls(replace(usual, **fields), *how)

    @property
    def kernel(self) -> str:
        return f"{self.mma.kind}_{self.blocks}{self.manner}" + "_sp" * self.mma.sparse

    def __str__(self) -> str:
        mma, mask = self.mma, f", mask {self.zero_columns:#x}" * bool(self.zero_columns)
        return f"{self.kernel}, {mma.a} x {mma.b}, {mma.m} x {mma.n}, idesc {mma.encode():#x}{mask}"

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each block's shared memory, and its TMEM. Every quarter has the same scales."""
        kind, rng = self.mma.kind, inputs.generator(str(self))
        scales = _scales(rng, (self.blocks, WARP, COLUMNS - SCALES_COLUMN), kind)
        parts = (
            _sums(rng, (self.blocks, LANES, A_COLUMN), kind),
            _numbers(kind, self.blocks, LANES, METADATA_COLUMN - A_COLUMN),
            _metadata(rng, (self.blocks, LANES, SCALES_COLUMN - METADATA_COLUMN), kind),
            np.tile(scales, (1, LANES // WARP, 1)),
        )
        return _numbers(kind, self.blocks, IMAGE_WORDS), np.concatenate(parts, axis=-1)


def _narrow() -> Iterator[Probe]:
    pairs = ("e2m1", "e4m3"), ("e2m3", "e3m2"), ("e3m2", "e2m1")
    for (a, b), manner in itertools.product(pairs, ("", "_tmem")):
        yield Probe.of("f8f6f4", 128, 32, 1, manner, a=a, b=b)
    yield Probe.of("f16", 128, 32, b="bf16")


def _scaled() -> Iterator[Probe]:
    for kind, (a_id, b_id) in zip(_SCALED, ((1, 3), (2, 0), (0, 0)), strict=True):
        yield Probe.of(kind, 128, 64, a_scale_id=a_id, b_scale_id=b_id)
        yield Probe.of(kind, 128, 40, 1, "_tmem", a_scale_id=b_id, b_scale_id=a_id)
        yield Probe.of(kind, 128, 32, sparse=True)


def _sparse() -> Iterator[Probe]:
    for kind, m in itertools.product(_PLAIN, (64, 128)):
        yield Probe.of(kind, m, 32, sparse=True, sparse_id=int(kind == "f16" and m == 128))
    yield Probe.of("f16", 128, 32, sparse=True, sparse_id=2)
    yield Probe.of("tf32", 128, 32, sparse=True, sparse_id=3)


def _stationary() -> Iterator[Probe]:
    for kind, m in itertools.product(_PLAIN, (32, 64, 128)):
        yield Probe.of(kind, m, 64, 1, "_ws")
    yield Probe.of("f16", 64, 128, 1, "_ws_tmem")
    yield Probe.of("f16", 32, 128, 1, "_ws", sparse=True)
    for m, mask in ((128, 0x0003_0281_0000_0000), (64, 0x0502_0482_0000_0301)):
        yield Probe.of("f16", m, 64, 1, "_ws", mask, max_shift=1)


def _pairs() -> Iterator[Probe]:
    for kind in _PLAIN + _SCALED:
        yield Probe.of(kind, 256, 64, 2)
        yield Probe.of(kind, 256, 32, 2, sparse=True)
    for kind, manner in itertools.product(("f16", "mxf4"), ("", "_tmem")):
        yield Probe.of(kind, 128, 128, 2, manner)
    for kind in _PLAIN:
        yield Probe.of(kind, 128, 64, 2, sparse=True)


PROBES = {
    "tcgen05_narrow": list(_narrow()),
    "tcgen05_scaled": list(_scaled()),
    "tcgen05_sparse": list(_sparse()),
    "tcgen05_stationary": list(_stationary()),
    "tcgen05_pairs": list(_pairs()),
    "tcgen05_ashift": [Probe.of("f16", 128 * n, 32, n, "_ashift_tmem") for n in (1, 2)],
}
COPIES = {"copy_pair": 2, "copy_4_bits": 1, "copy_6_bits": 1}  # and their blocks
SHIFTS = {"shift_1": 1, "shift_2": 2, "shift_and_refill": 1}


def _issue(probes: dict[str, tuple[str, Probe]], arch: str, **options: Any) -> Outcome:
    results = {}
    for name, (kernel, probe) in probes.items():
        images, cells = probe.inputs()
        args = images, A.encode(), B.encode(), probe.mma.encode(), probe.zero_columns, cells
        run = module("tcgen05_forms", arch)[kernel](probe.blocks, LANES, args, **options)
        results[name] = cells[..., :METADATA_COLUMN]
    return Outcome(results, digest(images), run, axes("block", "lane", "column"))


def products(probes: Sequence[Probe], arch: str = "sm_100a", **options: Any) -> Outcome:
    return _issue({str(each): (each.kernel, each) for each in probes}, arch, **options)


def copies(kernels: dict[str, int], arch: str = "sm_100a", **options: Any) -> Outcome:
    probes = {name: (name, Probe.of("i8", 128, 32, blocks)) for name, blocks in kernels.items()}
    return _issue(probes, arch, **options)


def warp_inputs(kernel: str) -> tuple[np.ndarray, tuple[int, int], tuple[int, int]]:
    """For one of sm_120's forms: each thread's words, and the selectors of A's scales and B's."""
    kind, rng = kernel.partition("_")[0], inputs.generator(kernel)
    parts = _numbers(kind, WARP, 8), _sums(rng, (WARP, 4), kind), _scales(rng, (WARP, 2), kind)
    a_byte, b_byte = {"mxf8f6f4": (3, 1), "mxf4": (0, 2)}.get(kind, (0, 0))
    return np.hstack([*parts, _metadata(rng, (WARP, 2), kind)]), (a_byte, 1), (b_byte, 2)


def warp_products(arch: str = "sm_120a", **options: Any) -> Outcome:
    results, kernels = {}, module("blackwell", arch)
    for name in (each for each in kernels if "f4" in each):
        words, *selectors = warp_inputs(name)
        out, chosen = np.zeros((WARP, 4), np.float32), map(np.int16, np.ravel(selectors))
        run = kernels[name](1, WARP, (words, *chosen, out), **options)
        results[name] = out.view(np.uint32)
    return Outcome(results, digest(words), run, axes("thread", "register"))
