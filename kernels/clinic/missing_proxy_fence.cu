#include "common/copies.cuh"

// Doubles a tile of 8 by 32 numbers in shared memory, and stores it by TMA.
__global__ void twice(const int* in, const __grid_constant__ CUtensorMap out) {
  __shared__ alignas(128) int tile[8 * 32];
  tile[threadIdx.x] = 2 * in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) {
    tma::store(out, 0, 0, tile);
    tma::commit();
    tma::wait_until_read<0>();
  }
}
