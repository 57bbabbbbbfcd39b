// Which calls wait for a slow kernel that was launched before them.
//
// Each probe prints whether the kernel was over after the call, if it was on the call's own stream,
// on another blocking one, or on a non-blocking one. The fourth digit says whether later work on a
// fourth stream found it over, and the last is any error. On the emulator the kernel is always over,
// but a probe that does not wait has a race, and the test compares those with the recording.
#include <cuda.h>
#include "show.h"

__device__ int variable;
__global__ void nothing() {}
__global__ void look(const int* is_over, int* seen) { *seen = *is_over; }
__device__ void slow(int* is_over, long long cycles) {
    if (cycles) for (long long start = clock64(); clock64() - start < cycles;) {}
    *is_over = 1;
}
__global__ void on_own(int* is_over, long long cycles) { slow(is_over, cycles); }
__global__ void on_blocking(int* is_over, long long cycles) { slow(is_over, cycles); }
__global__ void on_apart(int* is_over, long long cycles) { slow(is_over, cycles); }

const size_t LARGE = 16 << 20;
long long delay = 100'000'000;
int *x, *y, *large, *pinned, *managed, *is_over, *seen, *spare, *pageable;
cudaStream_t own, blocking, apart, later, made;
cudaEvent_t event;
cudaGraph_t graph;
cudaGraphExec_t ready;
CUmodule module;
size_t size;

// It is a macro so that each probe's race is at its own line.
#define AFTER(before, ...) {                                                                           \
    printf("%d %s:", __LINE__, #__VA_ARGS__);                                                          \
    if (delay) { before; __VA_ARGS__; }  /* a first call may load something */                         \
    for (cudaStream_t stream : {own, blocking, apart}) {                                               \
        before;                                                                                        \
        auto kernel = stream == own ? on_own : stream == blocking ? on_blocking : on_apart;            \
        cudaDeviceSynchronize(), *is_over = 0, kernel<<<1, 1, 0, stream>>>(is_over, delay);            \
        __VA_ARGS__;                                                                                   \
        if (stream == apart) look<<<1, 1, 0, later>>>(is_over, seen);                                  \
        printf(" %d", *(volatile int*)is_over);                                                        \
    }                                                                                                  \
    cudaDeviceSynchronize(), printf(" %d %d\n", *seen, cudaGetLastError());                            \
}
#define PROBE(...) AFTER(, __VA_ARGS__)

void capture_copy(void* to, void* from) {
    cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal), cudaMemcpyAsync(to, from, 4, cudaMemcpyDefault, own);
    cudaStreamEndCapture(own, &graph), cudaGraphInstantiate(&ready, graph, 0);
}

