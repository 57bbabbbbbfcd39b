// A TMA load for several blocks of a cluster.
#pragma once
#include "common/copies.cuh"

// Reads the box once, and writes it to the same place in each block whose rank is a bit of `mask`.
// Each of them counts the box's bytes on its own copy of `arrived`.
__device__ inline void load_multicast(void* place, const CUtensorMap& map, int row, int head,
                                      MBarrier& arrived, unsigned short mask) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1, {0, %2, %3}], [%4], %5;"
               :: "r"(shared_address(place)), "l"(&map), "r"(row), "r"(head),
                  "r"(shared_address(&arrived)), "h"(mask) : "memory");
}
