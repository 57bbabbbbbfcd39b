"""`keep_going`, `ignore` and `schedules`."""

import numpy as np
import pytest

import labkit
from tests.emulator.helpers import failure, findings, kernel

THREE_MISTAKES = """__global__ void k(const int* in, int* out, int rounds) {
  __shared__ int row[64], blank[64];
  for (int round = 0; round < rounds; ++round) {
    row[threadIdx.x] = threadIdx.x + round;
    out[threadIdx.x] = row[63 - threadIdx.x];
    __syncthreads();
  }
  out[64 + threadIdx.x] = in[threadIdx.x];
  out[128 + threadIdx.x] = atomicAdd(&blank[threadIdx.x], 1);
  out[192 + threadIdx.x] = 7;
}"""


@pytest.fixture(scope="module")
def faulty():
    return labkit.compile(THREE_MISTAKES, "sm_90a", name="three.cu")["k"]


def arguments():
    return np.arange(60, dtype=np.int32), np.zeros(256, np.int32), 5


def places(found):
    return [(each.kind, {site.line for site in each.sites}) for each in found]


def test_the_first_error_ends_a_launch(faulty):
    assert places(findings(faulty, 1, 64, arguments())) == [("race", {4, 5})]


def test_keep_going_gives_each_mistake_once_and_raises_at_the_end(faulty):
    _, out, _ = given = arguments()
    with pytest.raises(labkit.KernelError) as caught:
        faulty(1, 64, given, keep_going=True)
    race, overrun, _ = found = caught.value.findings
    assert places(found) == [("race", {4, 5}), ("out-of-bounds", {8}), ("uninitialized", {9})]
    assert (race.count, overrun.count) == (5 * 64, 4) and "(4 times)" in str(overrun)
    assert out[64:124].tolist() == list(range(60)) and (out[192:] == 7).all()
    assert not caught.value.run.ended_early


@pytest.mark.parametrize("rule", ["race", "race:4", "race:three.cu:5", [("race", 5)]])
def test_a_finding_is_set_aside_by_its_kind_or_by_either_of_its_lines(faulty, rule):
    assert failure(faulty, 1, 64, arguments(), ignore=rule).kind == "out-of-bounds"


@pytest.mark.parametrize("rule", ["race:8", "race:other.cu:5", "deadlock"])
def test_another_line_file_or_kind_does_not_cover_it(faulty, rule):
    assert failure(faulty, 1, 64, arguments(), ignore=rule).kind == "race"


def test_a_run_counts_what_it_ignored(faulty):
    kinds = ["race", "out-of-bounds", "uninitialized"]
    run = faulty(1, 64, arguments(), check=True, ignore=kinds)
    assert not run.findings and [each.kind for each in run.ignored] == kinds
    assert repr(run).endswith("no findings, apart from 3 ignored")


def test_what_cannot_go_on_is_fatal_all_the_same():
    traps = kernel("if (threadIdx.x == 3) __trap();")
    assert failure(traps, 1, 32, keep_going=True, ignore="trap").kind == "trap"


def test_a_warning_is_given_once_for_its_line_with_a_count():
    body = "if (threadIdx.x >= 40) return;\nfor (int i = 0; i < rounds; ++i) __syncthreads();"
    (finding,) = findings(kernel(body, "int rounds"), 3, 64, (7,))
    assert finding.count == 3 * 7


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ignore": "races"}, "the kinds are out-of-bounds"),
        ({"ignore": "race:x"}, "'race:12'"),
        ({"ignore": 12}, "takes a kind"),
        ({"keep_going": "yes"}, "True or False"),
        ({"schedules": 0}, "at least 1"),
        ({"schedules": 10**6}, "at most 10000"),
        ({"schedules": 2, "backend": "gpu"}, "need the emulator"),
    ],
)
def test_bad_options_are_refused_with_their_cause(faulty, options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        faulty(1, 64, arguments(), **options)


def test_schedules_give_the_seed_that_changes_a_result_and_keep_the_first_result():
    queues = kernel("out[1 + atomicAdd(out, 1)] = threadIdx.x;", "int* out")

    def result(**options):
        out = np.zeros(257, np.int32)
        return queues(1, 256, (out,), check=True, **options).findings, out.tolist()

    (finding,), first = result(schedules=8)
    assert "depends on the order" in finding.message and f"seed={finding.seed}" in str(finding)
    assert first == result()[1] != result(seed=finding.seed)[1]


def test_schedules_give_the_seed_that_finds_something():
    body = "if (atomicAdd(out, 1) == 0 && threadIdx.x >= 32) out[threadIdx.x] = 1;"
    late = kernel(body, "int* out")
    assert not findings(late, 1, 256, (np.zeros(1, np.int32),))
    finding = failure(late, 1, 256, (np.zeros(1, np.int32),), schedules=8)
    assert failure(late, 1, 256, (np.zeros(1, np.int32),), seed=finding.seed).sites == finding.sites


def test_schedules_find_a_wait_that_tries_only_once():
    body = """__shared__ alignas(128) int tile[32]; __shared__ MBarrier full;
full.init(1), publish_to_tensor_cores();
full.arrive_and_expect(sizeof tile), tma::load(tile, map, 0, 0, full);
if (mended) full.wait(0); else full.is_over(0);
*out = tile[0];"""
    parameters = "const __grid_constant__ CUtensorMap map, int* out, int mended"
    waits = kernel(body, parameters, "sm_90a", '#include "common/copies.cuh"')
    given = labkit.tensor_map(np.zeros((1, 32), np.int32), (1, 32)), np.zeros(1, np.int32)
    assert not findings(waits, 1, 1, (*given, 0))
    finding = failure(waits, 1, 1, (*given, 0), schedules=3)
    assert (finding.kind, finding.seed) == ("race", -1)
    assert not findings(waits, 1, 1, (*given, 1), schedules=6)
