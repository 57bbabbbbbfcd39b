"""Arguments and options, on both back ends."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit import gpu

SOURCE = r"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Point { char tag; double x; };
__device__ int launches;

__global__ void scale(const float* in, float* out, float by, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = in[threadIdx.x] * by;
}
extern "C" __global__ void plain(float* out, unsigned char n) { out[0] = n; }
__global__ void scalars(double* out, bool a, short b, unsigned c, long long d, double e, __half f, Point g) {
  const double all[] = {double(a), double(b), double(c), double(d), e, double(f), double(g.tag), g.x};
  for (int i = 0; i < 8; ++i) out[i] = all[i];
}
__global__ void write_then_read(int* first, int* second) { first[2] = 5; __threadfence(); second[1] = second[0] + 1; }
__global__ void table(int** arrays, int* nulls) {
  if (arrays[threadIdx.x]) arrays[threadIdx.x][0] = threadIdx.x + 1; else nulls[threadIdx.x] = 1;
}
__global__ void say(int n) { printf("thread %d of %d\n", threadIdx.x, n); }
__global__ void count(int* out) { *out = ++launches; }
__global__ void last_byte(int* out, int bytes) { extern __shared__ volatile char box[]; box[bytes - 1] = 9; *out = box[bytes - 1]; }
__global__ void wide(const float4* in, float* out) { const float4 v = *in; *out = v.x + v.y + v.z + v.w; }
__global__ void halves(const __nv_bfloat16* in, const char* bytes, void* anything) {}
__global__ void __launch_bounds__(64) bounded() {}
"""
POINT = np.dtype([("tag", "i1"), ("x", "f8")], align=True)


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_90a")


def floats(*values):
    return np.array(values, np.float32)


def test_arrays_are_updated_in_place(module, backend):
    out = floats(0, 0, 0, -1)
    run = module["scale"](1, (32,), (floats(1, 2, 3), out, 2, 3), backend=backend)
    assert out.tolist() == [2, 4, 6, -1]
    assert run.device.emulated == run.checked == (backend == "emulator")


def test_scalars_take_the_parameters_type(module, backend):
    out, point = np.zeros(8), np.array((7, 0.25), POINT)[()]
    args = (out, True, np.int64(-3), 2**32 - 1, -(2**40), 1, 0.5, point)
    module["scalars"](1, 1, args, backend=backend)
    assert out.tolist() == [1, -3, 2**32 - 1, -(2**40), 1, 0.5, 7, 0.25]


def test_overlapping_arrays_stay_overlapping(module, backend):
    memory = np.zeros(5, np.int32)
    module["write_then_read"](1, 1, (memory[:3], memory[2:]), backend=backend)
    assert memory.tolist() == [0, 0, 5, 6, 0]


def test_a_table_of_pointers(module, backend):
    one, two, nulls = np.zeros(2, np.int32), np.zeros(1, np.int32), np.zeros(4, np.int32)
    table = labkit.pointers([one[1:], None, two, one])
    module["table"](1, 4, (table, nulls), backend=backend)
    assert (one.tolist(), two.tolist(), nulls.tolist()) == ([4, 1], [3], [0, 1, 0, 0])


def test_printf_reaches_the_run_and_the_cell(module, backend, capsys):
    run = module["say"](1, 2, (2,), backend=backend)
    assert run.stdout == capsys.readouterr().out == "thread 0 of 2\nthread 1 of 2\n"


def test_device_variables_last_as_long_as_their_module(backend):
    out, seen = np.zeros(1, np.int32), []
    first, second = (labkit.compile(SOURCE, "sm_90a") for _ in range(2))
    for each in (first, first, second):
        each["count"](1, 1, (out,), backend=backend)
        seen.append(out[0])
    assert seen == [1, 2, 1]


def test_all_of_a_blocks_shared_memory_can_be_used(module, backend):
    out = np.zeros((), np.int32)
    module["last_byte"](1, 1, (out, 227 * 1024), 227 * 1024, backend=backend)
    assert out == 9


def test_empty_and_read_only_inputs(module, backend):
    frozen, out = floats(1, 2), floats(0, 0)
    frozen.flags.writeable = False
    module["scale"](1, 2, (floats(), floats(), 1, 0), backend=backend)
    module["scale"](1, 2, (frozen, out, 3, 2), backend=backend)
    assert out.tolist() == [3, 6]
    with pytest.raises(labkit.KernelError, match="read-only"):
        module["scale"](1, 2, (out, frozen, 3, 2), backend=backend)
    assert frozen.tolist() == [1, 2]


def test_a_slice_is_as_aligned_as_its_offset(module, backend):
    values, out = np.arange(8, dtype=np.float32), floats(0)
    module["wide"](1, 1, (values[4:], out), backend=backend)
    assert out[0] == 4 + 5 + 6 + 7
    with pytest.raises(labkit.KernelError) as caught:
        module["wide"](1, 1, (values[1:], out), backend=backend)
    assert caught.value.findings[0].kind == "misaligned"


