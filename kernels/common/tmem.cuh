// Blackwell's Tensor Memory: 128 lanes by 512 columns of 32-bit cells.
// An address is (lane << 16) | column. Warp w can reach lanes 32 * (w % 4) to 32 * (w % 4) + 31.
#pragma once
#include "operands.cuh"

namespace tmem {

// A __syncthreads() that also orders the tcgen05 instructions on either side of it.
__device__ inline void sync_block() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// The whole block calls this. One warp allocates, and the address arrives in shared memory.
__device__ inline unsigned allocate(unsigned columns) {
  __shared__ unsigned address;
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 :: "r"(shared_address(&address)), "r"(columns) : "memory");
  }
  sync_block();
  return address;
}

// The whole block calls this too, so that no warp is still using the columns.
__device__ inline void release(unsigned address, unsigned columns) {
  sync_block();
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;"
                 :: "r"(address), "r"(columns) : "memory");
  }
}

// The same columns, in the lanes of the calling warp.
__device__ inline unsigned own_lanes(unsigned address) {
  return address + (threadIdx.x / 32 % 4 * 32 << 16);
}

__device__ inline void wait_for_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
__device__ inline void wait_for_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

// Shape16x256b<2>::load(address, registers) is tcgen05.ld.16x256b.x2, and so on for each shape,
// with Shape16x256b<2, true> for 16-bit packing. All 32 threads must give the same address.
template <int REPEAT, bool PACKED = false> struct Shape32x32b;
template <int REPEAT, bool PACKED = false> struct Shape16x64b;
template <int REPEAT, bool PACKED = false> struct Shape16x128b;
template <int REPEAT, bool PACKED = false> struct Shape16x256b;
template <int REPEAT, bool PACKED = false> struct Shape16x32bx2;

#define TMEM_FORM(shape, repeat, count, packed, pack, unpack, split)                          \
  template <> struct Shape##shape<repeat, packed> {                                           \
    static constexpr int REGISTERS = count;                                                   \
    static __device__ void load(unsigned address, unsigned (&r)[count]) {                     \
      asm volatile("tcgen05.ld.sync.aligned." #shape ".x" #repeat pack ".b32 "                \
                   "{" LIST_##count "}, [%0]" split ";" : "+r"(address), EACH_##count("=r", r)); \
    }                                                                                         \
    static __device__ void store(unsigned address, const unsigned (&r)[count]) {              \
      asm volatile("tcgen05.st.sync.aligned." #shape ".x" #repeat unpack ".b32 "              \
                   "[%0]" split ", {" LIST_##count "};" :: "r"(address), EACH_##count("r", r)); \
    }                                                                                         \
  };
#define TMEM_SPLIT_SHAPE(shape, repeat, count, split, packed_split) \
  TMEM_FORM(shape, repeat, count, false, "", "", split)             \
  TMEM_FORM(shape, repeat, count, true, ".pack::16b", ".unpack::16b", packed_split)
#define TMEM_SHAPE(shape, repeat, count) TMEM_SPLIT_SHAPE(shape, repeat, count, "", "")

TMEM_SHAPE(32x32b, 1, 1)   TMEM_SHAPE(32x32b, 2, 2)   TMEM_SHAPE(32x32b, 4, 4)
TMEM_SHAPE(32x32b, 8, 8)   TMEM_SHAPE(32x32b, 16, 16) TMEM_SHAPE(32x32b, 32, 32)
TMEM_SHAPE(16x64b, 1, 1)   TMEM_SHAPE(16x64b, 2, 2)   TMEM_SHAPE(16x64b, 4, 4)
TMEM_SHAPE(16x128b, 1, 2)  TMEM_SHAPE(16x128b, 2, 4)  TMEM_SHAPE(16x128b, 4, 8)
TMEM_SHAPE(16x256b, 1, 4)  TMEM_SHAPE(16x256b, 2, 8)  TMEM_SHAPE(16x256b, 4, 16)
// Threads 16-31 work a chosen number of columns further on: here, right after threads 0-15.
TMEM_SPLIT_SHAPE(16x32bx2, 1, 1, ", 1", ", 2")
TMEM_SPLIT_SHAPE(16x32bx2, 2, 2, ", 2", ", 4")
TMEM_SPLIT_SHAPE(16x32bx2, 4, 4, ", 4", ", 8")

}  // namespace tmem
