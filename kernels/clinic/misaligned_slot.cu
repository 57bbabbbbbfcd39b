#include "common/copies.cuh"

// Fetches a row of 16 numbers by TMA, into the second slot of a ring.
__global__ void fetch(const __grid_constant__ CUtensorMap in, int* out) {
  __shared__ alignas(128) int ring[2][16];
  __shared__ MBarrier arrived;
  if (threadIdx.x == 0) {
    arrived.init(1);
    arrived.arrive_and_expect(16 * 4);
    tma::load(ring[1], in, 0, 0, arrived);
  }
  __syncthreads();
  arrived.wait(0);
  out[threadIdx.x] = ring[1][threadIdx.x];
}
