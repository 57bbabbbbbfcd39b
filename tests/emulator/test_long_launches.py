"""Progress, estimates and the time-out. The clock here ticks as it is read, so nothing is timed."""

import itertools
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from labkit.emulator.schedule import deadline, lone_loops
from labkit.gpu import driver
from labkit.support import progress
from tests.emulator.helpers import failure, findings, kernel
from tests.sweeps import sweep

PARAMETERS = "int* p, int n"
FLAG = "*(volatile int*)p"
LONG_LOOP = """unsigned x = threadIdx.x;
    #pragma unroll 1
    for (int i = 0; i < n; ++i) x = x * x + 1;
    p[blockIdx.x * 32 + threadIdx.x] = x;"""
UNITS = {"s": 1, "min": 60, "h": 3600}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A hundredth of a second passes at each look, which the emulator takes at each branch."""
    monkeypatch.setattr(lone_loops, "_VISITS_BEFORE_WRITING", 10**9)  # those take few looks
    ticks = itertools.count()
    fake = SimpleNamespace(monotonic=lambda: next(ticks) / 100)
    monkeypatch.setattr(deadline, "time", fake)
    return fake


def arguments(n, size=4096):
    return np.zeros(size, np.int32), n


def expected_total(line):
    """The time so far, plus the estimate of the rest."""
    times = re.search(r"(\d+) (\w+) so far.*estimate is (\d+) (\w+) more", line)
    return int(times[1]) * UNITS[times[2]] + int(times[3]) * UNITS[times[4]]


def test_a_short_launch_says_nothing(capsys):
    kernel(LONG_LOOP, PARAMETERS)(1, 32, arguments(800), check=True)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("blocks", "threads", "n", "schedules"),
    sweep(
        [
            (1, 32, 6000, 1),
            (256 * 30, 1, 200, 1),
            (512, 1, 3000, 1),
            (1, 32, 300, 20),
            (1, 32, 2000, 3),
        ],
        quick=[(512, 1, 3000, 1), (1, 32, 2000, 3)],
    ),
)
def test_the_first_estimate_is_near_the_time_taken(blocks, threads, n, schedules, clock, capsys):
    launch, args = kernel(LONG_LOOP, PARAMETERS), arguments(n, 32 * blocks)
    assert not launch(blocks, threads, args, check=True, schedules=schedules).findings
    taken, (printed, said) = clock.monotonic(), capsys.readouterr()
    lines = said.splitlines()
    assert not printed and re.match(r"labkit: emulating test, 1[01] s so far", lines[0])
    assert expected_total(lines[0]) == pytest.approx(taken, rel=0.15)
    assert "time-out" not in said and len(lines) < taken / 10
    assert (f"of {schedules} has finished" in said) == (schedules > 1)


def test_an_outer_loop_gives_the_estimate(clock, capsys):
    nested = kernel(
        """for (int i = 0; i < n; ++i) {
        #pragma unroll 1
        for (int j = 0; j < 130; ++j) p[threadIdx.x] = p[threadIdx.x] * p[32 + j] + i; }""",
        PARAMETERS,
    )
    nested(1, 1, arguments(40), check=True)
    first = capsys.readouterr().err.splitlines()[0]
    assert expected_total(first) == pytest.approx(clock.monotonic(), rel=0.2)


def test_the_reruns_for_undefined_values_show_their_progress(capsys):
    body = f"__shared__ int s[32]; if (n < 0) s[p[0]] = 1; if (s[threadIdx.x] == 77) return; {LONG_LOOP}"
    assert not kernel(body, PARAMETERS)(1, 32, arguments(700), check=True).findings
    assert re.search(r"checks undefined values.*estimate is", capsys.readouterr().err)


@pytest.mark.parametrize(("blocks", "n"), [(2**31 - 1, 0), (1, 10**6)])
def test_a_hopeless_launch_says_so_early(blocks, n, capsys):
    body = "for (volatile int i = 0; i < n; ++i) {}"
    finding = failure(kernel(body, PARAMETERS), blocks, 1024, arguments(n), timeout=9)
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(r"[3-6] s so far.*cannot finish within the time-out of 9 s", line)
    assert "time-out of 9 s" in finding.message and "runaway" not in finding.message


@pytest.mark.parametrize(
    "outer",
    [
        "for (int s = 1; s < n; s *= 2)",
        "for (float s = 1.5f; s < n; s = s * 2 + *p)",
    ],
)
def test_a_value_that_doubles_is_not_taken_for_a_slow_counter(outer, capsys):
    body = f"{outer} for (volatile int j = 0; j < 150; ++j) p[1] = s;"
    kernel(body, PARAMETERS)(1, 1, arguments(2**20), check=True, timeout=60)
    said = capsys.readouterr().err
    assert "10 s so far" in said and "finish within" not in said


@pytest.mark.slow
def test_a_pause_at_the_start_foretells_no_time_out(clock, capsys):
    """As when numba compiles the emulator's inner loops, in the first launch after an install."""
    steady = clock.monotonic
    clock.monotonic = lambda: (now := steady()) + 6 * (now > 0.05)
    kernel("if (n) *p = 1;", PARAMETERS)(256 * 600, 1, arguments(0), check=True, timeout=30)
    said = capsys.readouterr().err
    assert "10 s so far" in said and "finish within" not in said


