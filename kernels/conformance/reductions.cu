// The TMA's reductions. Each kernel combines `bytes` of `from` into `to`, by way of shared memory.
#include "common/cluster.cuh"
#include "common/copies.cuh"
#include "common/descriptors.cuh"

__device__ unsigned* staged(const unsigned* from, int bytes) {
  __shared__ __align__(128) unsigned words[2048];
  for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) words[i] = from[i];
  publish_to_tensor_cores();
  __syncthreads();
  return words;
}

#define TO_GLOBAL(operation, type, modifier)                                                    \
  __global__ void global_##operation##_##type(unsigned* to, const unsigned* from, int bytes) {  \
    const unsigned source = shared_address(staged(from, bytes));                                \
    if (threadIdx.x) return;                                                                    \
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group." #operation modifier "." #type \
                 " [%0], [%1], %2; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"     \
                 :: "l"(to), "r"(source), "r"(bytes) : "memory");                               \
  }

// Rank 1 has `from`, and rank 0 has `to`.
#define TO_PEER(operation, type)                                                                \
  __global__ void __cluster_dims__(2) peer_##operation##_##type(unsigned* to, const unsigned* from, int bytes) { \
    __shared__ MBarrier landed;                                                                 \
    if (threadIdx.x == 0) landed.init(1), landed.arrive_and_expect(bytes);                      \
    const unsigned* words = staged(cluster::rank() ? from : to, bytes);                         \
    cluster::sync();                                                                            \
    if (cluster::rank() == 0) {                                                                 \
      landed.wait(0);                                                                           \
      for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) to[i] = words[i];               \
    } else if (threadIdx.x == 0) {                                                              \
      asm volatile("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes." \
                   #operation "." #type " [%0], [%1], %2, [%3];"                                \
                   :: "r"(cluster::address_in(0, words)), "r"(shared_address(words)), "r"(bytes), \
                      "r"(cluster::address_in(0, &landed)) : "memory");                         \
    }                                                                                           \
    cluster::sync();                                                                            \
  }

// The type comes from the map.
#define TO_TENSOR(operation)                                                                    \
  __global__ void tensor_##operation(const __grid_constant__ CUtensorMap to, const unsigned* from, int bytes) { \
    const unsigned source = shared_address(staged(from, bytes));                                \
    if (threadIdx.x) return;                                                                    \
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta." #operation ".tile.bulk_group" \
                 " [%0, {0, 0}], [%1]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" \
                 :: "l"(&to), "r"(source) : "memory");                                          \
  }

#define BOTH(operation, type) TO_GLOBAL(operation, type, "") TO_PEER(operation, type)
#define BOUND(operation)                                                                        \
  BOTH(operation, u32) BOTH(operation, s32) TO_GLOBAL(operation, u64, "") TO_GLOBAL(operation, s64, "") \
  TO_GLOBAL(operation, f16, "") TO_GLOBAL(operation, bf16, "") TO_TENSOR(operation)
#define LOGIC(operation) BOTH(operation, b32) TO_GLOBAL(operation, b64, "") TO_TENSOR(operation)

BOTH(add, u32) BOTH(add, s32) BOTH(add, u64) TO_TENSOR(add)
TO_GLOBAL(add, f16, ".noftz") TO_GLOBAL(add, bf16, ".noftz") TO_GLOBAL(add, f32, "") TO_GLOBAL(add, f64, "")
BOUND(min) BOUND(max) LOGIC(and) LOGIC(or) LOGIC(xor)
BOTH(inc, u32) BOTH(dec, u32) TO_TENSOR(inc) TO_TENSOR(dec)
