// The driver's spelling of the calls, and modules that are loaded at run time.
#include <cuda.h>
#include <string>
#include <thread>
#include "show.h"

void show(const char* call, CUresult result) {
    const char* name;
    cuGetErrorName(result, &name);
    printf("%s: %s\n", call, name);
}

const char* PTX = R"(.version 8.0
.target sm_80
.address_size 64
.visible .global .align 4 .u32 bias = 7;
.visible .global .attribute(.managed) .align 4 .u32 shared_count = 3;
.visible .entry add(.param .u32 term, .param .u64 where) {
    .reg .u32 %r<4>;
    .reg .u64 %rd<2>;
    ld.param.u32 %r1, [term];
    ld.param.u64 %rd1, [where];
    ld.global.u32 %r2, [bias];
    ld.u32 %r3, [%rd1];
    add.u32 %r3, %r3, %r1;
    add.u32 %r3, %r3, %r2;
    st.u32 [%rd1], %r3;
    ret;
}
.visible .entry padded(.param .u64 first, .param .u32 second) { ret; })";

CUcontext context, other;
CUmodule module;
CUfunction add;
CUdeviceptr x, y;
CUstream stream;
size_t size, offset;
int number, term = 10, words[64];
void* arguments[] = {&term, &x};

void start() {
    cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
    cuModuleLoadData(&module, PTX), cuModuleGetFunction(&add, module, "add");
    cuMemAlloc(&x, 256), cuMemsetD32(x, 0, 64), cuStreamCreate(&stream, 0);
}

int word_at(CUdeviceptr address) { return cuCtxSynchronize(), cuMemcpyDtoH(&number, address, 4), number; }

void contexts() {
    SHOW(cuDriverGetVersion(&number));
    SHOW(cuDeviceGetCount(&number));
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cuInit(1));
    SHOW(cuInit(0));
    SHOW(cuDeviceGet(&number, 99));
    SHOW(cuCtxGetCurrent(&context)), VALUE(context);
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cuModuleLoadData(&module, PTX));
    SHOW(cuCtxGetDevice(&number));
    SHOW(cuCtxSynchronize());
    SHOW(cuCtxPopCurrent(&other));
    SHOW(cuCtxPushCurrent(nullptr));
    SHOW(cuDevicePrimaryCtxRelease(0));
    SHOW(cuCtxCreate(&context, nullptr, 0, 0));
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cuStreamCreate(&stream, 0));
    std::thread([] {
        SHOW(cuMemAlloc(&y, 4));
        SHOW(cuStreamSynchronize(stream));
        SHOW(cuCtxPushCurrent(context));
        SHOW(cuMemsetD8(x, 1, 4));
        SHOW(cuCtxPopCurrent(&other)), VALUE(other == context);
    }).join();
    VALUE(fetched((int*)x));
    unsigned flags;
    SHOW(cuDevicePrimaryCtxGetState(0, &flags, &number)), VALUE(number);
    SHOW(cuCtxDestroy(context));
    SHOW(cuCtxGetCurrent(&other)), VALUE(other);
    cudaFree(nullptr);
    SHOW(cuDevicePrimaryCtxGetState(0, &flags, &number)), VALUE(number);
    cuCtxGetCurrent(&other), cuDevicePrimaryCtxRetain(&context, 0), VALUE(other == context);
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cuDevicePrimaryCtxRelease(0));
    SHOW(cuMemFree(x));
    SHOW(cuCtxDestroy(context));
}

