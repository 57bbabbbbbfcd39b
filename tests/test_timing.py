import itertools

import pytest

import labkit
from labkit import gpu
from labkit.core import timing


def test_warm_up_calls_are_left_out_of_the_median_and_spread(monkeypatch):
    durations = [100, 100, 5, 1, 3, 2, 4]
    readings = itertools.chain.from_iterable((0, seconds) for seconds in durations)
    monkeypatch.setattr(timing.time, "perf_counter", lambda: next(readings))
    calls = []
    result = labkit.benchmark(calls.append, ("x",), method="host", samples=5, warmup=2)
    monkeypatch.undo()
    assert (calls, result.median, result.spread) == (["x"] * 7, 3, 2)
    assert "CPU" in repr(result)


def test_without_a_gpu_nothing_is_passed_off_as_a_gpu_time(monkeypatch):
    monkeypatch.setattr(gpu, "device", lambda: None)
    with pytest.raises(RuntimeError, match="does not model time"):
        labkit.benchmark(print)


@pytest.mark.parametrize("options", [{"method": "fast"}, {"samples": 0}, {"warmup": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        labkit.benchmark(print, **options)
