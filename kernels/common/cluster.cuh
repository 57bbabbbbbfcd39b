// A cluster is a few blocks that run at the same time, and can reach each other's shared memory.
// A shared address has its block's rank in bits 24 to 31.
#pragma once
#include "mbarrier.cuh"

namespace cluster {

__device__ inline unsigned rank() {
  unsigned value;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(value));
  return value;
}

__device__ inline unsigned size() {
  unsigned value;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(value));
  return value;
}

// A __syncthreads() for all its blocks. One is needed before a block is first touched by another,
// which may not have started yet, and one before it exits.
__device__ inline void sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same variable in the block of that rank, as a 32-bit address and as a pointer.
__device__ inline unsigned address_in(unsigned rank, const void* variable) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address) : "r"(shared_address(variable)), "r"(rank));
  return address;
}

template <class T>
__device__ inline T* pointer_in(unsigned rank, T* variable) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(variable) : "r"(rank));
  return variable;
}

// Tells that block "I am done with the buffer". It does not publish this thread's stores.
__device__ inline void arrive_in(unsigned rank, MBarrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
               :: "r"(address_in(rank, &barrier)) : "memory");
}

}  // namespace cluster
