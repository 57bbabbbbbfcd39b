"""`__device__` and `__constant__` variables, read and written from Python."""

import numpy as np
import pytest

import labkit
from labkit.gpu import worker

SOURCE = """
struct Point { char tag; double x; };
__constant__ float mask[2][3];
static __constant__ float scale = 1.5f;
__constant__ Point origin;
__constant__ float2 steps[2];
__device__ int count;
__device__ const int fixed = 4;
__device__ int* place = &count;
namespace left { __device__ unsigned char level = 7; __device__ bool on; }
namespace right { __device__ long long level; }
namespace { __device__ short hidden; }

__global__ void total(float* out) {
  *out = scale * mask[1][0] + origin.x + steps[1].y + left::level + right::level + hidden;
}
__global__ void tick(float* out) { *out = ++count; }
template <int N> __global__ void add(float* out) { *out = (count += N) * scale + hidden; }
int main() { cudaMemcpyToSymbol(mask, &fixed, 4); }
"""
POINT = np.dtype([("tag", "i1"), ("x", "f8")], align=True)


@pytest.fixture
def module():
    return labkit.compile(SOURCE, "sm_90a")


def result_of(kernel, out=None, **options):
    out = np.zeros(1, np.float32) if out is None else out
    kernel(1, 1, (out,), **options)
    return float(out[0])


def test_a_kernel_sees_what_was_written(module, backend):
    module.write("mask", np.asfortranarray(np.arange(6.0).reshape(2, 3)))
    module.write("scale", 2)
    module.write("origin", np.array((1, 0.25), POINT))
    module.write("steps", [0, 0, 0, 100])
    module.write("right::level", -1000)
    module.write("hidden", 20)
    assert result_of(module["total"], backend=backend) == 2 * 3 + 0.25 + 100 + 7 - 1000 + 20


def test_values_come_back_with_their_type_and_shape(module):
    assert (module.read("scale"), module.read("left::level"), module.read("fixed")) == (1.5, 7, 4)
    assert isinstance(module.read("scale"), np.float32)
    module.write("mask", range(6))
    module.read("mask")[:] = 9  # only a copy
    assert module.read("mask").tolist() == [[0, 1, 2], [3, 4, 5]]
    module.write("origin", np.array((3, 0.5), POINT).tobytes())
    assert module.read("origin", POINT).tolist() == (3, 0.5) and module.read("origin").size == 16


def test_python_sees_what_a_kernel_wrote(module, backend):
    for _ in range(2):
        result_of(module["tick"], backend=backend)
    assert module.read("count") == 2
    module.write("count", -10)
    assert (result_of(module["tick"], backend=backend), module.read("count")) == (-9, -9)
    assert labkit.compile(SOURCE, "sm_90a").read("count") == 0


def test_a_template_that_is_named_later_shares_them(module, backend):
    module.write("count", 1)
    module.write("scale", 10)
    module.write("hidden", 5)
    assert result_of(module["add<2>"], backend=backend) == 35
    assert (result_of(module["tick"], backend=backend), module.read("count")) == (4, 4)


def test_a_managed_variable():
    module = labkit.compile("__managed__ int n = 3; __global__ void k() { ++n; }")
    module["k"](1, 1, check=True)
    assert module.read("n") == 4


def test_a_module_of_ptx_has_bytes_where_it_has_no_types(module):
    plain = labkit.load_ptx(module.ptx)
    plain.write("mask", np.arange(6, dtype=np.float32))
    plain.write("scale", 3)
    assert result_of(plain["total"], check=True) == 3 * 3 + 7
    assert plain.read("mask", np.float32).tolist() == list(range(6))


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("maks", 0, KeyError, "no __device__ or __constant__ variable 'maks'.*mask"),
        ("level", 0, KeyError, "several variables.*left::level, right::level"),
        (3, 0, TypeError, "is a string"),
        ("mask", [1, 2, 3], ValueError, r"float mask\[2\]\[3\] holds 6 values, but was given 3"),
        ("mask", np.ones((3, 2)), ValueError, r"shape \(2, 3\), not \(3, 2\)"),
        ("mask", bytes(5), ValueError, "24 bytes, but was given 5"),
        ("mask", "abcdef", TypeError, "numbers or bytes"),
        ("count", None, TypeError, "numbers or bytes"),
        ("count", 1.5, TypeError, "takes integers"),
        ("count", 2**31, ValueError, "2147483648 does not fit in int count"),
        ("left::level", -1, ValueError, "does not fit"),
        ("scale", 1e40, ValueError, "does not fit"),
        ("origin", (1, 0.5), TypeError, "takes bytes"),
        ("origin", np.zeros(1, "i1,f8"), ValueError, "16 bytes, but was given 9.*align=True"),
        ("fixed", 5, TypeError, "const"),
        ("place", 0, TypeError, "holds an address"),
    ],
)
def test_what_does_not_fit_is_refused(module, name, value, error, message):
    with pytest.raises(error, match=message):
        module.write(name, value)


def test_a_heap_does_not_launch_without_the_values(module):
    from labkit.topics import rma  # it needs Jupyter, which the GPU tests here do not

    module.write("scale", 2)
    with rma.Heap(2, backend="emulator") as heap, pytest.raises(ValueError, match="written scale"):
        heap.launch(0, module["total"], 1, 1, (np.zeros(1, np.float32),))


@pytest.mark.gpu
def test_one_value_wherever_the_launches_run(module):
    import cupy

    on_device, stream = cupy.zeros(1, np.float32), cupy.cuda.Stream(non_blocking=True)
    module.write("count", 100)
    assert result_of(module["tick"], check=True) == 101
    assert result_of(module["tick"]) == 102
    assert result_of(module["tick"], on_device) == 103
    module["tick"](1, 1, (on_device,), stream=stream)
    assert result_of(module["tick"]) == 105
    assert result_of(module["tick"], on_device, check=True) == 106
    assert module.read("count") == 106


@pytest.mark.gpu
def test_values_outlive_the_worker(module):
    module.write("count", 5)
    assert result_of(module["tick"]) == 6
    process = worker.child.process
    with pytest.raises(labkit.KernelError):
        module["tick"](1, 1, (None,))
    assert module.read("count") == 6
    assert result_of(module["tick"]) == 7 and worker.child.process is not process


@pytest.mark.gpu
def test_a_captured_launch_uses_the_latest_value(module):
    import cupy

    out, stream = cupy.zeros(1, np.float32), cupy.cuda.Stream()
    module.write("count", 5)
    module["tick"](1, 1, (out,))
    stream.begin_capture()
    module["tick"](1, 1, (out,), stream=stream)
    graph = stream.end_capture()
    module.write("count", 50)
    graph.launch(stream)
    assert module.read("count") == 51
    assert labkit.benchmark(lambda a: module["total"](1, 1, (a,)), (out,), rotate=False).median > 0
