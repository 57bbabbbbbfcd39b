import math
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import labkit


@cuda.jit(device=True)
def hypotenuse(a, b):
    return math.sqrt(a * a + b * b)


@cuda.jit
def lengths(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = hypotenuse(a[i], b[i])


@cuda.jit
def ratio(a, b, out):
    out[cuda.grid(1)] = a[cuda.grid(1)] / b[cuda.grid(1)]


@cuda.jit
def transpose(a, out, scale, shift):
    x, y = cuda.grid(2)
    out[y, x] = a[x, y] * scale + shift[0] - shift[1]


@cuda.jit
def histogram(values, bins, verbose):
    cuda.atomic.add(bins, values[cuda.grid(1)], 1)
    if verbose and cuda.grid(1) == 3:
        print("thread", cuda.threadIdx.x)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_it_specialises_on_its_arguments(backend, dtype):
    kernel, out = labkit.from_numba(lengths), np.zeros(3, dtype)
    kernel(1, 32, (np.array([3, 5, 8], dtype), np.array([4, 12, 15], dtype), out), backend=backend)
    assert out.tolist() == [5, 13, 17]
    assert kernel.resources.registers > 0 and ".entry" in kernel.module.ptx


def test_float16_which_numba_links_from_a_library(backend):
    a, b, out = np.array([[3, 1], [2, 4], [0, 0]], np.float16)
    labkit.from_numba(ratio)(1, 2, (a, b, out), backend=backend)
    assert out.tolist() == [1.5, 0.25]


def test_strided_arrays_scalars_and_tuples(backend):
    a = np.arange(48.0).reshape(6, 8)[::-2, 1::2]
    whole = np.zeros((4, 6))
    args = (a, whole[:, ::2], np.float32(2), (5, 0.5))
    labkit.from_numba(transpose)(1, (3, 4), args, backend=backend)
    assert np.array_equal(whole[:, ::2], a.T * 2 + 4.5) and not whole[:, 1::2].any()


def test_atomics_and_print(backend):
    values, bins = np.arange(256) ** 2 % 7, np.zeros(7, np.int32)
    run = labkit.from_numba(histogram)(2, 128, (values, bins, True), backend=backend)
    assert np.array_equal(bins, np.bincount(values, minlength=7))
    assert run.stdout == "thread 3\n"


def test_a_finding_names_the_python_line_and_the_argument():
    with pytest.raises(labkit.KernelError, match="but b has 2 elements") as caught:
        labkit.from_numba(lengths)(1, 4, (np.ones(4), np.ones(2), np.ones(4)), check=True)
    site = caught.value.findings[0].sites[0]
    assert (site.file, site.thread) == (__file__, (2, 0, 0))
    assert site.source == "out[i] = hypotenuse(a[i], b[i])"


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"@cuda\.jit"):
        labkit.from_numba(lambda: None)
    with pytest.raises(TypeError, match="device function"):
        labkit.from_numba(hypotenuse)
    kernel = labkit.from_numba(lengths)
    with pytest.raises(TypeError, match=r"lengths\(a, b, out\) takes 3"):
        kernel(1, 1, (np.ones(1),))
    with pytest.raises(TypeError, match="b is a list"):
        kernel(1, 1, (np.ones(1), [1], np.ones(1)))
    with pytest.raises(labkit.CompileError, match="getitem"):
        kernel(1, 1, (1.0, 1.0, np.ones(1)))
    with pytest.raises(RuntimeError, match="launch it first"):
        _ = kernel.resources


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120a"])
def test_a_shared_array_counts_towards_the_limit(arch):
    @cuda.jit
    def reverse(x):
        tile, i = cuda.shared.array(10_000, np.float32), cuda.threadIdx.x
        tile[i] = x[i]
        cuda.syncthreads()
        x[i] = tile[3 - i]

    kernel, x = labkit.from_numba(reverse, arch), np.arange(4, dtype=np.float32)
    kernel(1, 4, (x,), backend="emulator")
    assert kernel.resources.shared_bytes == 40_000


def test_linked_files_call_each_other_and_keep_their_own_names_apart(backend):
    own = "static __device__ __noinline__ int step() {{ return {}; }}\n"
    own += "template <class T> __device__ __noinline__ T same(T x) {{ return x; }}\n"
    inner, outer = (f'extern "C" __device__ int {name}(int* r, int x)' for name in ("in", "out"))
    link = [
        cuda.CUSource(own.format(1) + inner + "{ *r = same(x) + step(); return 0; }"),
        cuda.CUSource(own.format(10) + f"{inner}; {outer} {{ return in(r, same(x) * step()); }}"),
    ]
    out = cuda.declare_device("out", "int32(int32)", link=link)

    @cuda.jit
    def apply(x):
        x[0] = out(x[0])

    labkit.from_numba(apply, "sm_90a")(1, 1, (x := np.int32([4]),), backend=backend)
    assert x[0] == 41


@pytest.mark.slow
def test_a_numpy_without_row_stack():
    """NumPy 2.5 removed it, and numba uses it as its first kernel is compiled."""
    program = """if True:
        import numpy as np, labkit
        from numba import cuda
        vars(np).pop("row_stack", None)
        labkit.from_numba(cuda.jit(lambda: None), "sm_90a")(1, 1, (), backend="emulator")"""
    subprocess.run([sys.executable, "-c", program], check=True)
