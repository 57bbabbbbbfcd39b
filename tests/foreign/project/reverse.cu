#include "weights.h"

__global__ void reverse_all(int* values, bool waits) {
    __shared__ int tile[COUNT];
    tile[threadIdx.x] = values[threadIdx.x];  // store
    if (waits) __syncthreads();
    values[threadIdx.x] = tile[COUNT - 1 - threadIdx.x];  // load
}

void reverse(int* values, bool waits) {
    reverse_all<<<1, COUNT>>>(values, waits);  // launch
}
