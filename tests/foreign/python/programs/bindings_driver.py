"""The driver's calls through cuda.bindings, with a module from PTX and one from NVRTC."""

import ctypes

import numpy as np
from cuda.bindings import driver, nvrtc

PTX = b"""
.version 8.0
.target sm_80
.address_size 64
.visible .global .align 4 .u32 step = 7;
.visible .entry add(.param .u64 x, .param .u32 times) {
  .reg .u32 %r<5>;
  .reg .u64 %rd<3>;
  ld.param.u64 %rd1, [x];
  ld.param.u32 %r1, [times];
  mov.u32 %r2, %tid.x;
  mad.wide.u32 %rd2, %r2, 4, %rd1;
  ld.global.u32 %r3, [step];
  ld.global.u32 %r4, [%rd2];
  mad.lo.u32 %r4, %r3, %r1, %r4;
  st.global.u32 [%rd2], %r4;
}
"""
SOURCE = b'extern "C" __global__ void square(int* x) { x[threadIdx.x] *= x[threadIdx.x]; }'


def checked(returned):
    status, *results = returned
    assert not status, status
    return results[0] if len(results) == 1 else results


def compiled(source, arch):
    program = checked(nvrtc.nvrtcCreateProgram(source, b"square.cu", 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, 1, [arch]))
    cubin = b" " * checked(nvrtc.nvrtcGetCUBINSize(program))
    checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    return cubin


checked(driver.cuInit(0))
device = checked(driver.cuDeviceGet(0))
major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
print("capability", major := checked(driver.cuDeviceGetAttribute(major, device)))
print("with no context", driver.cuMemAlloc(16)[0].name)
checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))

module = checked(driver.cuModuleLoadData(PTX))
add = checked(driver.cuModuleGetFunction(module, b"add"))
print("a missing kernel", driver.cuModuleGetFunction(module, b"absent")[0].name)
print("broken PTX", driver.cuModuleLoadData(PTX.replace(b"mad.lo", b"mud"))[0].name)
step, size = checked(driver.cuModuleGetGlobal(module, b"step"))

x, stream = np.arange(4, dtype=np.int32), checked(driver.cuStreamCreate(0))
pointer = checked(driver.cuMemAlloc(x.nbytes))
checked(driver.cuMemcpyHtoDAsync(pointer, x, x.nbytes, stream))
arguments = (pointer, 2), (None, ctypes.c_int)
checked(driver.cuLaunchKernel(add, 1, 1, 1, 4, 1, 1, 0, stream, arguments, 0))
checked(driver.cuMemsetD32Async(step, 100, 1, stream))
checked(driver.cuLaunchKernel(add, 1, 1, 1, 2, 1, 1, 0, stream, arguments, 0))
checked(driver.cuMemcpyDtoHAsync(x, pointer, x.nbytes, stream))
checked(driver.cuStreamSynchronize(stream))
print("from PTX", x.tolist(), size)
print(
    "too many threads", driver.cuLaunchKernel(add, 1, 1, 1, 2000, 1, 1, 0, 0, arguments, 0)[0].name
)

library = checked(
    driver.cuLibraryLoadData(compiled(SOURCE, b"-arch=sm_%d0" % major), [], [], 0, [], [], 0)
)
square = checked(driver.cuKernelGetFunction(checked(driver.cuLibraryGetKernel(library, b"square"))))
checked(driver.cuLaunchKernel(square, 1, 1, 1, 4, 1, 1, 0, 0, ((pointer,), (None,)), 0))
checked(driver.cuMemcpyDtoH(x, pointer, x.nbytes))
print("from NVRTC", x.tolist())

checked(driver.cuMemFree(pointer))
checked(driver.cuStreamDestroy(stream))
checked(driver.cuModuleUnload(module))