void modules() {
    start();
    CUmodule second;
    CUfunction function;
    SHOW(cuModuleLoadData(&second, "no code at all"));
    SHOW(cuModuleLoadData(&second, (PTX + std::string(" }")).c_str()));
    SHOW(cuModuleLoadData(&second, ".version 8.8\n.target sm_100a\n.address_size 64\n"));
    SHOW(cuModuleLoadData(&second, nullptr));
    SHOW(cuModuleLoad(&second, "no such file"));
    char log[200] = "x";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void* values[] = {log, (void*)sizeof log};
    SHOW(cuModuleLoadDataEx(&second, (PTX + std::string(" }")).c_str(), 2, options, values)), VALUE(strlen(log) > 5);
    SHOW(cuModuleGetFunction(&function, module, "subtract"));
    SHOW(cuModuleGetGlobal(&y, &size, module, "nothing"));
    SHOW(cuModuleGetGlobal(&y, &size, module, "shared_count")), VALUE(*(int*)y);
    SHOW(cuModuleGetGlobal(&y, &size, module, "bias")), VALUE(size), VALUE(word_at(y));
    cuMemsetD32(y, 100, 1);
    SHOW(cuModuleLoadData(&second, PTX));
    cuModuleGetFunction(&function, second, "add");
    SHOW(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr)), VALUE(word_at(x));
    SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr)), VALUE(word_at(x));
    SHOW(cuModuleUnload(second));
    for (int each = 0; each < 16; each++)
        if (!cuFuncGetAttribute(&number, CUfunction_attribute(each), add)) printf("attribute %d is %d\n", each, number);
    SHOW(cuFuncSetAttribute(add, CU_FUNC_ATTRIBUTE_NUM_REGS, 32));
    SHOW(cuFuncGetParamInfo(add, 1, &offset, &size)), VALUE(offset), VALUE(size);
    SHOW(cuFuncGetParamInfo(add, 2, &offset, &size));
    SHOW(cuOccupancyMaxPotentialBlockSize(&number, &term, add, nullptr, 0, 0)), VALUE(number), VALUE(term);
    SHOW(cuOccupancyMaxPotentialBlockSize(&number, &term, add, [](int n) { return size_t(200 * n); }, 0, 700)), VALUE(number), VALUE(term);
}

void libraries() {
    CUlibrary library;
    CUkernel kernel;
    const char* name;
    cuInit(0);
    SHOW(cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cuLibraryGetKernel(&kernel, library, "add"));
    SHOW(cuLibraryGetKernel(&kernel, library, "subtract"));
    cuLibraryGetKernel(&kernel, library, "add"), cuKernelGetName(&name, kernel), puts(name);
    start();
    SHOW(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 60000, 0, arguments, nullptr));
    SHOW(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000, kernel, 0));
    SHOW(cuKernelGetFunction(&add, kernel));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 60000, 0, arguments, nullptr)), VALUE(word_at(x));
    SHOW(cuLibraryGetGlobal(&y, &size, library, "bias")), VALUE(word_at(y));
    SHOW(cuLibraryUnload(library));
    cudaLibrary_t for_runtime;
    cudaKernel_t its_kernel;
    SHOW(cudaLibraryLoadData(&for_runtime, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cudaLibraryGetKernel(&its_kernel, for_runtime, "subtract"));
    SHOW(cudaLibraryGetKernel(&its_kernel, for_runtime, "add"));
    SHOW(cudaLaunchKernel((void*)its_kernel, 1, 1, arguments)), VALUE(word_at(x));
}

void launches() {
    start();
    struct { int term; CUdeviceptr where; int spare[4]; } packed = {5, x};
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    size = 16;
    SHOW(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, extra)), VALUE(word_at(x));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, 0, arguments, extra));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, nullptr));
    SHOW(cuLaunchKernel(add, 0, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr));
    SHOW(cuLaunchKernel(add, 1, 1, 1, 2000, 1, 1, 0, 0, arguments, nullptr));
    SHOW(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, 0, arguments, nullptr));
    SHOW(cuLaunchCooperativeKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, arguments)), VALUE(word_at(x));
    CUlaunchConfig configuration = {1, 1, 1, 1, 1, 1, 0, stream};
    SHOW(cuLaunchKernelEx(&configuration, add, nullptr, extra)), VALUE(word_at(x));

    CUgraph graph;
    CUgraphExec ready;
    CUgraphNode fill, kernel, copy;
    CUDA_MEMSET_NODE_PARAMS filling = {x, 0, 1000, 4, 2, 1};
    CUDA_KERNEL_NODE_PARAMS launching = {add, 1, 1, 1, 1, 1, 1, 0, nullptr, extra};
    CUDA_MEMCPY3D copying = {};
    copying.srcMemoryType = CU_MEMORYTYPE_DEVICE, copying.srcDevice = x;
    copying.dstMemoryType = CU_MEMORYTYPE_HOST, copying.dstHost = words;
    copying.WidthInBytes = 8, copying.Height = copying.Depth = 1;
    cuGraphCreate(&graph, 0);
    SHOW(cuGraphAddMemsetNode(&fill, graph, nullptr, 0, &filling, context));
    SHOW(cuGraphAddKernelNode(&kernel, graph, &fill, 1, &launching));
    SHOW(cuGraphAddMemcpyNode(&copy, graph, &kernel, 1, &copying, context));
    SHOW(cuGraphInstantiate(&ready, graph, 0));
    cuGraphLaunch(ready, stream), cuStreamSynchronize(stream), VALUE(words[0]), VALUE(words[1]);
    cuModuleGetFunction(&add, module, "padded");
    for (int bytes : {0, 8, 12, 16, 32}) size = bytes, printf("%d bytes: %d\n", bytes, cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, extra));
}

