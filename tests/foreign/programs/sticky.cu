// A kernel's fault arrives with the next call that waits, and then stays.
#include <cassert>
#include "show.h"

__global__ void fault(char kind, int* memory) {
    __shared__ int tile[4];
    if (kind == 'n') *(volatile int*)nullptr = 1;
    if (kind == 'm') *(volatile int*)((char*)memory + 1) = 1;
    if (kind == 's') ((volatile int*)tile)[100000 + threadIdx.x] = 1;
    if (kind == 't') __trap();
    if (kind == 'a') assert(memory == nullptr);
}

int main(int, char** arguments) {
    int host, *device;
    cudaStream_t stream;
    cudaMalloc(&device, 64);
    LAUNCH(fault<<<1, 1>>>(arguments[1][0], device));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaPeekAtLastError());
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaMemcpy(&host, device, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMalloc(&device, 4));
    SHOW(cudaStreamCreate(&stream));
    LAUNCH(fault<<<1, 1>>>(0, device));
    SHOW(cudaFree(device));
    SHOW(cudaGetDevice(&host));
    SHOW(cudaGetDeviceCount(&host));
    SHOW(cudaDeviceGetAttribute(&host, cudaDevAttrWarpSize, 0));
    SHOW(cudaDeviceReset());
}
