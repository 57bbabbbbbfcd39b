"""tcgen05.mma's other kinds, and tcgen05.cp. The operands are laid out here, in NumPy."""

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.conformance.blackwell import COPIES, IMAGE_WORDS, A, B
from labkit.hardware.descriptors import InstructionDescriptor
from tests.emulator.helpers import failure

DTYPES = {"tf32": np.float32, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
DTYPES |= {"s8": np.int8, "u8": np.uint8}


@pytest.fixture(scope="module")
def module():
    return labkit.compile(
        """#include "conformance/tcgen05.cu"
        PROBE(sparse, "tcgen05.mma.sp.cta_group::1.kind::i8 [%0], %1, %2, [%4], %3, yes;")
        PROBE(scaled, "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale [%0], %1, %2, %3, [%4], [%4], yes;")""",
        "sm_100a",
    )


def core_matrices(matrix):
    """K-major with no swizzle: every row's first 16 bytes, and then every row's second."""
    return matrix.view(np.uint8).reshape(len(matrix), 2, 16).swapaxes(0, 1).ravel()


def arguments(a, b, idesc=0):
    image = np.zeros(4 * IMAGE_WORDS, np.uint8)
    image[:4096], image[4096 : 4096 + b.nbytes] = core_matrices(a), core_matrices(b)
    return image, A, B, idesc, np.zeros((128, 32), np.uint32)


@pytest.mark.parametrize("a_from", ["", "_tmem"])
@pytest.mark.parametrize(
    ("kind", "types"),
    [
        ("tf32", ("tf32", "tf32", "f32")),
        ("f8f6f4", ("e4m3", "e5m2", "f32")),
        ("f8f6f4", ("e5m2", "e4m3", "f16")),
        ("i8", ("s8", "u8", "s32")),
    ],
)
def test_each_kind_multiplies_from_shared_memory_and_from_tmem(module, kind, types, a_from):
    rng, span = np.random.default_rng(0), (0, 256) if kind == "i8" else (-4, 5)
    a, b = (
        rng.integers(*span, (rows, 8 if kind == "tf32" else 32)).astype(DTYPES[name])
        for rows, name in zip((128, 32), types, strict=False)
    )
    args = arguments(a, b, InstructionDescriptor(128, 32, *types, kind=kind).encode())
    assert not module[kind + a_from](1, 128, args).findings
    results = {
        "f32": args[-1].view("f4"),
        "s32": args[-1].view("i4"),
        "f16": args[-1].view("f2")[:, ::2],
    }
    assert np.array_equal(results[types[2]], 2 * a.astype(float) @ b.astype(float).T)


def test_tf32_ignores_the_low_bits_and_the_sum_is_cut_toward_zero(module):
    a, b = np.zeros((128, 8), np.float32), np.zeros((32, 8), np.float32)
    a[0, 0], a[1, :2], b[0, :2] = 1 + 2**-10 + 2**-11, (1, 1.5 * 2**-24), 1
    args = arguments(a, b, InstructionDescriptor(128, 32, "tf32", "tf32", kind="tf32").encode())
    module["tf32"](1, 128, args)
    assert args[-1].view("f4")[:2, 0].tolist() == [2 + 2**-9, 2]


LANES_OF_ROW = [
    lambda r: [r],
    lambda r: [r],
    lambda r: [r, r + 64],
    lambda r: [64 * (r // 32) + r % 32, 64 * (r // 32) + r % 32 + 32],
    lambda r: [r, r + 32, r + 64, r + 96],
    lambda r: [32 * r],
]


@pytest.mark.parametrize("number", range(len(COPIES)), ids=COPIES)
def test_a_copy_puts_each_row_in_its_lanes(module, number):
    rows, bits = map(int, COPIES[number].partition("b")[0].split("x"))
    words = np.arange(1, 1025, dtype=np.uint32).reshape(128, 8)
    args, expected = arguments(words, words[:0]), np.zeros((128, 32), np.uint32)
    for row in range(rows):
        expected[LANES_OF_ROW[number](row), : bits // 32] = words[row, : bits // 32]
    assert not module[f"copy{number}"](1, 128, args).findings
    assert np.array_equal(args[-1], expected)


@pytest.mark.parametrize(
    ("name", "mma", "kind", "message"),
    [
        ("sparse", {"a": "s8", "b": "s8", "d": "s32", "kind": "i8"}, "descriptor", "bit 2"),
        ("scaled", {}, "descriptor", "scales are ue8m0, not ue4m3"),
        (
            "f8f6f4",
            {"a": "e2m1", "b": "e4m3", "kind": "f8f6f4", "a_major": "MN"},
            "descriptor",
            "e2m1 must be K-major",
        ),
        ("i8", {"a": "s8", "b": "s8", "kind": "i8"}, "descriptor", "s8 x s8 to f32"),
        (
            "tf32",
            {"a": "tf32", "b": "tf32", "kind": "tf32", "b_major": "MN"},
            "descriptor",
            "32-byte",
        ),
    ],
)
def test_what_is_illegal_or_not_emulated_is_named(module, name, mma, kind, message):
    words = np.zeros((128, 8), np.uint32)
    args = arguments(words, words[:0], InstructionDescriptor(128, 32, **mma).encode())
    finding = failure(module[name], 1, 128, args)
    assert finding.kind == kind and message in finding.message
