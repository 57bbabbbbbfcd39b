__device__ int weighted(int value);  // in another library

__global__ void scale_each(int* values) { values[threadIdx.x] = weighted(values[threadIdx.x]); }

void scale(int* values, int count) { scale_each<<<1, count>>>(values); }
