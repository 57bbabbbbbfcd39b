// Hopper's MMA. Four warps issue it together, and the result lands in their registers.
#pragma once
#include "operands.cuh"

namespace wgmma {

__device__ inline void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// D += A * B^T for 64 rows, 64 columns and 16 values of K. The majors are part of the instruction.
template <int A_MN_MAJOR, int B_MN_MAJOR>
__device__ inline void multiply(float (&d)[32], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
               "{" LIST_32 "}, %0, %33, 1, 1, 1, %34, %35;"
               : "+l"(a), EACH_32("+f", d) : "l"(b), "n"(A_MN_MAJOR), "n"(B_MN_MAJOR));
}

// `d` is named so that the compiler cannot move a use of it ahead of the wait.
__device__ inline void commit_and_wait(float (&d)[32]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : EACH_32("+f", d) :: "memory");
}

// Which element of the result a thread holds in d[i].
__device__ inline int row(int i) {
  return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
}
__device__ inline int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

}  // namespace wgmma
