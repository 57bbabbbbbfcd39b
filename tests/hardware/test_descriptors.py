import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labkit.hardware.descriptors import SWIZZLES, InstructionDescriptor, MatrixDescriptor
from tests import cute


@pytest.mark.parametrize("case", cute.TILES + cute.ATOM_TILES, ids=cute.tile_name)
def test_every_descriptor_addresses_what_cute_laid_out(case):
    rows, depth, fields = case["mma_rows"], case["mma_k"], case["fields_sm100"]
    sizes = (16 * fields[name] for name in ("start", "lbo", "sbo"))
    first = MatrixDescriptor(
        *sizes, cute.SWIZZLES[case["swizzle"]], atom=32 if case in cute.ATOM_TILES else 16
    )
    for family, words in (("tcgen05", case["desc_sm100"]), ("wgmma", case["desc_sm90"])):
        if words:
            assert first.encode(family) == int(words[0][0], 16)
            parts = [[MatrixDescriptor.decode(int(w, 16), family) for w in row] for row in words]
            addresses = np.block(
                [
                    [d.addresses(rows, depth, case["major"], case["elem_bytes"]) for d in row]
                    for row in parts
                ]
            )
            assert np.array_equal(addresses, case["base"] + cute.offsets(case))


def test_every_instruction_descriptor_equals_cutes():
    for entry in cute.INSTRUCTIONS:
        expected = InstructionDescriptor(**{k.lower(): v for k, v in entry.items() if k != "idesc"})
        assert expected.encode() == int(entry["idesc"], 16)
        assert InstructionDescriptor.decode(int(entry["idesc"], 16), entry["kind"]) == expected


def test_every_block_scaled_descriptor_equals_cutes():
    names = {"M": "m", "N": "n", "sfa_id": "a_scale_id", "sfb_id": "b_scale_id"}
    for entry in cute.SCALED_INSTRUCTIONS:
        expected = InstructionDescriptor(
            **{names.get(k, k): v for k, v in entry.items() if k != "idesc"}
        )
        assert expected.encode() == int(entry["idesc"], 16)
        assert InstructionDescriptor.decode(int(entry["idesc"], 16), entry["kind"]) == expected


offsets = st.integers(0, 2**14 - 1).map(lambda chunks: 16 * chunks)


@given(offsets, offsets, offsets, st.sampled_from(SWIZZLES), st.integers(0, 7))
def test_the_two_families_differ_in_bit_46_alone(start, lbo, sbo, swizzle, base_offset):
    descriptor = MatrixDescriptor(start, lbo, sbo, swizzle, base_offset)
    assert descriptor.encode("tcgen05") == descriptor.encode("wgmma") | 1 << 46
    assert MatrixDescriptor.decode(descriptor.encode()) == descriptor


@pytest.mark.parametrize(
    "make",
    [
        lambda: MatrixDescriptor(8, 0, 0),
        lambda: MatrixDescriptor(0, 2**18, 0),
        lambda: MatrixDescriptor(0, 0, 0, 16),
        lambda: MatrixDescriptor(0, 0, 0, base_offset=8).encode(),
        lambda: MatrixDescriptor(0, 0, 0).encode("umma"),
        lambda: InstructionDescriptor(128, 12).encode(),
        lambda: InstructionDescriptor(128, 512).encode(),
        lambda: InstructionDescriptor(128, 8, a="e4m3").encode(),
        lambda: InstructionDescriptor(128, 8, kind="f64").encode(),
    ],
)
def test_what_has_no_encoding_is_refused(make):
    with pytest.raises(ValueError):
        make()
