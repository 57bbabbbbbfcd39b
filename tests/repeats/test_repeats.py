"""A launch that repeats an earlier one is not run, which nothing but its speed may show."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import labkit
from tests.foreign import needs_compiler

SOURCE = r"""
__global__ void add(const int* a, const int* b, int* sum) {
  sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}
__global__ void count_even(int* counts) { atomicAdd(counts + threadIdx.x % 4 * 2, 1); }
__global__ void say(const char* text) { printf("%s\n", text); }
__global__ void grid_id(size_t* out) { asm("mov.u64 %0, %%gridid;" : "=l"(*out)); }
__global__ void allocate(void** out) { out[0] = malloc(16); }
__global__ void remember(int* array, int** place) { *place = array; }
__global__ void odd_window(int* array, size_t* out) { *out = (size_t)array >> 36 & 1; }
__global__ void is_before(int* array, size_t* out) { *out = (void*)array < (void*)out; }
__global__ void both_ways(int* array, int** place) { *array += 1; **place += 2; }
__global__ void follow(int** place, int* out) { *out = **place; }
__global__ void race_if(const int* flag, int* out) { out[*flag ? 0 : threadIdx.x] = threadIdx.x; }
__global__ void same_value(int* out) { *out = 7; }
__global__ void peek(const int* uses, int* out) {
  __shared__ volatile int unwritten[32];
  int value = unwritten[threadIdx.x];
  out[threadIdx.x] = *uses ? value : 0;
}
__global__ void ends(int* array, int last) { array[threadIdx.x % 2 ? last - threadIdx.x : threadIdx.x]++; }
__global__ void churn(unsigned* state) {
  unsigned x = state[0];
#pragma unroll 1
  for (int n = 0; n < 20000; n++) x = x * 5 + 1;
  state[1] = x;
}
struct Fields { int unused, low; long long high; };
__global__ void by_name(Fields fields, long long* out) { *out = fields.low + fields.high; }
__global__ void by_index(const __grid_constant__ Fields fields, int n, int* out) { *out = ((const int*)&fields)[n]; }
__device__ int scale = 2;
__global__ void scaled(int* out) { *out = 10 * scale; }
"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, arch="sm_90a")


def repeat(kernel, *args, threads=1, times=5, **options):
    return [kernel(1, threads, args, check=True, **options) for _ in range(times)]


def test_only_three_of_many_equal_launches_run(module, runs):
    a, total = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    first, *_, last = repeat(module["add"], a, a + 1, total, threads=32, times=50)
    assert len(runs) == 3 and last == first and last.counters
    assert (total == 2 * a + 1).all()


