// The three instructions that a scale passes through: a bulk copy, tcgen05.cp and tcgen05.mma.
#pragma once
#include "common/descriptors.cuh"
#include "common/mbarrier.cuh"
#include "formats.cuh"

__device__ inline void fetch_tile(void* shared, const void* global, MBarrier& arrived) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               :: "r"(shared_address(shared)), "l"(global), "n"(TILE_BYTES),
                  "r"(shared_address(&arrived)) : "memory");
}

// The tile is 32 lines of 16 bytes. Line i goes to lane i of each quarter of TMEM, as 4 columns.
__device__ inline void tile_to_tmem(unsigned address, const void* shared) {
  const auto lines = matrix_descriptor(shared_address(shared), {/*lbo=*/0, /*sbo=*/8 * 16, 0, 0});
  asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;"
               :: "r"(address), "l"(lines) : "memory");
}

// `id` is the byte of its TMEM cell at which a row's scales begin, for both A and B.
template <Format F>
__device__ unsigned scaled_descriptor(int n, int id) {
  const unsigned e4m3 = 0, e2m1 = 1, type = F == MXFP8 ? e4m3 : e2m1, ue8m0 = F != NVFP4;
  return id << 4 | type << 7 | type << 10 | n / 8 << 17 | ue8m0 << 23 | TILE_ROWS / 16 << 24 |
         id << 29;
}

template <Format F>
__device__ void scaled_mma(unsigned d, unsigned long long a, unsigned long long b,
                           unsigned instruction, unsigned a_scales, unsigned b_scales,
                           bool accumulate) {
#define SCALED_MMA(kind)                                                                   \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0;"                                     \
               "  tcgen05.mma.cta_group::1.kind::" kind " [%0], %1, %2, %3, [%4], [%5], p; }" \
               :: "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales),  \
                  "r"(unsigned(accumulate)) : "memory")
  if constexpr (F == NVFP4) SCALED_MMA("mxf4nvf4.block_scale.block16");
  if constexpr (F == MXFP4) SCALED_MMA("mxf4.block_scale.block32");
  if constexpr (F == MXFP8) SCALED_MMA("mxf8f6f4.block_scale.block32");
#undef SCALED_MMA
}
