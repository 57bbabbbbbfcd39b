"""One library's kernel on another's array, with no copy."""

import warnings

import cupy as cp
from numba import cuda

warnings.simplefilter("ignore")  # about small grids


@cuda.jit
def double(x):
    x[cuda.grid(1)] *= 2


x = cp.arange(8)
double[1, 4](x[::2])
theirs = cuda.as_cuda_array(x)
cp.asarray(theirs)[1] = -1
print(x.tolist(), theirs.copy_to_host().tolist())
