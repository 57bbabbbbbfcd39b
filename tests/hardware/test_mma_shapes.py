"""tcgen05.mma's legal descriptors, against the PTX ISA's tables as they are written out here."""

from itertools import product

import pytest

from labkit.hardware.descriptors import InstructionDescriptor, MatrixDescriptor
from labkit.hardware.tcgen05_forms import Variant, ZeroColumns

TYPES = {
    "f16": {"a": "f16", "b": "f16"},
    "tf32": {"a": "tf32", "b": "tf32"},
    "f8f6f4": {"a": "e4m3", "b": "e5m2"},
    "i8": {"a": "s8", "b": "u8", "d": "s32"},
    "mxf8f6f4": {"a": "e4m3", "b": "e4m3"},
    "mxf4": {"a": "e2m1", "b": "e2m1"},
    "mxf4nvf4": {"a": "e2m1", "b": "e2m1"},
}
SCALES = {"mxf8f6f4": 1, "mxf4": 2, "mxf4nvf4": 4}
PLAIN, SCALED, BOTH = "f16 tf32 f8f6f4", "mxf8f6f4 mxf4 mxf4nvf4", (False, True)
BY_8, BY_16, BY_32 = (range(step, 257, step) for step in (8, 16, 32))
# Kinds, blocks, whether it is sparse, whether it is .ws, other fields, and the legal M and N.
TABLE = [
    (PLAIN, 1, BOTH, False, {}, (64, 128), BY_8),
    (PLAIN, 2, BOTH, False, {}, (128, 256), BY_16),
    ("i8", 1, BOTH, False, {}, (64, 128), (8, 24, *BY_16)),
    ("i8", 2, BOTH, False, {}, (128, 256), BY_32),
    (f"{PLAIN} i8", 1, [False], True, {}, (32, 64, 128), (64, 128, 256)),
    (f"{PLAIN} i8", 1, [True], True, {}, (32, 64, 128), (64, 128)),
    (SCALED, 1, BOTH, False, {}, (128,), BY_8),
    (SCALED, 2, [False], False, {}, (128, 256), BY_16),
    (SCALED, 2, [True], False, {}, (256,), BY_16),
    ("mxf4 mxf4nvf4", 2, [False], False, {"k96": True}, (256,), BY_16),
    ("f8f6f4 i8", 1, BOTH, False, {"b_major": "MN"}, (64, 128), BY_16),
    ("f8f6f4 i8", 2, BOTH, False, {"b_major": "MN"}, (128, 256), BY_32),
]


def refusal(variant, **fields):
    fields = {"m": 128, "n": 64} | TYPES[variant.kind] | fields
    mma = InstructionDescriptor(kind=variant.kind, sparse=variant.is_sparse, **fields)
    try:
        variant.check(mma)
        variant.check_reserved(mma.encode())
    except ValueError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(("kinds", "blocks", "sparsities", "is_ws", "fields", "ms", "ns"), TABLE)
def test_the_legal_shapes_are_the_isas(kinds, blocks, sparsities, is_ws, fields, ms, ns):
    shapes = list(product((16, 32, 64, 96, 128, 192, 256), range(0, 280, 8)))
    for kind, is_sparse in product(kinds.split(), sparsities):
        variant = Variant(kind, blocks, is_sparse, is_ws, SCALES.get(kind, 0))
        legal = {(m, n) for m, n in shapes if not refusal(variant, m=m, n=n, **fields)}
        assert legal == set(product(ms, ns)), variant


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("f16", {"saturate": True}, "only kind::i8"),
        ("f16", {"d": "f16", "b": "bf16"}, "does not take"),
        ("tf32", {"d": "f16"}, "does not take"),
        ("i8", {"negate_b": True}, "cannot negate"),
        ("f8f6f4", {"a": "e3m2", "a_major": "MN"}, "must be K-major"),
        ("mxf8f6f4", {"sparse_id": 1}, "bit 0 is reserved"),
        ("mxf8f6f4", {"scale": "ue4m3"}, "scales are ue8m0"),
        ("mxf4", {"a_scale_id": 1}, "multiples of 2"),
        ("mxf4nvf4", {"b_scale_id": 2}, "multiples of 4"),
    ],
)
def test_a_side_condition(kind, fields, words):
    variant = Variant(kind, scales=SCALES.get(kind, 0))
    assert not refusal(variant) and words in refusal(variant, **fields)


def test_32_rows_allow_a_shift_of_only_16():
    ZeroColumns(17 << 56).check(InstructionDescriptor(64, 64, max_shift=3))
    ZeroColumns(16 << 56).check(InstructionDescriptor(32, 64, max_shift=3))
    with pytest.raises(ValueError, match="the most is 16"):
        ZeroColumns(17 << 56).check(InstructionDescriptor(32, 64, max_shift=3))


def test_a_matrix_descriptors_bits_53_to_60_are_ignored():
    """The ISA prints their zeros as "0xb00000000", so many published kernels put 0xb0 there."""
    descriptor = MatrixDescriptor(1024, 16, 1024, 128)
    assert MatrixDescriptor.decode(descriptor.encode() | 0xB0 << 53) == descriptor
