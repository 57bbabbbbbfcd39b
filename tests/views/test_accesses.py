import re

import numpy as np
import pytest

import labkit
from labkit.views import draw_accesses, draw_banks

SOURCE = """__global__ void k(const int2* x, int* out, int stride) {
  __shared__ int s[64];
  const int2 pair = x[threadIdx.x / 2];
  s[threadIdx.x] = pair.x + pair.y;
  __syncthreads();
  out[(blockIdx.x * 64 + threadIdx.x) * stride] = s[threadIdx.x % 2 * 32];
}"""


def launch(stride=1, **options):
    args = np.zeros(32, "i4, i4"), np.zeros(128 * stride, np.int32), stride
    return labkit.compile(SOURCE)["k"](2, 64, args, **options)


def test_each_element_names_the_threads_that_touched_it():
    tips = re.findall("<title>(.*?)</title>", draw_accesses(launch(3, trace=True)).body)
    assert "element 300: block 1, warp 1, thread 36" in tips
    assert "element 5: block 0, warp 0, thread 4, and 3 more" in tips
    assert "element 32: block 0, warp 0, thread 1, and 31 more" in tips
    assert len(tips) == 64 + 64 + 2 + 128


def test_the_untouched_end_of_a_small_array_is_drawn():
    fill = labkit.compile("__global__ void k(int* x) { x[threadIdx.x] = 1; }")["k"]
    for length, rows in [(300, ["100", "200"]), (3000, [])]:
        body = draw_accesses(fill(1, 8, (np.zeros(length, np.int32),), trace=True), 100).body
        assert re.findall(r">(\d00)</text>", body) == rows


def test_the_banks_of_the_worst_line_are_drawn_by_default():
    assert draw_banks(launch(trace=True)).title == "Line 6: 1 bank conflict in this request"


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="trace=True"):
        draw_accesses(launch(check=True))
    with pytest.raises(ValueError, match="over 4,096 elements"):
        draw_accesses(launch(100, trace=True))
