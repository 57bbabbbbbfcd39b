// Blackwell's MMA. One thread issues it, and the result lands in TMEM.
#pragma once
#include "mbarrier.cuh"

namespace umma {

// D = A * B^T, added to what D holds if `accumulate`. One instruction covers 16 values of K.
__device__ inline void multiply(unsigned d, unsigned long long a, unsigned long long b,
                                unsigned instruction, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0;"
               "  tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, p; }"
               :: "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(unsigned(accumulate)) : "memory");
}

// Arrives on `done` when all of this thread's earlier MMAs have finished.
__device__ inline void commit(MBarrier& done) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
               :: "r"(shared_address(&done)) : "memory");
}

__device__ inline void wait(MBarrier& done, unsigned parity) {
  done.wait(parity);
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

}  // namespace umma
