import gc
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import labkit
from labkit.gpu import ipc
from labkit.results import Device
from labkit.topics import rma
from labkit.topics.rma import heap as heap_module
from labkit.topics.rma.pes import ProcessPEs
from tests.topics.rma import no_gpu


def test_allocations_are_symmetric_zeroed_and_reused(backend):
    with rma.Heap(size=1024, backend=backend) as heap:
        a, b, c = (heap.allocate(n, np.uint8) for n in (300, 1, 256))
        assert [each.offset for each in (a, b, c)] == [0, 512, 768]
        with pytest.raises(MemoryError, match="heap of 1,024 with 557 in use"):
            heap.allocate(1)
        a.write(1, 9)
        heap.free(a[5:])
        with pytest.raises(ValueError, match="has been freed"):
            a.read(1)
        again = heap.allocate((2, 64))
        assert again.offset == 0 and not again.read(1).any()
    with pytest.raises(RuntimeError, match="gone, because it was closed"):
        b.read(0)


def test_views_slice_as_numpys_do_and_a_write_spares_the_gaps(heap):
    array, model = heap.allocate((5, 7), np.int16), np.zeros((5, 7), np.int16)
    keys = [np.s_[::-2, 1:], np.s_[-1], np.s_[1, 2], np.s_[9:, :], np.s_[:, 5:0:-3]]
    for number, key in enumerate(keys, 1):
        array.T[key].write(2, number)
        model.T[key] = number
        assert np.array_equal(array[key].read(2), model[key])
    assert np.array_equal(array.read(2), model) and not array.read(1).any()


def test_bad_requests_are_refused(heap):
    array, kernel = heap.allocate(4, np.int32), labkit.compile("__global__ void k(int*) {}")["k"]
    stranger = rma.Heap(backend="emulator").allocate(4, np.int32)
    for call, message in [
        (lambda: rma.Heap(1), "pes must be at least 2"),
        (lambda: rma.Heap(size=2**50), "size must be at most"),
        (lambda: heap.allocate(3, "S3"), "1, 2, 4, 8 or 16 bytes"),
        (lambda: heap.allocate(-1), "at least 0"),
        (lambda: array[4], "outside a size of 4"),
        (lambda: array[[0]], "integers and slices"),
        (lambda: array.write(0, 1.5), "Cannot cast"),
        (lambda: array.read(3), "at most 2"),
        (lambda: heap.launch(0, kernel, 1, 1, (stranger,)), "another heap"),
        (lambda: heap.launch(0, kernel, 1, 2000, (array,)), "past the limit"),
        (lambda: heap.launch(0, kernel, 1, 1, array), "args must be a tuple"),
        (lambda: heap.launch_all(kernel, 1, 1, (np.zeros(1, "i4"),)), "writable NumPy array"),
    ]:
        with pytest.raises((TypeError, ValueError, IndexError), match=message):
            call()
    assert not heap.closed


@pytest.fixture(params=["no GPU", pytest.param("gpu", marks=pytest.mark.gpu)])
def processes(request, monkeypatch):
    """Makes heaps whose PEs are processes. With no GPU, they just hold no memory."""
    if request.param != "gpu":
        monkeypatch.setattr(heap_module, "gpu_for", lambda *_: Device("nothing", "sm_90", False))
        monkeypatch.setattr(ipc, "allocate", no_gpu.no_memory)
        monkeypatch.setattr(ipc, "map_others", no_gpu.no_mapping)
        monkeypatch.setattr(ipc, "clear", no_gpu.no_clearing)

    def make():
        heap = rma.Heap()
        with heap.using() as pes:
            assert isinstance(pes, ProcessPEs)
            return heap, pes.call({0: (os.getpid,), 1: (os.getpid,)})

    return make


def alive(pid):
    return os.path.exists(f"/proc/{pid}/fd/0")


def test_the_pes_are_other_processes_which_end_with_the_heap(processes):
    heap, pids = processes()
    assert len({*pids, os.getpid()}) == 3 and all(map(alive, pids))
    del heap
    gc.collect()
    assert not any(map(alive, pids))


def test_a_pe_that_died_while_idle_is_reported(processes):
    heap, pids = processes()
    os.kill(pids[1], signal.SIGKILL)
    with pytest.raises(rma.PEFailed, match=r"PE 1 died \(exit status -9\)"):
        heap.allocate(1)
    assert not any(map(alive, pids))
    with pytest.raises(RuntimeError, match="gone, because PE 1 died"):
        heap.allocate(1)


def test_a_pe_that_dies_ends_the_wait_for_another(processes):
    heap, pids = processes()
    with pytest.raises(rma.PEFailed, match="PE 1 died"), heap.using() as pes:
        pes.call({0: (time.sleep, 600), 1: (os._exit, 1)}, patience=30)
    assert not any(map(alive, pids))


def test_a_pe_that_hangs_is_reported(processes):
    heap, pids = processes()
    with pytest.raises(rma.PEFailed, match="PE 0 did not answer"), heap.using() as pes:
        pes.call({0: (time.sleep, 600)}, patience=0.2)
    assert not any(map(alive, pids))


def test_an_interrupt_frees_everything(processes, interrupt_after):
    heap, pids = processes()
    interrupt_after(0.2)
    with pytest.raises(KeyboardInterrupt), heap.using() as pes:
        pes.call({0: (time.sleep, 600)})
    assert heap.closed and not any(map(alive, pids))


@pytest.mark.gpu
def test_the_pes_end_when_their_notebook_is_killed():
    script = """import os
from labkit.topics import rma
heap = rma.Heap()
with heap.using() as pes:
    print(*pes.call({0: (os.getpid,), 1: (os.getpid,)}), flush=True)
os.kill(os.getpid(), 9)"""
    pids = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, timeout=60
    ).stdout.split()
    assert len(pids) == 2 and not any(alive(int(pid)) for pid in pids)


@pytest.mark.gpu
def test_a_fault_costs_the_heap_and_not_the_notebook():
    kernel = labkit.compile("__global__ void k(int* x) { *x = 1; }")["k"]
    heap = rma.Heap()
    with pytest.raises(ValueError, match="need the emulator"):
        heap.launch(1, kernel, 1, 1, (None,), trace=True)
    with pytest.raises(labkit.KernelError, match="PE 1's k failed"):
        heap.launch(1, kernel, 1, 1, (None,))
    with rma.Heap() as another:
        assert heap.closed and rma.run_test(another, "Put1D").passed