def test_a_long_launch_is_recorded_at_once(module, runs):
    states = [np.array([7, 0], np.uint32) for _ in range(3)]
    for state in states:
        repeat(module["churn"], state, times=1)
    expected = (7 * 5**20000 + (5**20000 - 1) // 4) % 2**32
    assert len(runs) == 1 and [state[1] for state in states] == [expected] * 3


def test_only_the_fields_that_a_kernel_can_read_must_repeat(module, runs):
    fields = np.zeros(1, [("unused", np.int32), ("low", np.int32), ("high", np.int64)])
    total, word = np.zeros(1, np.int64), np.zeros(1, np.int32)
    for number in range(6):
        fields["unused"], word[0] = number, 0
        repeat(module["by_name"], fields[0], total, times=1)
        repeat(module["by_index"], fields[0], 0, word, times=1)
        assert word[0] == number
    assert runs.count("by_name") == 3
    for name, value, expected in [("low", 2**30, 2**30), ("high", 2**62, 2**62 + 2**30)]:
        repeat(module["by_name"], fields[0], total)
        fields[name] = value
        repeat(module["by_name"], fields[0], total, times=1)
        assert total[0] == expected


@pytest.mark.parametrize("changed", range(3))
def test_the_host_can_change_any_array_in_between(module, changed):
    arrays = [np.ones(32, np.int32) for _ in range(3)]
    repeat(module["add"], *arrays, threads=32)
    arrays[changed][31] = 100
    repeat(module["add"], *arrays, threads=32, times=1)
    assert arrays[2][31] == (101 if changed < 2 else 2)


def test_a_loop_can_clear_its_output_and_alternate(module, runs):
    counts, ones, total = np.zeros(8, np.int32), np.ones(8, np.int32), np.zeros(8, np.int32)
    for _ in range(20):
        counts[:] = 0
        repeat(module["count_even"], counts, threads=32, times=1)
        repeat(module["add"], counts, ones, total, threads=8, times=1)
        assert total.tolist() == [9, 1] * 4
    assert len(runs) == 6


def test_each_launch_can_have_a_new_array_for_its_result(module, runs):
    a, totals = np.arange(32, dtype=np.int32), [np.zeros(32, np.int32) for _ in range(6)]
    for total in totals:
        repeat(module["add"], a, a, total, threads=32, times=1)
    assert len(runs) == 3 and (np.array(totals) == 2 * a).all()


@pytest.mark.parametrize("name", ["remember", "odd_window", "is_before"])
def test_a_kernel_that_looks_at_an_address_is_run_for_each_array(module, runs, name):
    place, arrays = np.zeros(1, np.uint64), [np.zeros(1, np.int32) for _ in range(6)]
    for array in arrays:
        place[0] = 0
        repeat(module[name], array, place, times=1)
    assert len(runs) == 6


def test_a_kept_pointer_does_not_move_with_an_argument(module):
    first, second, place = np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros(1, np.uint64)
    repeat(module["remember"], first, place, times=1)
    for array in (first, first, first, first, second):
        first[0] = 0
        repeat(module["both_ways"], array, place, times=1)
    assert (first[0], second[0]) == (2, 1)


def test_what_it_prints_follows_its_memory(module, runs, capsys):
    text = np.zeros(9000, np.uint8)
    text[:8999] = ord("a")  # which reaches into other pages than the first
    repeat(module["say"], text)
    text[8998] = ord("b")
    repeat(module["say"], text, times=1)
    assert capsys.readouterr().out.split() == ["a" * 8999] * 5 + ["a" * 8998 + "b"]
    assert len(runs) == 4


@pytest.mark.parametrize("name", ["grid_id", "allocate"])
def test_some_kernels_give_a_new_result_each_time(module, name):
    out, seen = np.zeros(1, np.uint64), set()
    for _ in range(5):
        out[0] = 0
        repeat(module[name], out, times=1)
        seen.add(int(out[0]))
    assert len(seen) == 5


def test_a_skipped_launch_still_has_a_number(module):
    before, after = np.zeros(1, np.uint64), np.zeros(1, np.uint64)
    repeat(module["grid_id"], before, times=1)
    repeat(module["same_value"], np.zeros(1, np.int32), times=10)
    repeat(module["grid_id"], after, times=1)
    assert after[0] - before[0] == 11


def test_a_variable_can_change_in_between(module):
    out = np.zeros(1, np.int32)
    repeat(module["scaled"], out)
    module.write("scale", 3)
    repeat(module["scaled"], out, times=1)
    assert out[0] == 30


def test_an_array_that_has_gone_is_noticed(module):
    array, place, out = np.ones(1, np.int32), np.zeros(1, np.uint64), np.zeros(1, np.int32)
    repeat(module["remember"], array, place)
    repeat(module["follow"], place, out)
    del array
    gc.collect()
    with pytest.raises(labkit.KernelError, match="whose array is gone"):
        repeat(module["follow"], place, out, times=1)


@pytest.mark.parametrize(("name", "kind"), [("race_if", "race"), ("peek", "uninitialized")])
def test_a_mistake_that_other_data_brings_out_is_found_each_time(module, runs, name, kind):
    flag, out = np.zeros(1, np.int32), np.zeros(32, np.int32)
    repeat(module[name], flag, out, threads=32)
    assert len(runs) == 3
    flag[0] = 1
    for _ in range(4):
        with pytest.raises(labkit.KernelError) as failure:
            repeat(module[name], flag, out, threads=32, times=1, keep_going=True)
        assert failure.value.findings[0].kind == kind and failure.value.run.replay


def test_ignored_findings_and_traces_come_each_time(module, runs):
    flag, out = np.ones(1, np.int32), np.zeros(32, np.int32)
    assert all(
        run.ignored for run in repeat(module["race_if"], flag, out, threads=2, ignore="race")
    )
    assert len(runs) == 3
    assert all(len(run.trace) for run in repeat(module["same_value"], out, trace=True))
    assert len(runs) == 8


def test_a_launch_takes_no_memory_for_the_parts_of_an_array_that_it_leaves_alone(module):
    array = np.zeros(2**23, np.int32)
    repeat(module["ends"], array, len(array), threads=32, times=1)
    tracemalloc.start()
    repeat(module["ends"], array, len(array), threads=32, times=2, schedules=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 32 and array.sum() == 3 * 32


PROGRAM = Path(__file__).with_name("repeats.cu")


def run_case(case, kind="device"):
    return labkit.run_program(PROGRAM, [case, kind], arch="sm_90a", check=True)


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["device", "managed", "pinned", "registered"])
def test_a_programs_repeats_follow_its_memory(runs, kind):
    result = run_case("loop", kind)
    assert (result.stdout, result.findings) == ("6 7 | 6 7 | 10 7\n", [])
    assert len(result.runs) == 41 and len(runs) <= 7


@needs_compiler
@pytest.mark.slow
def test_a_skipped_launch_races_with_another_stream(runs):
    (race,) = run_case("unordered").findings
    assert race.kind == "race" and "sum[2 * i] =" in str(race)
    assert len(runs) == 3


@needs_compiler
@pytest.mark.slow
def test_a_skipped_launch_passes_on_what_was_never_written(runs):
    (finding,) = run_case("unwritten").errors
    assert finding.kind == "uninitialized" and len(runs) == 3


@needs_compiler
@pytest.mark.slow
def test_a_thread_can_write_managed_memory_while_a_launch_runs():
    result = run_case("meanwhile", "managed")
    assert (result.stdout, result.findings) == ("20 rounds\n", [])


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["device", "managed", "pinned", "registered"])
def test_a_programs_changing_launches_follow_its_memory(runs, kind):
    result = run_case("changing", kind)
    assert (result.stdout, result.findings) == ("780 7\n", [])
    assert len(runs) == 8


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["device", "managed"])
def test_a_changing_launch_on_fresh_memory_is_found(kind):
    (finding,) = run_case("changing, then unwritten", kind).errors
    assert finding.kind == "uninitialized"


@needs_compiler
@pytest.mark.slow
def test_a_changing_launch_races_with_another_stream():
    (race,) = run_case("changing, then unordered").findings
    assert race.kind == "race" and "sum[2 * i] +=" in str(race)
