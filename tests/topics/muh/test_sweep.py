import dataclasses
import re

import numpy as np
import pytest

import labkit
from labkit.core.timing import Timing
from labkit.topics import muh
from labkit.topics.muh import sweeps
from labkit.topics.muh.names import Algorithm
from tests.sweeps import sweep


@pytest.mark.parametrize("algorithm", sweep(Algorithm, quick=["for_each"]))
def test_each_algorithm_is_checked_and_only_a_gpu_times_it(algorithm, backend):
    size = 30 if algorithm == "batch_memcpy" else 20_001
    swept = muh.sweep(algorithm, 64, 2, size=size, backend=backend, progress=False)
    assert {trial.policy.shape for trial in swept.trials} == {(64, 2), *swept.picks.values()}
    assert all(trial.correct for trial in swept.trials)
    assert all(bool(trial.timing) == (backend == "gpu") for trial in swept.trials)
    if backend == "emulator":
        with pytest.raises(RuntimeError, match=r"no winner.*emulator does not model time"):
            swept.to_cpp()
    else:
        assert swept.best.timing.median == min(trial.timing.median for trial in swept.trials)


@pytest.mark.slow
def test_refusals_are_kept_with_their_reasons_and_progress_is_shown(capsys):
    swept = muh.sweep("scan", [416, 100], [23], dtype="float64", size=999, backend="emulator")
    too_large, odd, muhs, _ = swept.trials
    assert "76,560 bytes" in too_large.refusal and "whole warps" in odd.refusal and muhs.correct
    summary, muhs_line, cubs_line, first, second = repr(swept).splitlines()
    assert muhs_line.strip() == "416x14 matches NumPy's result (the shape picked by muh)"
    assert cubs_line.endswith("matches NumPy's result (the shape picked by CUB)")
    assert "2 variants right, 0 wrong, 2 refused" in summary
    assert re.search("416x23 is refused: .*76,560 bytes.*49,152 on Iluvatar BI-V100", first)
    assert re.search("100x23 is refused: .*whole warps", second)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.slow
def test_a_wrong_result_is_caught(backend):
    policy = muh.select("for_each")
    work = sweeps.problem_for(policy, np.dtype("float32"), 5000, backend)
    work.expected[-1] += 1
    swept = sweeps.sweep_over(work, policy, [], [], {}, progress=False)
    assert not any(trial.correct or trial.timing for trial in swept.trials)
    assert "256x4 differs from NumPy's result" in repr(swept)


@pytest.mark.slow
def test_the_exported_winner_drives_the_kernel(backend):
    swept = muh.sweep(
        "topk", [], [], vary={"bits_per_pass": [7, 9]}, size=99, backend="emulator", progress=False
    )
    timed = [
        dataclasses.replace(
            trial, timing=Timing((1 / trial.policy.bits_per_pass,), "a test", "host")
        )
        for trial in swept.trials
    ]
    source = dataclasses.replace(swept, trials=tuple(timed)).to_cpp("Winner")
    source += "__global__ void bins(int* out) { *out = TopKStorage<Winner, unsigned>::BINS; }"
    out = np.zeros(1, np.int32)
    labkit.compile(source)["bins"](1, 1, (out,), backend=backend)
    assert out[0] == 2**9


@pytest.mark.parametrize(
    ("threads", "said"),
    [
        (range(1, 101), "10,000 variants, past the limit"),
        ("128 256", "threads must be an integer or a list of them, not '128 256'"),
        ([128, 2.5], "threads must be an integer or a list of them"),
        (0, "threads must be at least 1"),
    ],
)
def test_a_grid_that_cannot_be_swept_is_refused_before_compiling(threads, said, monkeypatch):
    monkeypatch.setattr(sweeps, "cub_policies", None)
    with pytest.raises((TypeError, ValueError), match=said):
        muh.sweep("for_each", threads, range(1, 101), size=1)
