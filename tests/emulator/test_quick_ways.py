"""Batches, a lone thread's loops and postponed shadows change nothing but the time."""

import numpy as np
import pytest

import labkit
from labkit import emulator
from labkit.core.options import Options
from labkit.core.variables import MACHINE
from labkit.emulator.checks import shadow
from labkit.emulator.schedule import lone_loops, scheduler
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.schedule.touched import touches_since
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
"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_90a")


def states(launchable, grid, block, arrays, *more, stops=(), **options):
    """At each of the stops, and at the end."""
    arrays = [each.copy() for each in arrays]
    checked = Options.checked(grid, block, check=True, **options)
    entry, job = launchable.job_for((*arrays, *more), checked)
    found = []
    with Launch(emulator.plan(entry.binary, job, 0, MACHINE.memory)) as launch:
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


def test_sectors_are_counted_once_for_each_warp():
    random = np.random.default_rng(0)
    for spread in (50, 2000, 10**5):
        for stride in (1, 4, 8192):
            threads = np.flatnonzero(random.random(200) < 0.7)
            addresses = random.integers(0, spread, len(threads)) * stride
            expected = set(zip(threads // 32, addresses // 32, strict=True))
            assert banks.sectors(threads, addresses) == len(expected)
