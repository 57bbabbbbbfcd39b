"""A small launch that keeps taking one path is only computed. It must still find every mistake."""

import gc

import numpy as np
import pytest

import labkit
from labkit.device.repeats import Repeats
from labkit.emulator.schedule import allowance

SOURCE = r"""
__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
__global__ void total(const int* values, int* sum) {
  __shared__ int of_warp[2];
  int own = values[blockIdx.x * 64 + threadIdx.x];
  for (int apart = 16; apart; apart /= 2) own += __shfl_down_sync(~0u, own, apart);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(sum, of_warp[0] + of_warp[1]);
}
__global__ void count_then_scatter(int* counts, const int* places, int* out) {
  counts[threadIdx.x]++;
  atomicAdd(counts + 32, 1);
  out[places[threadIdx.x]] = threadIdx.x;
}
__global__ void reverse(int* values, int waits) {
  __shared__ int tile[64];
  tile[threadIdx.x] = values[threadIdx.x] + 1;
  if (waits) __syncthreads();
  values[threadIdx.x] = tile[63 - threadIdx.x];
}
__global__ void store_and_load(int* counts, int* cell, int value) {
  if (threadIdx.x == 0) *cell = value;
  if (threadIdx.x >= 32) counts[threadIdx.x] += 1 + *cell;
}
__global__ void divide(int* values, int divisor) { values[threadIdx.x] += 12 / divisor; }
__global__ void borrow(int* values, int source) {
  values[threadIdx.x] = 1 + __shfl_sync(0xffff, values[threadIdx.x], source);
}
__global__ void meet(int* values, unsigned apart) {
  __shared__ int tile[32];
  tile[threadIdx.x] = values[threadIdx.x] + 1;
  __syncwarp(apart ? 1 << threadIdx.x : ~0u);
  values[threadIdx.x] = tile[threadIdx.x ^ 1];
}
__global__ void time(long long* out) { out[1]++, out[0] = clock64(); }
__global__ void unset_unless(int* values, int is_set) {
  int step;
  if (is_set) step = 1;
  values[threadIdx.x] += step;
}
__global__ void through_stmatrix(int* values) {
  __shared__ alignas(16) int tile[32];
  unsigned row = __cvta_generic_to_shared(tile + threadIdx.x % 8 * 4);
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" :: "r"(row), "r"(values[threadIdx.x] + 1) : "memory");
  __syncwarp();
  values[threadIdx.x] = tile[threadIdx.x];
}
__device__ int calls;
__global__ void count(int** place) { calls++, *place = &calls; }
__global__ void follow(int** place) { ++**place; }
"""
WARM_UP = 11  # launches, of which the last three are played from a tape


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, arch="sm_90a")


def warm_up(kernel, threads, *args):
    for _ in range(WARM_UP):
        kernel(1, threads, args, check=True)


def first_finding(kernel, threads, *args):
    try:
        return kernel(1, threads, args, check=True).findings[0]
    except labkit.KernelError as error:
        return error.findings[0]


def test_numbers_and_data_can_change(module, runs):
    x, y = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    every = [module["saxpy"](2, 64, (90, float(a), x, y), check=True) for a in range(30)]
    assert len(runs) == 8 and every[-1] == every[0] and every[-1].counters
    module["saxpy"](2, 64, (100, 1.0, x, y), check=True)
    assert (y == x * np.where(x < 90, sum(range(30)) + 1, 1)).all()


@pytest.mark.parametrize("blocks", [2, 300])
def test_shuffles_barriers_atomics_and_later_blocks_are_computed(module, runs, blocks):
    rng = np.random.default_rng(0)
    for _ in range(WARM_UP):
        values, total = rng.integers(1, 99, 64 * blocks, np.int32), np.zeros(1, np.int32)
        module["total"](blocks, 64, (values, total), check=True)
        assert total[0] == values.sum()
    assert len(runs) == 8


def test_a_store_by_a_whole_warp_is_not_taken_for_a_barrier(module):
    values = np.zeros(32, np.int32)
    warm_up(module["through_stmatrix"], 32, values)
    assert (values == WARM_UP).all()


def test_a_launch_that_strays_late_is_not_done_twice(module, runs):
    counts, places = np.zeros(33, np.int32), np.arange(32, dtype=np.int32)
    out = np.zeros(32, np.int32)
    warm_up(module["count_then_scatter"], 32, counts, places, out)
    places[:] = 31 - places
    module["count_then_scatter"](1, 32, (counts, places, out), check=True)
    assert len(runs) == 9 and counts.tolist() == [12] * 32 + [12 * 32] and (out == places).all()


@pytest.mark.parametrize(("place", "kind"), [(0, "race"), (32, "out-of-bounds")])
def test_an_address_from_memory_is_checked(module, place, kind):
    arrays = np.zeros(33, np.int32), np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    warm_up(module["count_then_scatter"], 32, *arrays)
    arrays[1][31] = place
    assert first_finding(module["count_then_scatter"], 32, *arrays).kind == kind


def test_a_shorter_array_is_checked(module):
    x, y = np.ones(64, np.float32), np.zeros(64, np.float32)
    warm_up(module["saxpy"], 64, 64, 1.0, x, y)
    assert first_finding(module["saxpy"], 64, 64, 1.0, x, y[:63]).kind == "out-of-bounds"


@pytest.mark.parametrize(
    ("name", "threads", "harmless", "harmful", "kind"),
    [
        ("reverse", 64, 1, 0, "race"),
        ("borrow", 16, 3, 20, "divergence"),
        ("meet", 32, 0, 1, "race"),
        ("divide", 32, 4, 0, "arithmetic"),
    ],
)
def test_a_mistake_that_another_number_brings_out_is_found(
    module, runs, name, threads, harmless, harmful, kind
):
    values = np.arange(64, dtype=np.int32) * 100
    warm_up(module[name], threads, values, harmless)
    assert len(runs) == 8
    assert first_finding(module[name], threads, values, harmful).kind == kind


def test_a_race_that_equal_values_hid_is_found_once_they_differ(module):
    counts, cell = np.zeros(64, np.int32), np.zeros(1, np.int32)
    warm_up(module["store_and_load"], 64, counts, cell, 0)
    finding = first_finding(module["store_and_load"], 64, counts, cell, 5)
    assert (finding.kind, finding.severity) == ("race", "error")


def launches_until_unset_variable_is_found():
    kernel = labkit.compile(SOURCE, arch="sm_90a")["unset_unless"]
    values = np.zeros(1, np.int32)
    with pytest.raises(labkit.KernelError, match="before it has a value"):
        for number in range(200):
            kernel(1, 1, (values, int(number < 40)), check=True)
    return number


def test_a_check_that_samples_launches_gets_the_same_ones(runs, monkeypatch):
    monkeypatch.setattr(allowance, "_STARTING_WORK", 1)
    with_tapes = launches_until_unset_variable_is_found()
    assert len(runs) < 20
    monkeypatch.setattr(Repeats, "repeat", lambda *_: None)
    assert launches_until_unset_variable_is_found() == with_tapes


def test_a_kernel_that_reads_the_clock_is_always_run(module, runs):
    warm_up(module["time"], 1, np.zeros(2, np.int64))
    assert len(runs) == WARM_UP


def test_a_tape_does_not_keep_its_modules_variables_alive(module):
    place, other = np.zeros(1, np.uint64), labkit.compile(SOURCE, arch="sm_90a")
    warm_up(other["count"], 1, place)
    assert other.read("calls") == WARM_UP
    del other
    gc.collect(), gc.collect()
    assert first_finding(module["follow"], 1, place).kind == "lifetime"
