from marked import found

# isort: split
from pathlib import Path

import numpy as np
from numba import cuda, guvectorize

import labkit


@cuda.jit("void(float32[:], int64)", device=True)
def add_one(x, i):
    x[i] += 1  # overrun unwritten streams managed


@cuda.jit
def increment(x):
    add_one(x, cuda.grid(1))


def zeros(count):
    return cuda.to_device(np.zeros(count, np.float32))


@found("out-of-bounds")
def overrun(mended):
    increment[1, 8 if mended else 9](zeros(8))  # overrun


try:
    increment[1, 9](zeros(8))
except labkit.KernelError as error:
    print("the debugger stands at", labkit.debug(error).line)


@found("uninitialized")
def unwritten(mended):
    x = zeros(8) if mended else cuda.device_array(8, np.float32)
    increment[1, 8](x)  # unwritten
    x.copy_to_host()  # unwritten


@found("race")
def streams(mended):
    x, first, second = zeros(8), cuda.stream(), cuda.stream()
    increment[1, 8, first](x)  # streams
    if mended:
        (done := cuda.event()).record(first)
        done.wait(second)
    increment[1, 8, second](x)  # streams


@found("race")
def managed(mended):
    x = cuda.managed_array(8, np.float32)
    x[:] = 0
    increment[1, 8](x)  # managed
    if mended:
        cuda.synchronize()
    assert x[0] == 1  # managed


@found("race")
def registered(mended):
    stream = cuda.stream()
    with cuda.pinned(x := np.ones(4096, np.float32)):
        zeros(4096).copy_to_host(x, stream=stream)  # registered
        if mended:
            stream.synchronize()
        assert x[2000] == 0  # registered


@cuda.jit
def meet(blocks):
    grid = cuda.cg.this_grid()
    grid.sync()
    if cuda.blockIdx.x < blocks:
        grid.sync()  # grid_barrier


@found("deadlock")
def grid_barrier(mended):
    meet[2, 1](2 if mended else 1)  # grid_barrier


put = cuda.declare_device("put", "int32(uint64, int32)")


@cuda.jit(link=[str(Path(__file__).with_name("linked.cu"))])
def fill(address):
    put(address, cuda.grid(1))


@found("out-of-bounds")
def in_linked_code(mended):
    x = zeros(4)
    fill[1, 4 if mended else 5](x.__cuda_array_interface__["data"][0])  # in_linked_code


@guvectorize(["void(float32[:], boolean, float32[:])"], "(n),()->()", target="cuda")
def row_sum(row, clears, out):
    if clears:
        out[0] = 0
    for each in row:
        out[0] += each  # sum_never_cleared


@found("uninitialized")
def sum_never_cleared(mended):
    row_sum(np.ones((2, 3), np.float32), mended)  # sum_never_cleared
