"""Indices that overflow, or that reach another array than their own."""

import numpy as np
import pytest

from tests.emulator.helpers import failure, findings, kernel, sources, verdicts

ROW = "const INDEX at = (INDEX)row * width + threadIdx.x;\ntable[at] = 1;"


def writes_a_row(index):
    return kernel(ROW.replace("INDEX", index), "char* table, int row, int width")


def test_an_index_that_overflows_out_of_its_array_says_what_it_should_have_been():
    table = np.zeros(3 * 2**30, np.int8)  # pages that are not touched take no memory
    finding = failure(writes_a_row("int"), 1, 32, (table, 40_000, 60_000))
    assert finding.kind == "out-of-bounds" and "long long" in finding.fix
    assert f"{40_000 * 60_000} overflowed" in finding.message
    assert any("row * width" in line for line in sources(finding))
    assert not findings(writes_a_row("long long"), 1, 32, (table, 40_000, 60_000))
    assert table[40_000 * 60_000 + 31] == 1


def test_one_that_is_only_negative_is_not_called_an_overflow():
    finding = failure(writes_a_row("int"), 1, 32, (np.zeros(64, np.int8), -1, 64))
    assert "overflow" not in str(finding)


@pytest.mark.parametrize(
    ("index", "size", "is_told"),
    [
        ("int", 5 * 2**30, True),
        ("unsigned", 5 * 2**30, True),
        ("unsigned", 3 * 2**30, False),
        ("int", 2**20, False),
        ("long long", 5 * 2**30, False),
    ],
)
def test_one_that_wraps_back_inside_is_told_only_if_its_type_cannot_span_the_array(
    index, size, is_told
):
    found = findings(writes_a_row(index), 1, 32, (np.zeros(size, np.int8), 2**16 + 1, 2**16))
    assert verdicts(found) == [("warning", "arithmetic")] * is_told


NEIGHBOURS = """__shared__ int left[32], middle[32], right[32];
const int t = threadIdx.x;
left[t] = middle[t] = right[t] = t;
__syncthreads();
USE
__syncthreads();
out[t] += left[t] + middle[31 - t] + right[t];"""


@pytest.mark.parametrize("use", ["middle[t + shift] = 7;", "out[t] = middle[t + shift];"])
def test_a_shared_array_may_not_run_into_either_neighbour(use):
    shifted, out = kernel(NEIGHBOURS.replace("USE", use), "int* out, int shift"), np.zeros(32, "i4")
    for shift, thread, index in ((1, 31, 32), (-1, 0, -1)):
        finding = failure(shifted, 1, 32, (out, shift))
        assert (finding.kind, finding.sites[0].thread[0]) == ("out-of-bounds", thread)
        assert f"at middle[{index}]" in finding.message and sources(finding) == [use]
    assert not findings(shifted, 1, 32, (out, 0))


def test_a_pointer_that_may_be_either_of_two_arrays_is_not_blamed():
    use = "int* chosen = t < shift ? left : right; chosen[t] = 7;"
    either = kernel(NEIGHBOURS.replace("USE", use), "int* out, int shift")
    assert not findings(either, 1, 32, (np.zeros(32, np.int32), 9))


def test_an_argument_keeps_its_bounds_and_its_flag_when_it_overlaps_another():
    fills = kernel("first[threadIdx.x] = 1;", "int* first, int* second")
    whole = np.zeros(64, np.int32)
    assert "first has 40 elements" in failure(fills, 1, 41, (whole[:40], whole[30:])).message
    assert not findings(fills, 1, 40, (whole[:40], whole[30:]))
    frozen = whole[:40]
    frozen.flags.writeable = False
    assert "read-only" in failure(fills, 1, 40, (frozen, whole[30:])).message
    assert not findings(fills, 1, 34, (whole[30:], frozen))


def test_a_race_is_found_in_a_corner_of_a_huge_array():
    adds = kernel(
        "counts[100'000'000 + threadIdx.x / step] += threadIdx.x;", "int* counts, int step"
    )
    counts = np.zeros(2**27, np.int32)
    assert failure(adds, 1, 64, (counts, 2)).kind == "race"
    assert not findings(adds, 1, 64, (counts, 1))


@pytest.mark.slow
def test_a_run_says_so_when_it_touches_too_much_to_check():
    sparse = kernel("out[(blockIdx.x * 1024ull + threadIdx.x) * 1024] = 1;", "int* out")
    (finding,) = findings(sparse, 128, 1024, (np.zeros(2**27, np.int32),))
    assert finding.kind == "limit" and "not checked for races" in finding.message
