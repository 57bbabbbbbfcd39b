"""The cases that only Blackwell can run. No GPU's results for them have been recorded."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from labkit.conformance import inputs, matrices
from labkit.conformance.cases import module, scalar_family
from labkit.conformance.outcome import Case, Outcome, axes, digest
from labkit.hardware.descriptors import MAJORS, InstructionDescriptor, MatrixDescriptor
from labkit.hardware.targets import WARP, WARPGROUP
from labkit.hardware.tmem import LANES, SHAPES
from labkit.topics import qk
from labkit.topics.tmem import maps

COPIES = ["128x256b", "128x128b", "64x128b.warpx2::02_13", "64x128b.warpx2::01_23"]
COPIES += ["32x128b.warpx4", "4x256b"]
IMAGE_WORDS = 8192
A, B = MatrixDescriptor(0, 2048, 128).encode(), MatrixDescriptor(4096, 512, 128).encode()
# The kind, the numbers to fill the image with, and the types of A, B and D.
_TYPES = [
    ("f16", "bf16", "bf16", "bf16", "f32"),
    ("f16", "f16", "f16", "f16", "f32"),
    ("f16", "f16", "f16", "f16", "f16"),
    ("tf32", "tf32", "tf32", "tf32", "f32"),
    ("f8f6f4", "fp8", "e4m3", "e5m2", "f32"),
    ("f8f6f4", "fp8", "e4m3", "e4m3", "f16"),
    ("i8", "int8", "s8", "u8", "s32"),
]
_Probe = tuple[str, str, int, int, int]  # the kernel, the numbers, and its three descriptors


def tmem_maps(arch: str = "sm_100a", **options: Any) -> Outcome:
    """Where each shape stores and what it loads, with the halves that packing leaves alone."""
    results: dict[str, np.ndarray] = {}
    fill = inputs.random_words("fill", LANES * maps.PROBE_COLUMNS)
    for shape, repeat, packed in itertools.product(SHAPES, maps.REPEATS, (False, True)):
        name = maps.kernel_name(shape, repeat, packed)
        registers = SHAPES[shape].registers * repeat
        stored = inputs.random_words(name, WARP * registers)
        cells = np.zeros((LANES, maps.PROBE_COLUMNS), np.uint32)
        loaded = np.zeros((WARP, registers), np.uint32)
        warp, lane_offset = repeat - 1, 16 * (repeat == 2 and shape != "32x32b")
        args = (warp, lane_offset, stored, cells, fill, loaded)
        run = maps.probes(arch)[name](1, WARPGROUP, args, **options)
        form = f"{shape}.x{repeat}{', packed' * packed}, warp {warp}, lane offset {lane_offset}"
        results |= {f"st.{form}": cells, f"ld.{form}": loaded}

    def place(name: str, index: tuple[int, ...]) -> str:
        names = ("thread", "register") if name.startswith("ld") else ("lane", "column")
        return axes(*names)(name, index)

    return Outcome(results, digest(fill), run, place)


def _issue(probes: dict[str, _Probe], arch: str = "sm_100a", **options: Any) -> Outcome:
    results = {}
    for name, (kernel, numbers, *descriptors) in probes.items():
        image = matrices.numbers(f"tcgen05_{numbers}", IMAGE_WORDS)
        cells = results[name] = np.zeros((LANES, 32), np.uint32)
        run = module("tcgen05", arch)[kernel](1, LANES, (image, *descriptors, cells), **options)
    return Outcome(results, digest(image), run, axes("lane", "column"))


def _sums() -> dict[str, _Probe]:
    probes = {}
    for kind, numbers, a, b, d in _TYPES:
        for m, suffix in ((128, ""), (64, ""), (128, "_tmem")):
            shape = InstructionDescriptor(m, 32, a, b, d, kind=kind).encode()
            name = f"{a} x {b} to {d}, M = {m}" + ", A from TMEM" * bool(suffix)
            probes[name] = kind + suffix, numbers, A, B, shape
    return probes


def _descriptors() -> dict[str, _Probe]:
    """Those that the H100 confirmed for wgmma: any strides, every swizzle, and base offsets."""
    probes, version = {}, 1 << 46
    for (a, b), major in itertools.product(matrices.descriptor_pairs("tcgen05"), MAJORS):
        shape = InstructionDescriptor(64, 16, a_major=major, b_major=major).encode()
        a, b = a | version, b | version
        probes[f"{major}-major, A {a:#x}, B {b:#x}"] = "f16", "bf16", a, b, shape
    return probes


def qk_pipeline(arch: str = "sm_100a", **options: Any) -> Outcome:
    q, k = (inputs.generator("qk").normal(size=(rows, 128)) for rows in (130, 324))
    result = qk.batched_scores(q, k, arch=arch, tiles_per_block=5, **options)
    scores = {"scores": result.values.view(np.uint32)}
    return Outcome(scores, digest(k), result.run, axes("query", "key"))


CASES: dict[str, Case] = {
    "blackwell_floats": partial(scalar_family, "blackwell_floats", arch="sm_100a"),
    "tcgen05_maps": tmem_maps,
    "tcgen05_copies": partial(
        _issue, {shape: (f"copy{n}", "int8", A, B, 0) for n, shape in enumerate(COPIES)}
    ),
    "tcgen05_sums": partial(_issue, _sums()),
    "tcgen05_descriptors": partial(_issue, _descriptors()),
    "tcgen05_pipeline": qk_pipeline,
}
ARCHS: dict[str, tuple[str, ...]] = dict.fromkeys(CASES, ("sm_100a",))
ARCHS["blackwell_floats"] = ARCHS["tcgen05_maps"] = ("sm_100a", "sm_103a")
