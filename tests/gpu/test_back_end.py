"""What only a GPU can show. tests/test_launch.py covers what both back ends must do alike."""

import numpy as np
import pytest

import labkit
from labkit.gpu import worker

pytestmark = pytest.mark.gpu

SOURCE = r"""
__global__ void fill(float* out, float value) { out[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void add(const float* a, float* b) { b[threadIdx.x] += a[threadIdx.x]; }
__global__ void each(float** arrays) { arrays[blockIdx.x][threadIdx.x] += blockIdx.x + 1; }
__global__ void say(float* out) { printf("%.0f\n", out[0]); }
__global__ void copy(const float4* in, float4* out) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = in[blockIdx.x * blockDim.x + threadIdx.x];
}
__global__ void dawdle(float* out) {  // about five seconds
  out[0] = -1;
  printf("dawdling\n");
  for (const long long start = clock64(); clock64() - start < 10'000'000'000;) {}
}
"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE)


@pytest.fixture
def cupy():
    import cupy

    return cupy


def assert_next_launch_works(module):
    out = np.zeros(4, np.float32)
    assert not module["fill"](1, 4, (out, 7)).device.emulated
    assert out.tolist() == [7] * 4


def test_a_gpu_run_does_not_look_checked(module):
    run = module["fill"](1, 4, (np.zeros(4, np.float32), 1))
    assert (module.arch, run.device.arch) == ("sm_90a", "sm_90a")
    assert (run.checked, run.counters, run.trace) == (False, None, None)
    assert "not checked" in repr(run)


def test_a_null_store_costs_one_launch(module, cupy):
    mine = cupy.arange(4)
    with pytest.raises(labkit.KernelError, match=r"(?i)illegal.*check=True") as caught:
        module["fill"](1, 4, (None, 1))
    assert caught.value.findings[0].kind == "out-of-bounds"
    assert_next_launch_works(module)
    assert int(mine.sum()) == 6


def test_a_time_out_costs_one_launch_and_leaves_the_arrays_alone(module):
    out = np.ones(4, np.float32)
    with pytest.raises(labkit.KernelError, match="time-out") as caught:
        module["dawdle"](1, 1, (out,), timeout=0.2)
    assert caught.value.findings[0].kind == "limit"
    assert out.tolist() == [1] * 4
    assert_next_launch_works(module)


def test_an_interrupt_stops_the_launch(module, interrupt_after):
    assert_next_launch_works(module)
    process = worker.child.process
    interrupt_after(0.3)
    with pytest.raises(KeyboardInterrupt):
        module["dawdle"](1, 1, (np.ones(4, np.float32),))
    assert process.poll() is not None
    assert_next_launch_works(module)


def test_the_worker_is_reused_and_replaced_if_it_dies(module):
    assert_next_launch_works(module)
    process = worker.child.process
    assert_next_launch_works(module)
    assert worker.child.process is process
    process.kill()
    process.wait()
    assert_next_launch_works(module)


def test_blackwell_code_goes_to_the_emulator_unless_a_gpu_is_demanded():
    fill, out = labkit.compile(SOURCE, "sm_100a")["fill"], np.zeros(4, np.float32)
    assert fill(1, 4, (out, 1)).device.emulated
    with pytest.raises(RuntimeError, match="cannot run code compiled for sm_100a"):
        fill(1, 4, (out, 1), backend="gpu")


def test_code_for_an_older_chip_runs_on_the_gpu():
    assert_next_launch_works(labkit.compile(SOURCE, "sm_80"))


@pytest.mark.parametrize("options", [{}, {"check": True}])
def test_device_arrays_are_updated_in_place(module, cupy, options):
    a, b = np.arange(4, dtype=np.float32), cupy.ones(8, np.float32)
    module["add"](1, 4, (a, b[4:]), **options)
    module["each"](2, 4, (labkit.pointers([b[:4], a]),), **options)
    assert b.tolist() == [2, 2, 2, 2, 1, 2, 3, 4]
    assert a.tolist() == [2, 3, 4, 5]
    assert module["say"](1, 1, (b,), **options).stdout == "2\n"


def test_torch_tensors_and_streams(module):
    torch = pytest.importorskip("torch")
    out, stream = torch.zeros(4, device="cuda"), torch.cuda.Stream()
    module["fill"](1, 4, (out, 3))
    module["add"](1, 4, (out, out), stream=stream)
    stream.synchronize()
    assert out.tolist() == [6] * 4


@pytest.mark.parametrize(("overlap", "waits"), [(True, True), (False, True), (True, False)])
def test_a_launch_overlaps_the_last_only_if_it_is_asked_to_and_can_wait(cupy, overlap, waits):
    source = """
    __global__ void first(volatile int* flags) {
      asm volatile("griddepcontrol.launch_dependents;");
      for (long long start = clock64(); clock64() - start < 1'000'000'000 && !flags[0];) {}
      flags[1] = flags[0];
    }
    __global__ void second(volatile int* flags) {
      flags[0] = 1;
      if (WAITS) asm volatile("griddepcontrol.wait;");
    }"""
    module = labkit.compile(source, defines={"WAITS": waits})
    with cupy.cuda.Stream() as stream:
        flags = cupy.zeros(2, np.int32)
        module["second"](1, 1, (flags[1:],), stream=stream)  # loading it would wait for `first`
        module["first"](1, 1, (flags,), stream=stream)
        module["second"](1, 1, (flags,), stream=stream, overlap=overlap)
        assert flags.get().tolist() == [1, overlap and waits]


def test_a_launch_on_a_stream_can_be_captured(module, cupy):
    arrays = [cupy.zeros(4, np.float32) for _ in range(2)]
    table, stream = labkit.pointers(arrays), cupy.cuda.Stream()
    module["each"](2, 4, (table,), stream=stream)
    stream.begin_capture()
    module["each"](2, 4, (table,), stream=stream)
    graph = stream.end_capture()
    for _ in range(3):
        graph.launch(stream)
    stream.synchronize()
    assert [array.tolist() for array in arrays] == [[4] * 4, [8] * 4]


@pytest.mark.parametrize("method", ["graph", "events"])
def test_benchmark_rotates_copies_of_the_inputs_past_l2(module, cupy, method):
    a, b, seen = np.ones(2**22, np.float32), np.zeros(2**22, np.float32), {}

    def copy(source, target):
        seen[target.data.ptr] = target
        module["copy"](2**12, 256, (source, target))

    timing = labkit.benchmark(copy, (a, b), method=method, samples=5)
    assert len(seen) == timing.copies and timing.past_l2
    assert timing.copies * 2 * a.nbytes > 2 * cupy.cuda.Device().attributes["L2CacheSize"]
    assert all(bool((target == 1).all()) for target in seen.values()) and not b.any()
    assert len(timing.samples) == 5 and timing.median > 0 and "NVIDIA" in repr(timing)


def test_benchmark_refuses_what_a_graph_cannot_hold(cupy):
    with pytest.raises(RuntimeError, match="method='events'"):
        labkit.benchmark(lambda a: a.get(), (np.ones(4),), rotate=False)
    assert int(cupy.arange(4).sum()) == 6
