"""A launch can stop and go on, and only its seed decides what it does."""

import itertools
import time
from dataclasses import replace

import numpy as np
import pytest

import labkit
from labkit import emulator
from labkit.core.options import Options
from labkit.core.variables import MACHINE
from labkit.emulator.isa import decode
from labkit.emulator.schedule.launch import Launch
from labkit.support.paths import KERNELS
from tests.emulator.helpers import failure, kernel

TILES = np.random.default_rng(0).integers(100, size=(2, 5, 96)).astype(np.float32)
COPIES = """#include "common/copies.cuh"
__global__ void k(const int* in, int* out) {
  __shared__ alignas(128) int s[64]; __shared__ MBarrier full;
  if (threadIdx.x == 0) {
    full.init(1);
    full.arrive_and_expect(256);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
                 :: "r"(shared_address(s)), "l"(in), "r"(shared_address(&full)) : "memory");
  }
  __syncthreads();
  full.wait(0);
  out[threadIdx.x] = s[63 - threadIdx.x];
}"""


def plan(launchable, grid, block, args, seed=0):
    options = Options.checked(grid, block, check=True, seed=seed)
    entry, job = launchable.job_for(args, options)
    return emulator.plan(entry.binary, job, seed, MACHINE.memory)


def state(launch):
    machine = launch.machine
    registers = {each.name: bits.tobytes() for each, bits in machine.registers.bits.items()}
    return launch.step, machine.cursor.pc, machine.memory.shared.tobytes(), registers


@pytest.mark.parametrize("seed", [0, 3])
def test_to_stop_changes_nothing(seed):
    pipeline = labkit.compile(KERNELS / "benchmarks" / "pipeline.cu", "sm_90a")["pipeline"]
    sums = np.zeros((2, 96), np.float32)
    the_plan = plan(pipeline, 2, 128, (TILES, sums, 5), seed)
    with Launch(the_plan) as stepped:
        states = {}
        for step in itertools.takewhile(lambda _: not stepped.is_over, itertools.count(1)):
            stepped.run(last_step=step)
            assert stepped.step == step or stepped.is_over
            states[stepped.step] = state(stepped) if step % 97 == 0 or stepped.is_over else None
    assert np.array_equal(sums, TILES.sum(axis=1)) and not stepped.machine.report.findings
    wanted = {step: each for step, each in states.items() if each}
    assert len(wanted) > 3
    for step, expected in wanted.items():
        with Launch(the_plan) as straight:
            straight.run(last_step=step)
            assert state(straight) == expected


@pytest.mark.parametrize(("seed", "order"), [(0, "before"), (-1, "after"), (-2, "before")])
def test_the_schedule_chooses_when_a_copy_completes(seed, order):
    numbers, out = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    the_plan = plan(labkit.compile(COPIES, "sm_90a")["k"], 1, 64, (numbers, out))
    with Launch(replace(the_plan, seed=seed), traced=[0]) as launch:
        launch.run()
    assert np.array_equal(out, numbers[::-1]) and not launch.machine.report.findings
    events = launch.log.events
    assert [each.step for each in events] == sorted(each.step for each in events)
    (issue,) = [each for each in events if each.kind == "issue"]
    (delivery,) = [each for each in events if each.details.get("action") == "deliver"]
    assert ("before" if delivery.step == issue.step else "after") == order


UNWRITTEN = "__shared__ volatile int s[2]; int bound = {}; for (volatile int i = 0; i < bound; ++i) {{}} *out = 1;"


@pytest.fixture
def ticking(monkeypatch):
    """A clock that gains a second each time that it is read."""
    clock = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    return clock


def test_the_time_out_covers_the_reruns_too(request):
    harmless = kernel(UNWRITTEN.format("(s[0], 50)"), "int* out")
    out, clock = np.zeros(1, np.int32), request.getfixturevalue("ticking")
    assert not harmless(1, 1, (out,), check=True, timeout=10**6).findings
    with_reruns = next(clock)
    (finding,) = harmless(1, 1, (out,), check=True, timeout=with_reruns / 2).findings
    assert next(clock) - with_reruns <= with_reruns / 2 + 3
    assert (finding.kind, finding.severity) == ("limit", "warning") and out[0] == 1
    assert "before it was known whether that matters" in finding.message


def test_unwritten_memory_that_only_makes_a_rerun_endless_is_found(request):
    endless = kernel(UNWRITTEN.format("s[0]"), "int* out")
    request.getfixturevalue("ticking")
    finding = failure(endless, 1, 1, (np.zeros(1, np.int32),), timeout=200)
    assert finding.kind == "uninitialized" and "how long the launch runs" in finding.message


def test_a_bug_in_a_builder_is_not_called_unsupported(monkeypatch):
    monkeypatch.setitem(decode.BUILDERS, "pmevent", [((), lambda d: {}["oops"])])
    with pytest.raises(KeyError, match="oops"):
        kernel('asm volatile("pmevent 2;");')(1, 1, check=True)
