import math

import numpy as np
import pytest

from labkit.topics import probes
from labkit.topics.probes import memory, speed, stopwatch, survey
from tests.sweeps import sweep

# Between them, these launch every kernel. The rest are other types for the same kernels.
ONE_OF_EACH = [
    *("bar.sync", "a naive load", "global latency", "global bandwidth", "shared memory"),
    *("a neighbour's shared memory", "strides", "TMA", "mma.sync of s8", "wgmma of e4m3"),
    *("tcgen05.mma of tf32", "tcgen05.ld", "tcgen05.st"),
    *("requests to L2", "atomics", "launches"),
]


def emulator_for(name):
    return probes.Stopwatch("sm_100a" if "tcgen05" in name else "sm_90a", "emulator")


@pytest.mark.parametrize("name", sweep(survey.PROBES, quick=ONE_OF_EACH[1:8]))
def test_on_the_emulator_a_probe_has_no_finding_and_gives_no_time(name):
    watch = emulator_for(name)
    figures = list(survey.PROBES[name](watch))
    assert figures and all(table in speed.TABLES and math.isnan(n) for table, _, _, n in figures)
    assert watch.runs and all(run.checked and not run.findings for run in watch.runs)


@pytest.mark.parametrize("name", sweep(ONE_OF_EACH[1:8] + ONE_OF_EACH[9:], ONE_OF_EACH[1:8]))
def test_a_probe_whose_kernel_does_nothing_fails_its_check(name, monkeypatch):
    monkeypatch.setattr(probes.Stopwatch, "launch", lambda *arguments: None)
    monkeypatch.setattr(stopwatch, "longest", lambda laps, run: (1.0, 1.0))
    with pytest.raises(RuntimeError, match="gave a wrong result"):
        list(survey.PROBES[name](emulator_for(name)))


def test_what_a_card_lacks_is_skipped_with_the_reason(monkeypatch):
    lacking = "a neighbour's shared memory", "TMA", "wgmma of s8", "tcgen05.ld"
    names = "a naive load", "mma.sync of tf32", *lacking
    monkeypatch.setattr(survey, "PROBES", {name: survey.PROBES[name] for name in names})
    tables, skipped = survey.survey(probes.Stopwatch("sm_75", "emulator"))
    assert list(tables) == ["latency"] and "sm_80" in skipped.pop("mma.sync of tf32")
    parts = "clusters", "TMA", "wgmma", "tcgen05"
    assert skipped == {n: f"sm_75 has no {part}" for n, part in zip(lacking, parts, strict=True)}


def test_a_block_takes_from_its_first_start_to_its_last_end():
    laps = np.array([[[10, 50, 1, 21], [12, 70, 2, 31]], [[900, 940, 1, 22], [905, 950, 3, 26]]])
    on_a_gpu = type("Run", (), {"device": type("Device", (), {"emulated": False})})
    assert stopwatch.longest(laps, on_a_gpu) == (60, 30)


@pytest.mark.parametrize("stride", memory.STRIDES)
def test_the_emulators_passes_over_the_banks_are_the_h100s_cycles(stride):
    cycles = speed.series(speed.recorded(), "stride")["shared"][stride]
    assert memory.counted("shared", stride) == math.gcd(stride, 32) == round(cycles)
    assert memory.counted("global", stride) == min(4 * stride, 32)
