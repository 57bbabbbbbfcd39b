#include "common/copies.cuh"

// Fetches a tile of 8 by 32 numbers by TMA.
__global__ void fetch(const __grid_constant__ CUtensorMap in, int* out) {
  __shared__ alignas(128) int tile[8 * 32];
  __shared__ MBarrier arrived;
  if (threadIdx.x == 0) arrived.init(1);
  __syncthreads();
  if (threadIdx.x == 0) {
    arrived.arrive_and_expect(8 * 32 * 8);
    tma::load(tile, in, 0, 0, arrived);
  }
  arrived.wait(0);
  out[threadIdx.x] = tile[threadIdx.x];
}
