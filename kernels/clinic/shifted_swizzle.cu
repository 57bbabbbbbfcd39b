#include "common/copies.cuh"

// Fetches a tile of 8 by 32 numbers with the 128-byte swizzle, and undoes that by hand.
__global__ void fetch(const __grid_constant__ CUtensorMap in, int* out) {
  __shared__ alignas(1024) struct {
    MBarrier arrived;
    alignas(128) int tile[8][32];
  } shared;
  if (threadIdx.x == 0) {
    shared.arrived.init(1);
    shared.arrived.arrive_and_expect(sizeof shared.tile);
    tma::load(shared.tile, in, 0, 0, shared.arrived);
  }
  __syncthreads();
  shared.arrived.wait(0);
  const int row = threadIdx.x / 32, column = threadIdx.x % 32;
  out[threadIdx.x] = shared.tile[row][column ^ 4 * row];
}
