// Where the two operands lie in shared memory. Each Tile makes its own matrix descriptors.
#pragma once
#include "fmha_common.cuh"

namespace dsv4::kernels::attention {

// Both are K-major, with the 128-byte swizzle, so each must start on a multiple of 1024 bytes.
template <int HD> struct Operands {
  static constexpr int SWIZZLE = 128;
  Tile keys, queries;

  __device__ explicit Operands(const void* storage) {
    const unsigned start = (shared_address(storage) + 1023) & ~1023u;
    keys = {start, KEYS, SWIZZLE, /*mn_major=*/0};
    queries = {start + KEYS * HD * 2, QUERIES, SWIZZLE, /*mn_major=*/0};
  }

  // The values are bf16. Rows past the end are zeros, so they add nothing.
  static __device__ void fill(const Tile& tile, const uint16_t* matrix, int valid_rows) {
    for (int i = threadIdx.x; i < tile.rows * HD; i += NTHREADS) {
      auto* place = static_cast<uint16_t*>(__cvta_shared_to_generic(tile.address(i / HD, i % HD)));
      *place = i / HD < valid_rows ? matrix[i] : 0;
    }
  }
};

}  // namespace dsv4::kernels::attention
