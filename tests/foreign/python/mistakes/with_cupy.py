from marked import found

# isort: split
import ctypes
from pathlib import Path

import cupy as cp
from cuda.bindings import driver, nvrtc
from cupyx.profiler import benchmark

SOURCE = 'extern "C" __global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }'
scale, TWO = cp.RawKernel(SOURCE, "scale"), cp.float32(2)


@found("out-of-bounds")
def overrun(mended):
    scale((1,), (8 if mended else 9,), (cp.ones(8, cp.float32), TWO))  # overrun


@found("fault")
def python_float(mended):
    scale((1,), (8,), (cp.ones(8, cp.float32), TWO if mended else 2.0))  # python_float


@found("uninitialized")
def unwritten(mended):
    x = cp.empty(8)  # unwritten
    x[: 8 if mended else 7] = 1
    total = x.sum()  # unwritten
    float(total)  # unwritten


@found("race")
def streams(mended):
    with cp.cuda.Stream(non_blocking=not mended):
        x = cp.ones(8, cp.float32)  # streams
    scale((1,), (8,), (x, TWO))  # streams


@found("race")
def dropped_too_early(mended):
    x = cp.ones(8, cp.float32)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as side:
        scale((1,), (8,), (x, TWO))  # dropped_too_early
    if mended:
        side.synchronize()
    del x  # dropped_too_early
    cp.zeros(8, cp.float32)  # dropped_too_early


@found("out-of-bounds")
def through_the_driver(mended):
    source = Path(__file__).with_name("square.cu")
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), b"square.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])
    nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
    _, square = driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin)[1], b"square")
    x, threads = cp.ones(8, cp.float32), 8 if mended else 9
    arguments = (x.data.ptr,), (ctypes.c_void_p,)
    driver.cuLaunchKernel(square, 1, 1, 1, threads, 1, 1, 0, 0, arguments, 0)  # through_the_driver


x = cp.ones(1, cp.float32)
print("benchmark", benchmark(scale, ((1,), (1,), (x, TWO)), name="scale").gpu_times, x)
for lacking in "cp.ElementwiseKernel", "from cupy import fuse", "import cupyx.scipy", "x.dump":
    try:
        exec(lacking)
    except (AttributeError, ImportError) as error:
        print(error)