def test_a_wrong_count_shows_the_signature(module):
    with pytest.raises(TypeError, match=r"scale\(float const\*, float\*, float, int\) takes 4"):
        module["scale"](1, 1, (floats(1),))


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (3, 1.5, TypeError, "not an integer"),
        (3, 2**31, ValueError, "does not fit in int"),
        (2, 1e39, ValueError, "does not fit in float"),
        pytest.param(2, 10**400, ValueError, "does not fit in float", id="huge"),
        (2, "1", TypeError, "str"),
        (2, floats(1), TypeError, "an array is a pointer"),
        (3, None, TypeError, "None is a pointer"),
        (0, 4096, TypeError, "needs an array"),
        (0, [1.0], TypeError, "needs an array"),
        (0, floats(1, 2, 3)[::2], ValueError, "not contiguous"),
        (0, np.array([None]), TypeError, "cannot read"),
        (0, np.ones(1, ">f4"), TypeError, "cannot read"),
    ],
)
def test_bad_arguments_are_refused(module, position, value, error, message):
    args = [floats(1), floats(1), 1, 1]
    args[position] = value
    with pytest.raises(error, match=rf"args\[{position}\] of scale.*{message}"):
        module["scale"](1, 1, args)


def test_a_struct_without_cs_padding_is_refused(module):
    packed = np.zeros((), [("tag", "i1"), ("x", "f8")])[()]
    with pytest.raises(TypeError, match=r"16 bytes.*has 9.*align=True"):
        module["scalars"](1, 1, (np.zeros(8), 0, 0, 0, 0, 0, 0, packed))


def test_an_extern_c_kernel_has_its_signature_too(module):
    with pytest.raises(ValueError, match="does not fit in unsigned char"):
        module["plain"](1, 1, (floats(0), -1))
    with pytest.warns(UserWarning, match=r"float64, read as float\*") as caught:
        module["plain"](1, 1, (np.zeros(1), 1))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("dtype", "warns"), [(ml_dtypes.bfloat16, 0), ("u2", 0), ("f2", 1), ("u4", 1)]
)
def test_only_a_dtype_that_differs_is_warned_of(module, dtype, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        module["halves"](1, 1, (np.zeros(1, dtype), floats(1), floats(1)))
    assert len(caught) == warns


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"grid": 0}, ValueError, "at least 1"),
        ({"grid": 2.0}, TypeError, "integer"),
        ({"grid": (1, 1, 1, 1)}, ValueError, "three dimensions"),
        ({"grid": (1, 65536)}, ValueError, "65535"),
        ({"block": 65}, ValueError, "65 threads is past this kernel's limit of 64"),
        ({"shared_mem": 228 * 1024}, ValueError, "232448"),
        ({"shared_mem": -1}, ValueError, "shared_mem"),
        ({"args": np.zeros(1)}, TypeError, "tuple"),
        ({"backend": "cpu"}, ValueError, "'emulator', not 'cpu'"),
        ({"backend": "gpu", "check": True}, ValueError, "need the emulator"),
        ({"trace": [1]}, ValueError, "outside the grid"),
        ({"timeout": 0}, ValueError, "positive"),
        ({"timeout": float("nan")}, ValueError, "positive"),
        ({"seed": 1.5}, TypeError, "seed"),
        ({"stream": object(), "check": True}, ValueError, "device arrays and a GPU"),
    ],
)
def test_bad_options_are_refused(module, options, error, message):
    with pytest.raises(error, match=message):
        module["bounded"](**{"grid": 1, "block": 1} | options)


def test_the_environment_sets_the_default_back_end(module, monkeypatch):
    monkeypatch.setattr(gpu, "device", lambda: None)
    monkeypatch.setenv("LABKIT_BACKEND", "gpu")
    with pytest.raises(RuntimeError, match="needs a GPU"):
        module["bounded"](1, 1)
    assert module["bounded"](1, 1, check=True).checked
    assert module["bounded"](1, 1, backend="auto").device.emulated
    monkeypatch.setenv("LABKIT_BACKEND", "tpu")
    with pytest.raises(ValueError, match="LABKIT_BACKEND"):
        module["bounded"](1, 1)


def test_pointers_refuses_what_is_not_an_array():
    with pytest.raises(TypeError, match="item 1 is a list"):
        labkit.pointers([floats(1), [1]])


def test_the_arrays_in_a_table_are_checked_like_any_other(module):
    nulls = np.zeros(1, np.int32)
    with pytest.warns(UserWarning, match=r"holds int64, read as int\*\*"):
        module["table"](1, 1, (labkit.pointers([np.zeros(1, np.int64)]), nulls))
    with pytest.raises(ValueError, match="not contiguous"):
        module["table"](1, 1, (labkit.pointers([np.zeros(4, np.int32)[::2]]), nulls))
    with pytest.raises(TypeError, match=r"such as int\*\*"):
        module["table"](1, 1, (None, labkit.pointers([nulls])))
