"""Counts, against what a kernel's source implies and against ncu. Then advice, and other cards."""

import json
import re

import numpy as np
import pytest

import labkit
from labkit.hardware.numbers import BF16
from labkit.recordings import cards
from labkit.topics import qk
from tools import record_counters

SOURCE = """#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void straight(float* x, int) { x[I] = x[I] * x[I] + 1; }
__global__ void loop(float* x, int trips) {
  float sum = 0;
  for (int i = 0; i < trips; ++i) sum = sum * x[I] + 1;
  x[I] = sum;
}
__global__ void diverge(float* x, int trips) {
  if (I % 4 == 0)
    for (int i = 0; i < trips; ++i) x[I] = __sinf(x[I]);
}
__global__ void collide(float* x, int words) { atomicAdd(&x[I % words], x[I + 32]); }
__global__ void mixed(float* x, int step) { x[I] = x[I] + x[I + 32] + x[I + 64] + x[I * step]; }
__global__ void column(float* x, int trips) {
  __shared__ float tile[32][32];
  for (int i = 0; i < trips; ++i) ((volatile float*)tile[I % 32])[i % 32] = i;
  x[I] = tile[0][I % 32];
}
__global__ void in_double(float* x, int trips) {
  for (int i = 0; i < trips; ++i) x[I] = x[I] * 1.1 + 0.3;
}
__global__ void table(float* x, int trips) {
  float own[32] = {};
  for (int i = 0; i < trips; ++i) own[(I + i * i) % 32] += i;
  x[I] = own[I % 32];
}
__global__ void uneven(float* x, int trips) {
  float sum = I;
  for (int i = 0; i < I % 32 * trips; ++i) sum = __sinf(sum);
  x[I] = sum;
}
__global__ void pairs(float* x, int) { x[I] = x[(1 << 23) + blockIdx.x / 2 * 256 + threadIdx.x]; }"""
BLOCKS, THREADS = 4096, 256
WARPS = BLOCKS * THREADS // 32


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_90a", name="<b>.cu")


def profile(module, name, number, grid=BLOCKS, block=THREADS, **options):
    args = np.zeros(16 * BLOCKS * THREADS, np.float32), number
    return labkit.profile(module[name], grid, block, args, blocks=4, backend="emulator", **options)


def test_with_no_branch_each_warp_runs_each_machine_instruction_once(module):
    listing = re.findall(r"/\*[0-9a-f]{4}\*/\s+(\w+)", module["straight"].sass)
    counts = profile(module, "straight", 0).counts
    assert counts.instructions == WARPS * (listing.index("EXIT") + 1)
    assert (counts.pipes["fp32"], counts.float_operations) == (WARPS, 2 * 32 * WARPS)


@pytest.mark.parametrize("trips", [3, 64, 203])
def test_an_unrolled_loop_counts_each_trip_once(module, trips):
    assert profile(module, "loop", trips).lines[5].counts.pipes["fp32"] == pytest.approx(
        WARPS * trips, rel=0.01
    )


def test_a_warp_comes_together_again_after_a_long_uneven_loop(module):
    assert profile(module, "uneven", 100).counts.global_requests == WARPS


def test_dram_delivers_at_least_what_the_sample_read(module):
    """The first two blocks read the same data, but not all blocks do."""
    args = np.zeros(2**24, np.float32), 0
    found = labkit.profile(module["pairs"], 128, 256, args, blocks=64, backend="emulator")
    assert found.counts.dram_read_bytes == 64 * 256 * 4


def test_active_threads_and_collisions(module):
    counts = profile(module, "diverge", 64).lines[10].counts
    assert counts.active_share == 1 / 4 and counts.pipes["special functions"] == 64 * WARPS
    counts = profile(module, "collide", 8).counts
    assert (counts.atomics, counts.atomic_collisions) == (32 * WARPS, 24 * WARPS)


@pytest.mark.parametrize(
    ("name", "number", "bound", "advice", "line"),
    [
        ("loop", 640, "instruction issue", "at the limit", 5),
        ("diverge", 64, "special functions pipe", "divergence", 10),
        ("collide", 1, "atomics", "atomics", 12),
        ("mixed", 16, "DRAM", "coalesce", 13),
        ("column", 32, "L1 and shared memory", "bank conflicts", 16),
        ("in_double", 64, "special functions pipe", "fp64", 20),
        ("table", 32, "L2", "local memory", 24),
    ],
)
def test_each_kind_of_waste_gets_its_advice_at_its_line(module, name, number, bound, advice, line):
    found = profile(module, name, number)
    assert (found.bound, found.advice[0].kind, found.advice[0].line) == (bound, advice, line)


def test_too_few_blocks_are_bound_by_latency_and_tiny_ones_by_their_starts(module):
    few, tiny = profile(module, "loop", 640, grid=8), profile(module, "straight", 0, 2**15, 32)
    assert (few.bound, few.advice[0].kind) == ("latency", "more blocks")
    assert (tiny.bound, tiny.advice[0].kind) == ("block starts", "fewer blocks")


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_the_tensor_cores_do_the_products_work(arch):
    q, k = np.ones((2, 128, 64), BF16.dtype), np.ones((2, 256, 64), BF16.dtype)
    found = labkit.profile(lambda: qk.batched_scores(q, k, arch=arch, backend="emulator"))
    assert found.counts.tensor_operations == 2 * 2 * 128 * 256 * 64
    assert found.counts.tma_bytes >= q.nbytes + k.nbytes
    assert (found.seconds is None) == (arch == "sm_100a")


def test_a_readers_recording_gives_their_card_and_blackwell_gets_no_time(module, tmp_path):
    def dram_seconds(card):
        return profile(module, "straight", 0, card=card).units["DRAM"]

    slower = cards.recorded("H200") | {"card": "Mine"}
    slower["tables"]["bandwidth"]["DRAM"]["132"] /= 2
    del slower["tables"]["atomic"]
    (tmp_path / "mine.json").write_text(json.dumps(slower))
    assert dram_seconds(tmp_path / "mine.json") == pytest.approx(2 * dram_seconds("h200"))
    assert "lacks 'atomic'" in repr(profile(module, "straight", 0, card=tmp_path / "mine.json"))

    b200 = profile(module, "straight", 0, card="b200")
    assert (b200.seconds, b200.bound, b200.counts.sectors) == (None, None, 8 * WARPS)
    assert "no estimate" in b200._repr_html_() and "published" in repr(b200)


def test_the_pictures_show_the_source_as_text(module):
    first, second = profile(module, "mixed", 16), profile(module, "mixed", 1)
    assert first.compare(second).speed_up > 2
    for html in first._repr_html_(), first.compare(second)._repr_html_():
        assert "&lt;b&gt;.cu:13" in html and "<b>.cu" not in html and "x[I * step]" in html


@pytest.mark.slow
def test_sectors_and_passes_equal_ncus():
    recorded = record_counters.recorded()
    for pattern in record_counters.PATTERNS:
        counts = labkit.profile(lambda p=pattern: record_counters.launch(p, check=True)).counts
        ncu = recorded[record_counters.key(pattern)]
        if pattern[0] == "global":
            assert counts.sectors == ncu["sectors"], pattern
        else:
            assert counts.shared_passes == ncu["passes"], pattern