void memory() {
    start();
    SHOW(cuMemAlloc(&y, 0));
    SHOW(cuMemAllocManaged(&y, 0, CU_MEM_ATTACH_GLOBAL));
    SHOW(cuMemFree(0));
    SHOW(cuMemsetD16(x, 0x1234, 4)), VALUE(word_at(x + 4));
    SHOW(cuMemsetD32(x + 2, 1, 1));
    SHOW(cuMemsetD2D32Async(x, 16, 9, 2, 3, stream)), VALUE(word_at(x + 36)), VALUE(word_at(x + 40));
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = CU_MEMORYTYPE_DEVICE, rows.srcDevice = x, rows.srcPitch = 16, rows.srcXInBytes = 4, rows.srcY = 1;
    rows.dstMemoryType = CU_MEMORYTYPE_HOST, rows.dstHost = words, rows.dstPitch = 8;
    rows.WidthInBytes = 8, rows.Height = 2;
    SHOW(cuMemcpy2D(&rows)), VALUE(words[0]), VALUE(words[1]), VALUE(words[2]);
    SHOW(cuMemcpyHtoD(x, words, 300));
    SHOW(cuMemcpyHtoD((CUdeviceptr)words, words + 8, 4));
    SHOW(cuMemcpyDtoD(x, (CUdeviceptr)words, 4));
    SHOW(cuMemGetAddressRange(&y, &size, x + 9)), VALUE(y == x), VALUE(size);
    SHOW(cuMemGetAddressRange(&y, &size, (CUdeviceptr)words));
    void* pinned;
    cuMemAllocHost(&pinned, 64), cuMemAllocManaged(&y, 64, CU_MEM_ATTACH_GLOBAL);
    for (CUdeviceptr pointer : {x + 4, CUdeviceptr(pinned), y, CUdeviceptr(words)}) {
        int asked[] = {2, 3, 4, 8, 9, 12};
        long long got[6] = {};
        void* places[] = {got, got + 1, got + 2, got + 3, got + 4, got + 5};
        printf("%d:", cuPointerGetAttributes(6, (CUpointer_attribute*)asked, places, pointer));
        for (int n = 0; n < 6; n++) printf(got[n] == (long long)pointer ? " itself" : " %d", int(got[n]));
        for (int n = 0; n < 6; n++) printf(", %d", cuPointerGetAttribute(got, CUpointer_attribute(asked[n]), pointer));
        puts("");
    }
    CUevent event;
    SHOW(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    SHOW(cuMemAllocAsync(&y, 64, stream));
    SHOW(cuMemcpyDtoDAsync(y, x, 64, stream));
    SHOW(cuEventRecord(event, stream));
    SHOW(cuStreamWaitEvent(0, event, 0));
    SHOW(cuMemFreeAsync(y, 0));
    SHOW(cuStreamSynchronize(0));
}

void entry_points() {
    void* function;
    CUdriverProcAddressQueryResult found;
    SHOW(cuGetProcAddress("cuNothing", &function, 13000, 0, &found)), VALUE(function), VALUE(found);
    SHOW(cuGetProcAddress("cuArrayCreate", &function, 13000, 0, &found)), VALUE(found);
    start();
    SHOW(cuGetProcAddress("cuCtxGetDevice", &function, 2000, 0, &found));
    SHOW(((CUresult(*)(CUdevice*, long))function)(&number, 12345));
    SHOW(cuGetProcAddress("cuStreamBeginCapture", &function, 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &found));
    SHOW(((CUresult(*)(CUstream, int))function)(0, 0));
    CUgraph graph;
    SHOW(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
}

int main(int count, char** words) {
    return run_cases({CASE(contexts), CASE(modules), CASE(libraries), CASE(launches), CASE(memory), CASE(entry_points)}, count, words);
}
