"""RawKernel and RawModule: templates, constants, options and each kind of argument."""

import cupy as cp
import numpy as np

SOURCE = r"""
#include <cupy/complex.cuh>
__constant__ float weights[2];
__device__ int calls;
struct Pair { int count; float step; };

int factor() { return FACTOR; }  // CuPy takes it for device code
template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by * factor(); }

extern "C" __global__ void weigh(float* x, Pair pair, const float* absent) {
  if (threadIdx.x < pair.count && !absent) x[threadIdx.x] = weights[threadIdx.x % 2] * pair.step;
  atomicAdd(&calls, 1);
}

extern "C" __global__ void reverse(int* x, int n) {
  extern __shared__ int tile[];
  tile[15000 + threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[15000 + n - 1 - threadIdx.x];
}

extern "C" __global__ void turn(complex<float>* z) { z[threadIdx.x] *= complex<float>(0, 1); }
"""
module = cp.RawModule(
    code=SOURCE, options=("-DFACTOR=2",), name_expressions=["scale<float>", "scale<int>"]
)

x, n = cp.arange(4, dtype=cp.float32), cp.arange(4, dtype=cp.int32)
module.get_function("scale<float>")((1,), (4,), (x, cp.float32(1.5)))
module.get_function("scale<int>")((1,), (3,), (n[1:], -3))
print("templates", x.tolist(), n.tolist())

cp.ndarray(2, cp.float32, module.get_global("weights"))[...] = cp.array([1, 10], cp.float32)
pair = np.array((3, 0.5), [("count", np.int32), ("step", np.float32)])
module.get_function("weigh")((1,), (4,), (x, pair, None))
print("variables", x.tolist(), cp.ndarray((), cp.int32, module.get_global("calls")).item())

reverse = module.get_function("reverse")
try:
    reverse((1,), (4,), (n, 4), shared_mem=64000)
except cp.cuda.driver.CUDADriverError as error:
    print("too much shared memory", error.status)
reverse.max_dynamic_shared_size_bytes = 64000
with cp.cuda.Stream() as stream:
    reverse((1,), (4,), (n, 4), shared_mem=64000)
stream.synchronize()
print("reversed", n.tolist(), reverse.shared_size_bytes, reverse.max_threads_per_block)

z = cp.array([1 + 2j], cp.complex64)
module.get_function("turn")((1,), (1,), (z,))
print("complex", z.tolist())

halve = cp.RawKernel('extern "C" __global__ void halve(float* x) { *x = *x * 0.25f; }', "halve")
tiny = cp.asarray(np.float32([2e-38]))
halve((1,), (1,), (tiny,))
print("subnormals are flushed", tiny.tolist())

WGMMA = 'extern "C" __global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
for what, action in {
    "a missing kernel": lambda: module.get_function("absent"),
    "a mistake in the source": cp.RawKernel("__global__ void k() { x; }", "k").compile,
    "what needs sm_90a": cp.RawKernel(WGMMA, "k").compile,
    "a host array": lambda: halve((1,), (1,), (np.ones(2, np.float32),)),
    "a grid that is no tuple": lambda: halve(1, 1, (tiny,)),
    "too many threads": lambda: halve((1,), (2000,), (tiny,)),
}.items():
    try:
        action()
    except Exception as error:
        print(what, type(error).__name__)
