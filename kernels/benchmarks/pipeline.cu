// Warp 0 feeds three consumer warps through a ring of two stages, and all of them spin on mbarriers.
// Each block sums `tiles` tiles of 96 floats, element by element.
#include "common/mbarrier.cuh"

constexpr int STAGES = 2, CONSUMERS = 96;

__global__ void pipeline(const float* input, float* sums, int tiles) {
  __shared__ float ring[STAGES][CONSUMERS];
  __shared__ MBarrier full[STAGES], empty[STAGES];
  if (threadIdx.x < STAGES) {
    full[threadIdx.x].init(32);
    empty[threadIdx.x].init(CONSUMERS);
  }
  __syncthreads();

  if (threadIdx.x < 32) {
    const float* mine = input + blockIdx.x * tiles * CONSUMERS;
    for (int tile = 0; tile < tiles; ++tile) {
      const int stage = tile % STAGES, lap = tile / STAGES;
      if (lap > 0) empty[stage].wait((lap - 1) % 2);
      for (int i = threadIdx.x; i < CONSUMERS; i += 32) ring[stage][i] = mine[tile * CONSUMERS + i];
      full[stage].arrive();
    }
  } else {
    float sum = 0;
    for (int tile = 0; tile < tiles; ++tile) {
      const int stage = tile % STAGES, lap = tile / STAGES;
      full[stage].wait(lap % 2);
      sum += ring[stage][threadIdx.x - 32];
      empty[stage].arrive();
    }
    sums[blockIdx.x * CONSUMERS + threadIdx.x - 32] = sum;
  }
}
