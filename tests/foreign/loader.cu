// Runs the kernel `fill` from a file of device code, or from source that NVRTC compiles.
#include <cuda.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int, char** words) {
    CUcontext context;
    CUmodule module;
    CUfunction fill;
    CUdeviceptr numbers;
    cuInit(0), cuCtxCreate(&context, nullptr, 0, 0);
    if (strstr(words[1], "__global__")) {
        static char ptx[1 << 16];
        nvrtcProgram program;
        nvrtcCreateProgram(&program, words[1], "fill.cu", 0, nullptr, nullptr);
        nvrtcCompileProgram(program, 0, nullptr), nvrtcGetPTX(program, ptx), cuModuleLoadData(&module, ptx);
    } else {
        cuModuleLoad(&module, words[1]);
    }
    int last;
    void* arguments[] = {&numbers};
    cuModuleGetFunction(&fill, module, "fill"), cuMemAlloc(&numbers, 16);
    cuLaunchKernel(fill, 1, 1, 1, atoi(words[2]), 1, 1, 0, nullptr, arguments, nullptr);
    if (!cuMemcpyDtoH(&last, numbers + 12, 4)) printf("%d", last);
    return cuCtxDestroy(context);
}
