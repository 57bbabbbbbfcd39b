"""The benchmark's kernels, at small sizes. It must refuse to time a wrong result."""

from dataclasses import replace

import numpy as np
import pytest

import labkit
from labkit.cli.speed import attention, emulator, memory, numba_work
from labkit.device import launches


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (numba_work.add, 512),
        (numba_work.histogram, 700),
        (numba_work.small_launches, 10),
        (numba_work.matmul, 32),
        (numba_work.serial, 50),
        (numba_work.reduction, 700),
    ],
)
def test_each_numba_kernel_is_right_and_a_wrong_one_is_refused(make, size):
    function, work = make(size)
    launch = emulator.checked(labkit.from_numba(function), work)
    assert len(work.time(launch, samples=2).samples) == 2
    with pytest.raises(RuntimeError, match="wrong result"):
        replace(work, expected=work.expected + 1).time(launch, samples=1)


def test_tritons_attention_is_right():
    work = attention.work()
    one_tile = replace(
        work, grid=(1,), expected=work.expected[:128], tolerance=work.tolerance[:128]
    )
    kernel = labkit.load_ptx(attention.PTX)["attention"]
    launch = emulator.checked(kernel, one_tile, None, None, shared_mem=attention.SHARED_BYTES)
    assert one_tile.time(launch, samples=1).median > 0


def test_no_sample_is_skipped_as_a_repeat(monkeypatch):
    plans, execution = [], launches.Execution
    monkeypatch.setattr(launches, "Execution", lambda *a: plans.append(a[0]) or execution(*a))
    function, work = numba_work.add(512)
    work.time(emulator.checked(labkit.from_numba(function), work), samples=5)
    assert len(plans) == 5


def test_the_peak_of_memory_is_that_of_the_work_alone():
    np.ones(2**26, np.uint8)
    assert memory.peak_of(lambda: np.ones(2**24, np.uint8)) == pytest.approx(2**24, rel=0.2)
