// An mbarrier counts arrivals. When the last one comes, its phase ends and the next begins.
#pragma once
#include "operands.cuh"
#include "patience.cuh"

struct MBarrier {
  unsigned long long state;

  __device__ void init(unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :: "r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(shared_address(this)) : "memory");
  }

  // Arrives, and makes the phase also wait for this many bytes of bulk copies.
  __device__ void arrive_and_expect(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(shared_address(this)), "r"(bytes) : "memory");
  }

  // Whether the phase with this parity is over. Phases count from 0, so wait with 0, 1, 0, ...
  __device__ bool is_over(unsigned parity) {
    unsigned over;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "  selp.u32 %0, 1, 0, p; }"
                 : "=r"(over) : "r"(shared_address(this)), "r"(parity) : "memory");
    return over;
  }

  __device__ void wait(unsigned parity) {
    const Patience patience;
    while (!is_over(parity)) patience.trap_if_spent();
  }
};
