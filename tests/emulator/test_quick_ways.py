"""Each quick way changes nothing but the time, so it is compared with the plain way."""

from dataclasses import replace

import numpy as np
import pytest

import labkit
from labkit import emulator
from labkit.core.options import Options
from labkit.core.variables import MACHINE
from labkit.emulator.checks import shadow
from labkit.emulator.isa.barrier import Barrier
from labkit.emulator.schedule import lone_loops, scheduler
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.schedule.touched import touches_since
from labkit.emulator.state import grid
from labkit.hardware import banks

SOURCE = """
#define LOOP _Pragma("unroll 1") for (int i = 0; i < 300; ++i)
__constant__ short weights[4] = {-3, 5, -7, 9};

__global__ void lone(int* a, int* b, signed char* small, int which) {
  __shared__ int first[300], second[300];
  const int t = threadIdx.x + blockIdx.x * blockDim.x;
  if (which >= 8 && which <= 10) b[200 + t] = t + 1000;
  if (which == 9) __syncthreads();
  if (t == 0) {
    float sum = 0;
    switch (which) {
      case 0: LOOP { sum = sum * 0.5f + a[i]; b[i] = sum; } break;
      case 1: LOOP { for (int j = i % 20; j && a[j] < a[j - 1]; --j) { int x = a[j]; a[j] = a[j - 1]; a[j - 1] = x; } } break;
      case 2: LOOP { b[i % 7] += small[i] * weights[i % 4]; small[i] = a[i] << 3; } break;
      case 3: LOOP b[i] = a[i + 110]; break;                                       // past the end
      case 4: LOOP first[i] = a[i]; LOOP b[i] = first[a[i] + 200]; break;
      case 5: LOOP if (i < 250) first[i] = a[i]; LOOP b[i] = first[i]; break;      // never written
      case 6: LOOP { second[i] = 1; first[i + 40] = a[i]; } b[0] = first[a[0] + 40] + second[a[1]]; break;
      case 7: LOOP b[i] = 100 / (a[i] - 3); break;                                 // by zero
      case 8: case 9: LOOP a[i] = b[i]; break;                                     // a race, or none
      case 10: LOOP b[i] = a[i]; break;                                            // a race of stores
      case 11: LOOP b[299 - i] = __ldg(b + i); break;
      case 12: LOOP { b[i] = a[i]; if (i == 150) ((char*)b)[5] = 1; } break;
    }
  } else if (which == 0 && t == 40) {
    a[399] = b[280];                                                               // a later race
  }
}

__global__ void unrolled(const float* in, float* out) {
  float x[12];
  for (int i = 0; i < 12; ++i) x[i] = in[12 * threadIdx.x + i];
  if (threadIdx.x % 3) {
    _Pragma("unroll 1") for (int round = 0; round < 3; ++round) {
      float before = x[11];
      for (int i = 0; i < 12; ++i) { float own = x[i]; x[i] = exp2f(fminf(own * before - i, 3)) / 3; before = own; }
    }
  }
  for (int i = 0; i < 12; ++i) out[12 * threadIdx.x + i] = x[i];
}

__global__ void once_through(const int* in, int* out, int n, int which) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = in[i];
  if (i != n - 1) return;
  if (which == 1) out[i] = out[9001];      // a write by a block that has ended
  if (which == 2) ((int*)in)[300] = -1;    // a read by one
  if (which == 3) ((char*)out)[4 * 9000] = 99;
}

template <class T> __device__ void mix(const T* in, T* out) {
  LOOP {
    const T a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
    out[4 * i] = fma(a, b, c), out[4 * i + 1] = a * c - b * a;
    out[4 * i + 2] = a != b ? a + b : c, out[4 * i + 3] = a < c ? a / b : sqrt(c);
  }
}
__global__ void lone_floats(const float* in, float* out) { mix(in, out); }
__global__ void lone_doubles(const double* in, double* out) { mix(in, out); }

// The threads that `late` picks come to the barrier after the others, since cold code goes last.
__global__ void late_at_barrier(const int* late, int* out, int which) {
  __shared__ int values[96];
  const int t = threadIdx.x, i = blockIdx.x * 96 + t;
  for (int round = 0; round < 3; ++round) {
    values[t] = i + round;
    if (__builtin_expect(late[i] > round, 0)) {
      values[t] = -i;
      if (which == 1) return;
      if (which == 2) out[i] = values[(t + 32) % 96];
      if (which == 3) asm volatile("barrier.sync 1;");
      if (which == 4) asm volatile("barrier.sync 0;");
    }
    asm volatile("barrier.sync 0;" ::: "memory");
    out[i] += values[95 - t];
    __syncthreads();
  }
}

__global__ void same_tile_again(float* out, int which) {
  __shared__ __align__(128) int tile[512];
  const unsigned long long matrix = __cvta_generic_to_shared(tile) / 16 | 8ull << 16 | 16ull << 32;
  float d[4] = {};
  _Pragma("unroll 1") for (int round = 0; round < 3; ++round) {
    if (round != 1 && !(which == 2 && blockIdx.x == 64))
      for (int i = threadIdx.x; i < 512; i += 128) tile[i] = 0x3C003C00 + round;
    if (!(which == 1 && round == 2)) asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    asm volatile(
        "wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
    __syncthreads();
  }
  out[blockIdx.x * 128 + threadIdx.x] = d[0];
}
"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_90a")


def states(launchable, blocks, block, arrays, *more, stops=(), seed=0, **options):
    """At each of the stops, and at the end."""
    arrays = [each.copy() for each in arrays]
    checked = Options.checked(blocks, block, check=True, **options)
    entry, job = launchable.job_for((*arrays, *more), checked)
    found = []
    with Launch(emulator.plan(entry.binary, job, seed, MACHINE.memory)) as launch:
        machine = launch.machine
        for stop in (*stops, 10**9):
            launch.run(last_step=stop)
            narrow = {r: v for r, v in machine.registers.bits.items() if v.itemsize < 8}
            found.append(
                {
                    "place": (launch.step, machine.cursor.pc, machine.ordering.now),
                    "registers": {r: v.tobytes() for r, v in narrow.items() if v.any()},
                    "memory": [each.tobytes() for each in (*arrays, machine.memory.shared)],
                    "findings": machine.report.findings,
                    "suspects": {line: each.step for line, each in launch.suspects.items()},
                    "touches": [
                        [each.tolist() for each in (t.starts, t.ends, t.modes, t.instructions)]
                        for t in touches_since(launch, 0)
                    ],
                    "counters": dict(launch.counter.by_line()),
                }
            )
    return found


@pytest.mark.parametrize("which", range(13))
@pytest.mark.parametrize("keep_going", [False, True])
def test_a_lone_loop_does_what_single_steps_do(module, monkeypatch, which, keep_going):
    numbers = np.random.default_rng(which).integers(0, 60, 400, np.int32)
    arrays = numbers, np.where(np.arange(400) % 5, 0, numbers), (-numbers).astype(np.int8)

    def run():
        options = {"stops": (700, 1501), "keep_going": keep_going}
        return states(module["lone"], 1, 64, arrays, which, **options)

    quick = run()
    monkeypatch.setattr(lone_loops, "_VISITS_BEFORE_WRITING", 10**9)
    assert quick == run()
    kinds = {each.kind for each in quick[-1]["findings"]}
    assert ("race" in kinds) == (which in (0, 8, 10, 11))
    assert ("out-of-bounds" in kinds) == (which in (3, 6))
    assert bool(quick[-1]["suspects"]) == (which in (5, 7)) or which == 6


def test_batches_do_what_single_steps_do(module, monkeypatch):
    values = np.random.default_rng(0).normal(size=(64, 12)).astype(np.float32)

    def run():
        arrays = values, np.zeros_like(values)
        return states(module["unrolled"], 1, 64, arrays, stops=range(20, 300, 70))

    quick = run()
    monkeypatch.setattr(scheduler, "MOST_BATCHED_THREADS", 0)
    assert quick == run()


@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize("has_equal_values", [False, True])
def test_postponed_tickets_are_not_lost(module, monkeypatch, which, has_equal_values):
    numbers = np.arange(1, 16_501, dtype=np.int32)
    arrays = numbers, numbers * (numbers % 3 == 1 if has_equal_values else 0)

    def run():
        return states(module["once_through"], 65, 256, arrays, len(numbers), which)

    quick = run()
    monkeypatch.setattr(shadow, "_FEWEST_POSTPONED", 10**9)
    assert quick == run()
    assert [each.kind for each in quick[-1]["findings"]] == (["race"] if which else [])


@pytest.mark.parametrize(("name", "dtype"), [("lone_floats", "f4"), ("lone_doubles", "f8")])
def test_scalars_are_rounded_as_arrays_are(module, monkeypatch, name, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    special = [0.0, -0.0, np.nan, -np.nan, np.inf, limits.max, limits.tiny, limits.tiny / 8, 0.5]
    values = np.where(
        random.random(900) < 0.3, random.choice(special, 900), random.normal(size=900)
    )

    def run():
        return states(module[name], 1, 1, (values.astype(dtype), np.zeros(1200, dtype)))

    quick = run()
    monkeypatch.setattr(lone_loops, "_VISITS_BEFORE_WRITING", 10**9)
    assert quick == run()


def outcome(*launch, **options):
    """Without the count of tickets, which depends on how many blocks pass a barrier at once."""
    (state,) = states(*launch, **options)
    return state | {"place": state["place"][:2]}


@pytest.mark.parametrize("which", range(5))
@pytest.mark.parametrize("seed", range(4))
def test_early_threads_at_a_barrier_are_not_forgotten(module, monkeypatch, which, seed):
    together = 32 if seed % 2 else 1
    late = np.random.default_rng(seed).integers(0, 4, 288 // together, np.int32).repeat(together)

    def run():
        arrays = late, np.zeros_like(late)
        return outcome(module["late_at_barrier"], 3, 96, arrays, which, seed=seed // 2)

    verdicts, are_early = [], Barrier._are_early
    monkeypatch.setattr(
        Barrier, "_are_early", lambda *given: verdicts.append(are_early(*given)) or verdicts[-1]
    )
    quick = run()
    assert any(verdicts) or seed > 1
    monkeypatch.setattr(Barrier, "_are_early", lambda *_: False)
    assert quick == run()
    assert bool(quick["findings"]) == bool(which)


@pytest.mark.parametrize(("which", "kind"), [(1, "race"), (2, "uninitialized")])
def test_a_tile_that_has_passed_is_checked_again_once_it_may_fail(module, which, kind):
    out = np.zeros(65 * 128, np.float32)  # the last block takes over the slot of the first
    assert not module["same_tile_again"](65, 128, (out, 0), check=True).findings
    with pytest.raises(labkit.KernelError) as caught:
        module["same_tile_again"](65, 128, (out, which), check=True)
    assert [each.kind for each in caught.value.findings] == [kind]


@pytest.mark.parametrize("which", range(4))
def test_more_resident_threads_give_the_same_outcome(module, monkeypatch, which):
    numbers = np.arange(1, 70_001, dtype=np.int32)

    def run():
        arrays = numbers, np.zeros_like(numbers)
        (state,) = states(module["once_through"], 274, 256, arrays, len(numbers), which)
        findings = [replace(each, step=None) for each in state["findings"]]
        return state["place"][0], state["memory"][:2], state["counters"], findings

    steps, *plain = run()
    monkeypatch.setattr(grid, "_HUGE_GRID", 0)
    fewer_steps, *quick = run()
    assert fewer_steps < steps / 2
    assert quick == plain


def test_sectors_are_counted_once_for_each_warp():
    random = np.random.default_rng(0)
    for spread in (50, 2000, 10**5):
        for stride in (1, 4, 8192):
            threads = np.flatnonzero(random.random(200) < 0.7)
            addresses = random.integers(0, spread, len(threads)) * stride
            expected = set(zip(threads // 32, addresses // 32, strict=True))
            assert banks.sectors(threads, addresses) == len(expected)
