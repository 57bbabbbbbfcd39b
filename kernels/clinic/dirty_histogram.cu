// Counts the values 0 to 255, first in shared memory and then in `out`.
__global__ void histogram(const int* in, int* out) {
  __shared__ int counts[256];
  atomicAdd(&counts[in[blockIdx.x * 256 + threadIdx.x]], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], counts[threadIdx.x]);
}
