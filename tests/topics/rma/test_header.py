"""tile.cuh, as a reader's own kernel uses it."""

import numpy as np
import pytest

import labkit
from labkit.topics import rma

STATUSES = "ok bad_pe inverted_box outside_heap too_large timed_out".split()
SOURCE = """#include "rma/tile.cuh"
using namespace rma;

__global__ void attempt(const World* world, float* to, float* from, const int* a, int* status) {
  Tensor<float, 2> there{to + a[0], {a[1], 1}}, here{from, {a[2], 1}};
  Box<2> box{{a[3], 0}, {a[4], a[5]}};
  status[0] = world->put<block>(there, here, box, a[6]);
  status[1] = world->get<thread>(there, here, box, a[6]);
}

__global__ void bad_flags(const World* world, unsigned* flag, unsigned* stray, int* status) {
  status[0] = world->signal<block>(flag, world->n_pes());
  status[1] = world->signal<warp>(stray, 1);
  status[2] = world->wait_until<thread>(stray, 1);
  status[3] = world->wait_until<block>(flag, 1);
}

// A row goes round the PEs, and each adds to it. `slow` work comes first on PE 0.
template <Scope SCOPE>
__global__ void ring(const World* world, int* row, unsigned* flag, int laps, int slow) {
  const int me = world->my_pe(), next = (me + 1) % world->n_pes();
  const Team all = team<SCOPE>();
  unsigned x = 0;
  for (int i = 0; me == 0 && i < slow; ++i) x = x * 3 + i;
  for (int lap = 0; lap < laps; ++lap) {
    if (world->wait_until<SCOPE>(flag, me ? lap + 1 : lap) != ok) __trap();
    for (int i = all.rank; i < 100; i += all.size) row[99 - i] += me + 1 + (x == 1);
    Tensor<int, 1> tensor{row, {1}};
    if (world->put<SCOPE>(tensor, tensor, Box<1>{{0}, {100}}, next) != ok) __trap();
    fence<SCOPE>();
    if (world->signal<SCOPE>(flag, next) != ok) __trap();
  }
}

__device__ int launches;
__global__ void count(int* out) { *out = ++launches; }

__global__ void spin(volatile unsigned* flag) { while (!*flag) {} }
"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, instantiate=[f"ring<{s}>" for s in ("thread", "warp", "block")])


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, "ok"),
        ({"offset": 2**24 - 16}, "ok"),
        ({"offset": 2**24 - 15}, "outside_heap"),
        ({"offset": -1}, "outside_heap"),
        ({"to_stride": -4}, "outside_heap"),
        ({"from_stride": 2**31 - 1}, "outside_heap"),
        ({"to_stride": -(2**31), "rows": 2**31 - 1}, "outside_heap"),
        ({"to_stride": 0, "from_stride": 0, "rows": 2**30}, "too_large"),
        ({"start": 5}, "inverted_box"),
        ({"start": -1}, "inverted_box"),
        ({"columns": -1}, "inverted_box"),
        ({"pe": 3}, "bad_pe"),
        ({"pe": -1}, "bad_pe"),
        ({"pe": 16}, "bad_pe"),
    ],
)
def test_a_bad_tile_is_refused_in_the_kernel(heap, module, changes, status):
    to, source = heap.allocate(16), heap.allocate(16)
    assert (to.offset, heap.size) == (0, 4 * 2**24)
    source.write(0, 7)
    a = {"offset": 0, "to_stride": 4, "from_stride": 4, "start": 0, "rows": 4, "columns": 4}
    a |= {"pe": 1} | changes
    found = np.full(2, -1, np.int32)
    heap.launch(
        0, module["attempt"], 1, 1, (heap.world, to, source, np.int32([*a.values()]), found)
    )
    arrived = to.read(1)
    heap.free(to, source)
    assert [STATUSES[each] for each in found] == [status] * 2
    assert (arrived == (0 if changes else 7)).all()


def test_bad_flags_are_refused_and_a_wait_gives_up(heap, module):
    flag, found = heap.allocate(1, np.uint32), np.zeros(4, np.int32)
    heap.launch(1, module["bad_flags"], 1, 1, (heap.world, flag, np.zeros(1, np.uint32), found))
    assert [STATUSES[n] for n in found] == ["bad_pe", "outside_heap", "outside_heap", "timed_out"]


@pytest.mark.parametrize(("scope", "block"), [("thread", 1), ("warp", 20), ("block", (11, 7))])
def test_pes_that_run_together_can_wait_for_each_other(heap, module, scope, block):
    row, flag = heap.allocate(100, np.int32), heap.allocate(1, np.uint32)
    row.write(0, np.arange(100))
    args = (heap.world, row, flag, 3, 0)
    runs = heap.launch_all(module[f"ring<{scope}>"], 1, block, args, seed=1)
    assert row.read(0).tolist() == [n + 3 * (1 + 2 + 3) for n in range(100)]
    assert [run.kernel[:4] for run in runs if not run.findings] == ["PE 0", "PE 1", "PE 2"]


def test_each_pe_has_its_own_device_variables(heap, module):
    out = heap.allocate(1, np.int32)
    for pe in (0, 0, 1):
        heap.launch(pe, module["count"], 1, 1, (out,))
    assert [out.read(pe)[0] for pe in range(3)] == [2, 1, 0]


def test_the_emulator_finds_a_deadlock_between_pes(module):
    with rma.Heap(backend="emulator") as heap:
        flag = heap.allocate(1, np.uint32)
        flag.write(0, 1)
        with pytest.raises(labkit.KernelError, match=r"(?s)PE 1's spin failed.*deadlock"):
            heap.launch_all(module["spin"], 1, 1, (flag,))
        assert flag.read(0) == 1


def test_a_wait_does_not_expire_while_another_pe_works(module):
    with rma.Heap(backend="emulator") as heap:
        row, flag = heap.allocate(100, np.int32), heap.allocate(1, np.uint32)
        heap.launch_all(module["ring<warp>"], 1, 32, (heap.world, row, flag, 1, 150_000))
        assert (row.read(0) == 3).all()


HANDOVER = """#include "rma/tile.cuh"
__global__ void handover(const rma::World* world, int* row, unsigned* flag, int* seen, bool waits) {
  rma::Tensor<int, 1> tile{row, {1}};
  if (world->my_pe() == 0) {
    (void)world->put<rma::Scope::thread>(tile, tile, rma::Box<1>{{0}, {4}}, 1);
    (void)world->signal<rma::Scope::thread>(flag, 1);
  } else {
    if (waits) (void)world->wait_until<rma::Scope::thread>(flag, 1);
    *seen = row[3];
  }
}"""


def test_a_pe_that_reads_without_waiting_for_the_signal_races():
    kernel = labkit.compile(HANDOVER)["handover"]
    with rma.Heap(backend="emulator") as heap:
        row, seen = heap.allocate(4, np.int32), heap.allocate(1, np.int32)
        row.write(0, 7)
        heap.launch_all(kernel, 1, 1, (heap.world, row, heap.allocate(1, np.uint32), seen, True))
        assert seen.read(1) == 7
        row.write(0, 8)
        with pytest.raises(labkit.KernelError) as raised:
            heap.launch_all(
                kernel, 1, 1, (heap.world, row, heap.allocate(1, np.uint32), seen, False)
            )
    (race,) = raised.value.findings
    assert (
        race.kind == "race" and "on PE 0 writes" in race.message and "on PE 1 reads" in race.message
    )
    assert [site.line for site in race.sites] == [9, 5]
