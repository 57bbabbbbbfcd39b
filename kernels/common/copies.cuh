// Asynchronous copies between global and shared memory. None is done until it has been waited for.
#pragma once
#include <cuda.h>
#include "mbarrier.cuh"

// cp.async: each thread copies 16 bytes, and waits for its own copies in groups.
namespace async {

__device__ inline void copy(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :: "r"(shared_address(shared)), "l"(global) : "memory");
}

__device__ inline void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but the latest PENDING groups are done.
template <int PENDING>
__device__ inline void wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

}  // namespace async

// The TMA: one thread has a whole box copied. `labkit.tensor_map` makes the map, and the kernel
// takes it as `const __grid_constant__ CUtensorMap`. Coordinates run from the innermost out.
namespace tma {

// `arrived` counts the box's bytes, so it must be told to expect them.
__device__ inline void load(void* tile, const CUtensorMap& map, int x, int y, MBarrier& arrived) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];"
               :: "r"(shared_address(tile)), "l"(&map), "r"(x), "r"(y),
                  "r"(shared_address(&arrived)) : "memory");
}

__device__ inline void load(void* tile, const CUtensorMap& map, int x, int y, int z,
                            MBarrier& arrived) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];"
               :: "r"(shared_address(tile)), "l"(&map), "r"(x), "r"(y), "r"(z),
                  "r"(shared_address(&arrived)) : "memory");
}

// Ordinary stores to the tile need a fence.proxy.async first.
__device__ inline void store(const CUtensorMap& map, int x, int y, const void* tile) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               :: "l"(&map), "r"(x), "r"(y), "r"(shared_address(tile)) : "memory");
}

__device__ inline void store(const CUtensorMap& map, int x, int y, int z, const void* tile) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               :: "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(tile)) : "memory");
}

__device__ inline void commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until the tiles of all but the latest PENDING groups of stores may be written again.
template <int PENDING>
__device__ inline void wait_until_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}

}  // namespace tma
