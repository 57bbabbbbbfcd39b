import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labkit.topics import escha
from labkit.topics.escha.vectors import SHIPPED
from tests.topics.escha import relative_error

BYTES = SHIPPED.read_bytes()


def test_the_cases_are_read_and_agree_with_the_decoder():
    cases = escha.read_vectors()
    sizes = [(c.code.shape[2] // 16, *c.c.shape, c.a.shape[1]) for c in cases]
    assert sizes == [
        (2, 8, 128, 256),
        (2, 5, 256, 512),
        (3, 8, 128, 256),
        (3, 40, 128, 128),
        (2, 64, 256, 256),
    ]
    assert all(relative_error(c.a.astype("f8") @ escha.decode(c.code), c.c) < 1e-7 for c in cases)


def test_writing_gives_the_same_bytes_even_from_arrays_with_gaps(tmp_path):
    cases = [escha.Case(*map(np.asfortranarray, (c.code, c.a, c.c))) for c in escha.read_vectors()]
    escha.write_vectors(tmp_path / "out.bin", cases)
    assert (tmp_path / "out.bin").read_bytes() == BYTES


@given(length=st.integers(0, len(BYTES) - 1))
def test_a_file_cut_anywhere_is_refused(length, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "cut.bin"
    path.write_bytes(BYTES[:length])
    with pytest.raises(ValueError, match="truncated"):
        escha.read_vectors(path)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (0, 1, "not the magic number"),
        (4, 0, "no cases"),
        (4, 4, "bytes after its 4 cases"),
        (4, 2**31 - 1, "truncated: the header of case 6"),
        (8, 9, "impossible sizes"),
        (12, -8, "impossible sizes"),
        (16, 100, "impossible sizes"),
        (20, 2**31 - 16, "truncated: the code of case 1"),
    ],
)
def test_a_damaged_header_is_refused(offset, value, message, tmp_path):
    (tmp_path / "bad.bin").write_bytes(
        BYTES[:offset] + struct.pack("<i", value) + BYTES[offset + 4 :]
    )
    with pytest.raises(ValueError, match=message):
        escha.read_vectors(tmp_path / "bad.bin")


def test_a_bad_case_is_refused_and_the_old_file_kept(tmp_path):
    case, path = escha.read_vectors()[0], tmp_path / "kept.bin"
    path.write_bytes(BYTES)
    with pytest.raises(ValueError, match=r"needs a \[M, 256\] and c \[M, 128\]"):
        escha.Case(case.code, case.a, case.c[:3])
    with pytest.raises(TypeError, match="case 2 must be float16"):
        escha.write_vectors(path, [case, escha.Case(case.code, case.a.astype("f4"), case.c)])
    with pytest.raises(ValueError, match="no cases"):
        escha.write_vectors(path, [])
    assert path.read_bytes() == BYTES