int main(int count, char**) {
    if (count > 1) delay = 0;
    cudaStreamCreate(&own);
    cudaStreamCreate(&blocking);
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&later, cudaStreamNonBlocking);
    x = zeros(), y = zeros(), large = zeros(LARGE / 4), pageable = (int*)memset(aligned_alloc(4096, LARGE), 0, LARGE), event = new_event();
    cudaMallocHost(&pinned, 64), cudaMallocManaged(&managed, 64), memset(pinned, 0, 64), memset(managed, 0, 64);
    cudaMallocHost(&is_over, 4);
    cudaMallocHost(&seen, 4);
    for (auto kernel : {on_own, on_blocking, on_apart}) kernel<<<1, 1>>>(is_over, 0);
    look<<<1, 1>>>(is_over, seen), cudaDeviceSynchronize();

    PROBE(nothing<<<1, 1>>>())
    PROBE(cudaDeviceSynchronize())
    PROBE(cudaStreamSynchronize(own))
    PROBE(cudaStreamSynchronize(0))
    PROBE(cudaStreamSynchronize(cudaStreamPerThread))
    PROBE(cudaEventRecord(event, 0), cudaEventSynchronize(event))
    PROBE(cudaEventRecord(event, own), cudaEventSynchronize(event))
    PROBE(cudaEventRecord(event, 0), cudaStreamSynchronize(own))
    PROBE(nothing<<<1, 1>>>(), cudaStreamSynchronize(own))
    PROBE(while (cudaStreamQuery(0)) {})
    PROBE(cudaMemcpy(x, pageable, 4, cudaMemcpyHostToDevice))
    PROBE(cudaMemcpy(large, pageable, LARGE, cudaMemcpyHostToDevice))
    PROBE(cudaMemcpy(x, pinned, 4, cudaMemcpyHostToDevice))
    PROBE(cudaMemcpy(pageable, x, 4, cudaMemcpyDeviceToHost))
    PROBE(cudaMemcpy(pinned, x, 4, cudaMemcpyDeviceToHost))
    PROBE(cudaMemcpy(y, x, 4, cudaMemcpyDeviceToDevice))
    PROBE(cudaMemcpy(pageable, pageable + 1, 4, cudaMemcpyHostToHost))
    PROBE(cudaMemcpy(pinned, pageable, 4, cudaMemcpyHostToHost))
    PROBE(cudaMemcpy(pinned, pinned + 1, 4, cudaMemcpyHostToHost))
    PROBE(cudaMemcpy(managed, pageable, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(pageable, managed, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(managed, x, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(x, managed, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(managed, x, 4, cudaMemcpyDeviceToDevice))
    PROBE(cudaMemcpy(managed, x, 4, cudaMemcpyDeviceToHost))
    PROBE(cudaMemcpy(x, managed, 4, cudaMemcpyDeviceToDevice))
    PROBE(cudaMemcpy(x, managed, 4, cudaMemcpyHostToDevice))
    PROBE(cudaMemcpy(managed, managed + 1, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(managed, managed + 1, 4, cudaMemcpyDeviceToDevice))
    PROBE(cudaMemcpy(managed, pinned, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(pinned, managed, 4, cudaMemcpyDefault))
    PROBE(cudaMemcpy(pageable, x, 0, cudaMemcpyDeviceToHost))
    PROBE(cudaMemcpy2D(x, 16, pageable, 16, 4, 2, cudaMemcpyHostToDevice))
    PROBE(cudaMemcpyPeer(y, 0, x, 0, 4))
    PROBE(cudaMemcpyToSymbol(variable, pageable, 4))
    PROBE(cudaMemcpyToSymbol(variable, pinned, 4))
    PROBE(cudaMemcpyFromSymbol(pageable, variable, 4))
    PROBE(cudaMemcpyAsync(x, pageable, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(large, pageable, 65536, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(large, pageable, 1 << 20, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(large, pageable, LARGE, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(x, pinned, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pageable, x, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pinned, x, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(y, x, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pageable, pageable + 1, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pinned, pageable, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pageable, pinned, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pinned, pinned + 1, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(managed, pageable, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pageable, managed, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(managed, pinned, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(pinned, managed, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(managed, managed + 1, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemcpyAsync(managed, x, 4, cudaMemcpyDefault, own))
    PROBE(cudaMemset(x, 0, 4))
    PROBE(cudaMemset(pinned, 0, 4))
    PROBE(cudaMemset(managed, 0, 4))
    PROBE(cudaMemset2D(pinned, 16, 0, 4, 2))
    PROBE(cudaMemsetAsync(pinned, 0, 4, own))
    PROBE(cudaMemsetAsync(managed, 0, 4, own))
    PROBE(cudaMemPrefetchAsync(managed, 64, {cudaMemLocationTypeHost}, 0, own))
    PROBE(cudaMemPrefetchAsync(managed, 64, {cudaMemLocationTypeDevice, 0}, 0, own))
    PROBE(cudaMalloc(&spare, 4))
    PROBE(cudaMalloc(&spare, LARGE))
    PROBE(cudaMallocHost(&spare, 4))
    PROBE(cudaMallocHost(&spare, 4 << 20))
    PROBE(cudaMallocManaged(&spare, 4))
    PROBE(cudaMallocAsync(&spare, 4, own))
    PROBE(cudaHostRegister(aligned_alloc(4096, 4096), 4096, 0))
    PROBE(cudaFree(nullptr))
    AFTER(cudaMalloc(&spare, 4), cudaFree(spare))
    AFTER(cudaMalloc(&spare, LARGE), cudaFree(spare))
    AFTER(cudaMallocManaged(&spare, 4), cudaFree(spare))
    AFTER(cudaMallocAsync(&spare, 4, own), cudaFree(spare))
    AFTER(cudaMallocAsync(&spare, 4, own), cudaFreeAsync(spare, own))
    AFTER(cudaMalloc(&spare, 4), cudaFreeAsync(spare, own))
    AFTER(cudaMallocHost(&spare, 4), cudaFreeHost(spare))
    AFTER(cudaHostRegister(spare = (int*)aligned_alloc(4096, 4096), 4096, 0), cudaHostUnregister(spare))
    PROBE(cudaMemGetInfo(&size, &size))
    PROBE(cudaSetDevice(0))
    PROBE(cudaStreamDestroy(new_stream()))
    AFTER(made = new_stream(), cudaEventRecord(event, own), cudaStreamWaitEvent(made, event), cudaStreamDestroy(made))
    AFTER(event = new_event(), cudaEventRecord(event, own), cudaEventDestroy(event))
    PROBE(cudaDeviceSetLimit(cudaLimitStackSize, 1024))
    AFTER(cudaDeviceSetLimit(cudaLimitStackSize, 1024), cudaDeviceSetLimit(cudaLimitStackSize, 2048))
    AFTER(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 8 << 20), cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20))
    PROBE(cudaDeviceSetCacheConfig(cudaFuncCachePreferNone))
    PROBE(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000))
    PROBE(capture_copy(pageable, x), cudaGraphLaunch(ready, own))
    PROBE(capture_copy(x, pageable), cudaGraphLaunch(ready, own))
    PROBE(capture_copy(pinned, pageable), cudaGraphLaunch(ready, own))
    PROBE(capture_copy(pinned, pinned + 1), cudaGraphLaunch(ready, own))
    PROBE(capture_copy(pinned, x), cudaGraphLaunch(ready, own), cudaGraphExecDestroy(ready))
    const char* ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry empty() { ret; }";
    PROBE(cuModuleLoadData(&module, ptx))
    AFTER(cuModuleLoadData(&module, ptx), cuModuleUnload(module))
    cudaSetDeviceFlags(cudaDeviceSyncMemops);
    PROBE(cudaMemset(x, 1, 4))
    PROBE(cudaMemcpy(x, y, 4, cudaMemcpyDeviceToDevice))
}
