// Several blocks split the input channels between them, and their sums are added in a fixed order.
#pragma once
#include "hadamard.cuh"

// Blocks that share output channels leave their totals in `partials`. The last to arrive goes on.
__device__ inline bool is_last_to_arrive(const float4* totals, float4* partials, unsigned* arrivals,
                                         int rows) {
#pragma unroll 1
  for (int i = threadIdx.y * 32 + threadIdx.x; i < rows * 32; i += blockDim.y * 32) {
    partials[blockIdx.y * rows * 32 + i] = totals[i];
  }
  __syncthreads();
  bool last = false;
  if (threadIdx.x + threadIdx.y == 0) {
    unsigned earlier;  // the count goes back to zero with the last
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier) : "l"(arrivals + blockIdx.x), "r"(gridDim.y - 1) : "memory");
    last = earlier == gridDim.y - 1;
  }
  return __syncthreads_or(last);
}

// All of a batch are asked for before the first is added, so that they share one trip to L2.
__device__ inline float4 sum_in_order(const float4* first, int count, unsigned step) {
  constexpr int BATCH = 8;
  float4 total{};
#pragma unroll 1
  for (; count > 0; count -= BATCH, first += BATCH * step) {
    float4 parts[BATCH] = {};
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (i < count) parts[i] = first[i * step];
    }
    for (const float4& part : parts) total = total + part;
  }
  return total;
}