def test_a_loop_whose_end_cannot_be_foreseen_gets_no_estimate(capsys):
    body = "unsigned x = 1; while (x != n) *(volatile int*)p = x = x * 1664525 + 1013904223;"
    failure(kernel(body, PARAMETERS), 1, 1, arguments(0), timeout=12)
    said = capsys.readouterr().err
    assert "10 s so far" in said and "no estimate yet" in said


FINITE = {
    "CAS": """__shared__ double total; if (!threadIdx.x) total = 0; __syncthreads();
        for (int i = 0; i < n; ++i) if (threadIdx.x % 32 == 0) atomicAdd(&total, 1.0 + i);
        __syncthreads(); if (!threadIdx.x) *p = total;""",
    "sums a volatile": f"int s = 0; for (int i = 0; i < n; ++i) s += {FLAG}; p[1] = s;",
    "can be cancelled": f"for (int i = 0; i < n && !{FLAG}; ++i) p[1 + threadIdx.x] = i;",
    "idle atomic": "for (int i = 0; i < n; ++i) atomicMax(p, 0);",
    "passes a wait": f"for (int i = 0; i < n; ++i) {{ while ({FLAG}) {{}} __syncthreads(); }}",
    "passes an mbarrier": """__shared__ MBarrier b; if (!threadIdx.x) b.init(64); __syncthreads();
        b.arrive(); for (int i = 0; i < n; ++i) b.wait(0);""",
}


@pytest.mark.parametrize("loop", sweep(FINITE, quick=["CAS", "can be cancelled"]))
def test_a_finite_loop_is_not_called_a_spin(loop):
    finding = failure(kernel(FINITE[loop], PARAMETERS), 1, 64, arguments(10**7), timeout=8)
    notes = " ".join(site.note for site in finding.sites)
    assert finding.kind == "limit" and "running here" in notes
    assert "spin" not in notes and "mbarrier" not in notes


@pytest.mark.parametrize(
    "turn",
    ["++n;", "atomicAdd(p + 1, 1);", "if (++n % 7 == 0) __nanosleep(5);", "++n, __syncthreads();"],
)
def test_a_spin_that_counts_is_still_a_spin(turn):
    spin = kernel(f"while (!{FLAG}) {{ {turn} }}\np[2] = n;", PARAMETERS)
    (site,) = failure(spin, 1, 64, arguments(0), timeout=8).sites
    assert site.note == "threads 0-63 spin on p[0], which no running thread changes"


def test_a_spin_for_a_thread_that_is_at_work_may_yet_end():
    body = f"if (threadIdx.x < 32) while (!{FLAG}) {{}} else {{ {LONG_LOOP} {FLAG} = 1; }}"
    finding = failure(kernel(body, PARAMETERS), 1, 64, arguments(10**7), timeout=60)
    assert {site.note for site in finding.sites} == {
        "threads 32-63 are running here",
        "threads 0-31 spin on p[0], until another thread changes it",
    }


def test_a_wait_on_an_mbarrier_that_counts_its_tries_says_what_is_owed():
    body = """__shared__ MBarrier b; b.init(2); b.arrive();
        for (int i = 0; i < n && !b.is_over(0); ++i) {}"""
    finding = failure(kernel(body, PARAMETERS), 1, 1, arguments(10**7), timeout=8)
    assert "is still owed 1 of 2 arrivals" in finding.sites[0].note


def test_a_time_out_among_the_schedules_gives_its_length():
    launch = kernel(LONG_LOOP, PARAMETERS)
    (finding,) = findings(launch, 1, 32, arguments(300), timeout=8, schedules=5)
    assert finding.message == "the time-out of 8 s came after 2 of 5 schedules"


def test_a_launch_on_a_gpu_shows_how_long_it_has_run(clock, monkeypatch, capsys):
    runtime = SimpleNamespace(streamQuery=lambda _: 600)  # cudaErrorNotReady
    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(runtime=runtime))
    monkeypatch.setattr(driver, "time", SimpleNamespace(**vars(clock), sleep=lambda _: None))
    assert not driver._wait(SimpleNamespace(ptr=0), SimpleNamespace(name="slow", timeout=15))
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("labkit: running slow on the GPU, 10 s so far") and "15 s" in line


def test_a_notebook_gets_one_output_that_is_kept_up_to_date(monkeypatch, capsys):
    shown = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 12]).__next__))
    monkeypatch.setattr(progress, "_is_in_notebook", lambda: True)
    monkeypatch.setattr(
        "IPython.display.DisplayHandle.display", lambda _, d, raw: shown.append([d])
    )
    monkeypatch.setattr(
        "IPython.display.DisplayHandle.update", lambda _, d, raw: shown[0].append(d)
    )
    with progress.Progress("emulating k<int>") as meter:
        for seconds in range(12):
            meter.update(seconds, "Halfway.", 0.5)
    ((first, *_, last),) = shown
    assert '<progress value="0.500">' in first["text/html"] and "k&lt;int&gt;" in first["text/html"]
    assert last["text/plain"] == "labkit: emulating k<int> ended after 12 s."
    assert not capsys.readouterr().err
