// Operands for the tensor cores in which each row repeats one word. Every type then has the same
// layout, and the product is easy to check.
#pragma once
#include "common/descriptors.cuh"
#include "common/operands.cuh"

constexpr int ROW_BYTES = 128;

// The whole block calls this. It lays the rows out in shared memory, and returns their address.
__device__ inline unsigned fill_rows(const unsigned* row_words, int rows) {
  extern __shared__ char storage[];
  uint4* tile = reinterpret_cast<uint4*>(storage + -shared_address(storage) % 1024);
  for (int i = threadIdx.x; i < rows * ROW_BYTES / 16; i += blockDim.x) {
    const unsigned word = row_words[i / (ROW_BYTES / 16)];
    tile[i] = {word, word, word, word};
  }
  publish_to_tensor_cores();
  return shared_address(tile);
}

__device__ inline unsigned long long rows_descriptor(unsigned start) {
  return matrix_descriptor(start, Tile{start, 8, ROW_BYTES, 0}.strides());
}
