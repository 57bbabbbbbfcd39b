// The cta_group::2 forms of Blackwell's instructions. A pair is the blocks of ranks 2i and 2i + 1.
#pragma once
#include <cuda.h>
#include "common/cluster.cuh"
#include "common/tmem.cuh"

namespace pair {

// Both blocks call this, once both have started. They get the same columns, each in its own TMEM.
__device__ inline unsigned allocate(unsigned columns) {
  __shared__ unsigned address;
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], %1;"
                 :: "r"(shared_address(&address)), "r"(columns) : "memory");
  }
  tmem::sync_block();
  return address;
}

// A cluster::sync() that also orders the tcgen05 instructions on either side of it.
__device__ inline void sync() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  cluster::sync();
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// Both blocks call this too, so that neither is still using the columns.
__device__ inline void release(unsigned address, unsigned columns) {
  sync();
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.dealloc.cta_group::2.sync.aligned.b32 %0, %1;"
                 :: "r"(address), "r"(columns) : "memory");
  }
}

// The box comes to this block, but the mbarrier at `counter` may be in either block of the pair.
__device__ inline void load(void* tile, const CUtensorMap& map, int row, unsigned counter) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".cta_group::2 [%0], [%1, {0, %2}], [%3];"
               :: "r"(shared_address(tile)), "l"(&map), "r"(row), "r"(counter) : "memory");
}

// One thread issues it for both blocks. The descriptors and `d` mean the same places in each.
__device__ inline void multiply(unsigned d, unsigned long long a, unsigned long long b,
                                unsigned instruction, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0;"
               "  tcgen05.mma.cta_group::2.kind::f16 [%0], %1, %2, %3, p; }"
               :: "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(unsigned(accumulate)) : "memory");
}

// When this thread's MMAs have finished, arrives on `done` in each block whose rank is in `mask`.
__device__ inline void commit(MBarrier& done, unsigned short mask) {
  asm volatile("tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster"
               ".multicast::cluster.b64 [%0], %1;"
               :: "r"(shared_address(&done)), "h"(mask) : "memory");
}

}  // namespace pair
