// Calls that the runtime refuses, and after which a program can go on.
#include "show.h"

__device__ int table[4];
__global__ void nothing() {}
__global__ void __launch_bounds__(64) small() {}
__global__ void __cluster_dims__(2) pair() {}
void on_host() {}

cudaError_t in_clusters(int blocks, int size) {
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {unsigned(size), 1, 1};
    cudaLaunchConfig_t config = {dim3(blocks), dim3(32), 0, 0, &cluster, 1};
    return cudaLaunchKernelEx(&config, nothing);
}

int main() {
    int host[64] = {}, *device, *pinned, value;
    void* other;
    SHOW(cudaMalloc(&device, 64));
    SHOW(cudaMallocHost(&pinned, 64));
    SHOW(cudaMalloc(&other, 0));
    VALUE(other);
    SHOW(cudaMalloc(&other, 1ull << 50));
    SHOW(cudaMalloc((void**)nullptr, 4));
    SHOW(cudaFree(nullptr));
    SHOW(cudaFree(host));
    SHOW(cudaFree(device + 1));
    SHOW(cudaFree(pinned));
    SHOW(cudaFreeHost(device));
    SHOW(cudaFreeHost(host));
    SHOW(cudaFreeHost(nullptr));
    SHOW(cudaHostUnregister(host));
    SHOW(cudaHostGetDevicePointer(&other, host, 0));
    SHOW(cudaMemcpy(device, host, 65, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(host, device + 1, 64, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(pinned, host, 65, cudaMemcpyHostToHost));
    SHOW(cudaMemcpy(device, host, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, nullptr, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyKind(9)));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(host, device, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyHostToHost));
    SHOW(cudaMemcpy(device, device + 4, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, device + 4, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(pinned, device, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, pinned, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy2D(device, 8, host, 16, 16, 2, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2D(device, 32, host, 16, 16, 3, cudaMemcpyHostToDevice));
    SHOW(cudaMemset(device, 0, 65));
    SHOW(cudaMemset(host, 0, 4));
    SHOW(cudaMemset(pinned, 0, 4));
    SHOW(cudaMemcpyToSymbol(table, host, 20));
    SHOW(cudaMemcpyToSymbol(table, host, 8, 12));
    SHOW(cudaMemcpyToSymbol(table, host, 8, 0, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpyToSymbol(host, host, 4));
    SHOW(cudaGetSymbolAddress(&other, host));
    SHOW(cudaFree(device));
    SHOW(cudaFree(device));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaFreeHost(pinned));
    SHOW(cudaFreeHost(pinned));

    SHOW(cudaSetDevice(99));
    SHOW(cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 99));
    SHOW(cudaDeviceGetAttribute(&value, cudaDeviceAttr(9999), 0));

    LAUNCH(nothing<<<0, 32>>>());
    LAUNCH(nothing<<<1, 0>>>());
    LAUNCH(nothing<<<1, 1025>>>());
    LAUNCH(nothing<<<1, dim3(64, 32)>>>());
    LAUNCH(nothing<<<dim3(1, 65536), 1>>>());
    LAUNCH(small<<<1, 65>>>());
    LAUNCH(nothing<<<1, 32, 49153>>>());
    SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 300000));
    SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
    LAUNCH(nothing<<<1, 32, 100000>>>());
    LAUNCH(nothing<<<1, 32, 100001>>>());
    SHOW(cudaLaunchKernel((void*)on_host, 1, 1, nullptr));
    SHOW(cudaFuncSetAttribute((void*)on_host, cudaFuncAttributeMaxDynamicSharedMemorySize, 1));
    SHOW(cudaLaunchCooperativeKernel((void*)nothing, 100000, 1024, nullptr));
    LAUNCH(pair<<<3, 32>>>());
    SHOW(in_clusters(3, 2));
    SHOW(in_clusters(16, 16));
    SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    SHOW(in_clusters(16, 16));
    SHOW(in_clusters(32, 32));

    // The last error stays until it is asked for, whatever succeeds in between.
    nothing<<<0, 1>>>();
    VALUE(cudaDeviceSynchronize());
    VALUE(cudaPeekAtLastError());
    VALUE(cudaGetLastError());
    VALUE(cudaGetLastError());

    cudaEvent_t start, stop, untimed;
    float milliseconds;
    cudaEventCreate(&start), cudaEventCreate(&stop);
    cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
    SHOW(cudaEventElapsedTime(&milliseconds, start, stop));
    SHOW(cudaEventQuery(start));
    cudaEventRecord(start), cudaEventRecord(untimed), cudaDeviceSynchronize();
    SHOW(cudaEventElapsedTime(&milliseconds, start, untimed));
    SHOW(cudaEventRecord(nullptr));
    SHOW(cudaStreamDestroy(0));

    cudaStream_t stream, side;
    cudaGraph_t graph;
    cudaStreamCreate(&stream), cudaStreamCreate(&side);
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamSynchronize(stream));
    LAUNCH(nothing<<<1, 1, 0, stream>>>());
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaMalloc(&other, 4));
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    LAUNCH(nothing<<<1, 1>>>());
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    cudaEventRecord(untimed, stream), cudaStreamWaitEvent(side, untimed);
    LAUNCH(nothing<<<1, 1, 0, side>>>());
    SHOW(cudaStreamEndCapture(stream, &graph));
    printf("%s\n", cudaGetErrorString(cudaErrorInvalidValue));
}
