"""Memory outlives a launch, and a launch's own memory does not."""

import gc
import tracemalloc

import numpy as np
import pytest

import labkit
from tests.emulator.helpers import failure

SOURCE = """__device__ int* kept;
struct Node { Node* next; long long value; };
__global__ void keep(int* a) { kept = a; }
__global__ void use(int* out) { out[1] = *kept; }
__global__ void link(Node* nodes) { nodes[threadIdx.x] = {threadIdx.x ? nodes + threadIdx.x - 1 : nullptr, 1 << threadIdx.x}; }
__global__ void walk(long long* sum, Node* nodes) { for (Node* n = nodes + 3; n; n = n->next) *sum += n->value; }
__global__ void touch(int* a) { __shared__ int s[32]; s[threadIdx.x] = 1; a[threadIdx.x * 4096] += s[threadIdx.x]; }"""


@pytest.fixture
def module():
    return labkit.compile(SOURCE)


def test_a_kept_pointer_reaches_the_same_array(module):
    a, out = np.array([111], np.int32), np.array([222, 0], np.int32)
    module["keep"](1, 1, (a,), check=True)
    a[0] = 112
    module["use"](1, 1, (out,), check=True)
    assert out.tolist() == [222, 112]


def test_a_kept_pointer_keeps_its_bounds(module):
    a = np.zeros(1, np.int32)
    module["keep"](1, 1, (a[:0],), check=True)
    finding = failure(module["use"], 1, 1, (np.zeros(2, np.int32),))
    assert finding.kind == "out-of-bounds" and "earlier launch of keep" in finding.message


def test_a_pointer_that_outlives_its_array_never_reaches_another(module):
    module["keep"](1, 1, (np.array([111], np.int32),), check=True)
    others = [np.array([222], np.int32) for _ in range(8)]  # one of them is where it was
    for other in others:
        module["touch"](1, 1, (other,), check=True)
    finding = failure(module["use"], 1, 1, (np.zeros(2, np.int32),))
    assert finding.kind == "lifetime" and "earlier launch" in finding.message


def test_pointers_inside_an_array_hold_wherever_it_is_among_the_arguments(module):
    nodes, total = np.zeros(4, "u8, i8"), np.zeros(1, np.int64)
    module["link"](1, 4, (nodes,), check=True)
    module["walk"](1, 1, (total, nodes), check=True)
    assert total[0] == 1 + 2 + 4 + 8


@pytest.mark.parametrize("threads", [32, 33], ids=["ends", "fails"])
def test_a_launch_frees_its_memory_without_the_collector(module, threads, monkeypatch):
    # Otherwise numba might start while memory is being counted.
    monkeypatch.setattr("labkit.support.loops._work_before_compiling", 0)
    monkeypatch.setattr("labkit.device.repeats.MOST_BYTES", 0)  # a recording is meant to stay
    a = np.zeros(32 * 4096, np.int32)

    def launch():
        try:
            module["touch"](1, threads, (a,), check=True)
        except labkit.KernelError:
            assert threads == 33

    launch()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            launch()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < a.nbytes / 8
