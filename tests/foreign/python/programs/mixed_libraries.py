"""One library's kernels on another's arrays and streams, with no copy."""

import warnings

import cupy as cp
import numpy as np
import torch
from numba import cuda

warnings.simplefilter("ignore")  # about small grids, and ExternalStream
if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # for numba-cuda 0.30, on a GPU's machine with NumPy 2.5
add_one = cp.RawKernel('extern "C" __global__ void add(float* x) { x[threadIdx.x]++; }', "add")


@cuda.jit
def double(x):
    x[cuda.grid(1)] *= 2


x = cp.arange(8)
double[1, 4](x[::2])
theirs = cuda.as_cuda_array(x)
cp.asarray(theirs)[1] = -1
print("numba and CuPy", x.tolist(), theirs.copy_to_host().tolist(), (x + theirs).tolist())

tensor = torch.arange(6.0, device="cuda").reshape(2, 3)
double[1, 2](tensor[:, 2])
add_one((1,), (2,), (cp.asarray(tensor),))
add_one((1,), (1,), (tensor.data_ptr(),))
transposed = cp.from_dlpack(tensor.T)
transposed[0] += 10
print("a tensor", tensor.tolist(), transposed.strides, transposed.data.ptr == tensor.data_ptr())
try:
    add_one((1,), (1,), (tensor,))
except TypeError:
    print("a RawKernel takes no tensor")

torch.from_dlpack(x[4:]).neg_()
torch.as_tensor(theirs, device="cuda")[0] = 5
print("as tensors", x.tolist())

survivor = cp.from_dlpack(torch.full((2,), 7, device="cuda"))
print("its owner was dropped", survivor.tolist(), torch.from_dlpack(cp.ones(2)).tolist())

stream = torch.cuda.Stream()
with torch.cuda.stream(stream), cp.cuda.ExternalStream(stream.cuda_stream):
    ones = torch.ones(4, device="cuda")
    add_one((1,), (4,), (cp.asarray(ones),))
    double[1, 4, cuda.external_stream(stream.cuda_stream)](ones)
    print("on one stream", ones.tolist())

with torch.cuda.stream(stream):
    ones += 1
    with cp.cuda.Stream(non_blocking=True):
        total = cp.from_dlpack(ones).sum()
        print("DLPack orders the streams", total.item(), torch.from_dlpack(total + 1).item())

managed = cp.ndarray(4, np.float32, cp.cuda.malloc_managed(16))
managed.fill(3)
double[1, 4](managed)
print("managed", managed.tolist())
