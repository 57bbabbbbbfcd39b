"""numba.cuda's kernels, arrays, streams and ready-made kernels."""

import math
import warnings

import numpy as np
from numba import cuda, float32, guvectorize, int64, vectorize
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

warnings.simplefilter("ignore")  # about small grids and host arrays
if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # for numba-cuda 0.30, on a GPU's machine with NumPy 2.5
WEIGHTS = np.array([1, 2, 1], np.float32)


@cuda.jit("float32(float32, float32)", device=True)
def length(x, y):
    return math.sqrt(x * x + y * y)


@cuda.jit("void(float32[:], float32[:], float32)")
def lengths(out, x, y):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = length(x[i], y)


@cuda.jit
def blur(out, x):
    tile, weights = cuda.shared.array(10, float32), cuda.const.array_like(WEIGHTS)
    i = cuda.threadIdx.x
    tile[i] = x[i]
    cuda.syncthreads()
    if 0 < i < 9:
        out[i - 1] = weights[0] * tile[i - 1] + weights[1] * tile[i] + weights[2] * tile[i + 1]


@cuda.jit
def add(x, amount):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        x[i] += amount


@cuda.jit
def draw(out, states):
    out[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))


@cuda.jit
def reverse(x, scratch):
    i, grid = cuda.grid(1), cuda.cg.this_grid()
    scratch[i] = x[i]
    grid.sync()
    x[i] = scratch[x.size - 1 - i]


@cuda.jit(max_registers=32)
def crowded(x):
    held = cuda.local.array(64, np.float64)
    for i in range(64):
        held[i] = x[i]
    cuda.syncthreads()
    if cuda.grid(1) == 0:
        for i in range(64):
            x[i] += held[63 - i]


@cuda.jit(debug=True, opt=False)
def divide(out, x):
    out[0] = 1 // x[0]


@vectorize(["int64(int64, int64)"], target="cuda")
def larger(x, y):
    return max(x, y)


@guvectorize([(int64[:], int64[:])], "(n)->()", target="cuda")
def row_sum(row, out):
    out[0] = 0
    for each in row:
        out[0] += each


x = np.arange(10, dtype=np.float32)
out = cuda.device_array_like(x)
lengths[1, 32](out, cuda.to_device(x), 4)
print("signature", out.copy_to_host().tolist())
print("views", out[3], out[1:9:3].copy_to_host().tolist(), out.reshape(2, 5).shape)
blurred = np.zeros(8, np.float32)
blur[1, 10](blurred, x)
print("host arrays", blurred.tolist())

first, second, copied = cuda.stream(), cuda.stream(), cuda.event()
pinned = cuda.pinned_array(6, np.int32)
pinned[:] = range(6)
on_device = cuda.to_device(pinned, stream=first)
copied.record(first)
copied.wait(second)
add.forall(6, stream=second)(on_device, 10)
on_device.copy_to_host(pinned, stream=second)
second.synchronize()
print("streams", pinned.tolist(), copied.query())

for make in cuda.mapped_array, cuda.managed_array:
    shared = make(4, np.int32)
    shared[:] = 5
    add[2, 2](shared, 1)
    cuda.synchronize()
    print(make.__name__, shared.tolist())

with cuda.pinned(registered := np.arange(3000)):
    copy = cuda.to_device(registered, stream=first)
    add[4, 256, first](copy, 1)
    copy.copy_to_host(registered, stream=first)
    first.synchronize()
with cuda.mapped(registered) as mapped:
    add[4, 256](mapped, 1)
    cuda.synchronize()
    print("registered", registered[::1000].tolist())

reverse[3, 2](on_device, cuda.device_array_like(on_device))
print("cooperative", on_device.copy_to_host().tolist())

draw[1, 4](out[:4], create_xoroshiro128p_states(4, seed=1))
print("random", out[:4].copy_to_host().tolist())
print("vectorize", larger(np.arange(6), 3).tolist())
print("guvectorize", row_sum(cuda.to_device(np.arange(6).reshape(2, 3))).copy_to_host().tolist())
print("reduce", cuda.reduce(lambda a, b: a + b)(np.arange(1000)))

print("shared memory", *blur.get_shared_mem_per_block().values())
try:
    blur[1, 10, 0, 48 * 1024](blurred, x)
except Exception as error:
    print("too much shared memory", "CUDA_ERROR_INVALID_VALUE" in str(error))
crowded[1, 1024](sums := np.ones(64))
print("max_registers", max(crowded.get_regs_per_thread().values()) <= 32, sums[0])

try:
    divide[1, 1](np.zeros(1, np.int32), np.zeros(1, np.int32))
except ZeroDivisionError:
    print("the kernel's exception is raised")
try:
    add[1, 2000](on_device, 1)
except Exception as error:
    print("too many threads", "CUDA_ERROR_INVALID_VALUE" in str(error))
print("device", cuda.is_available(), cuda.get_current_device().compute_capability)
