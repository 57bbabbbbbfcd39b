// Decodes tiles to fp16, a warp for each. Launch blocks of 32 x 4 threads.
#include "trellis.cuh"

// `windows` is null, or gets each symbol's window as [tile][symbol].
__global__ void decode(const void* code, __half* weights, unsigned* windows, int tile_rows,
                       int tile_columns, float bits, int codebook) {
  const size_t tile = size_t(blockIdx.x) * blockDim.y + threadIdx.y;
  if (tile >= size_t(tile_rows) * tile_columns) return;
  const unsigned* words = static_cast<const unsigned*>(code) + tile * int(8 * bits);
  const size_t top = tile / tile_columns * 16, left = tile % tile_columns * 16;

  for (int t = 8 * threadIdx.x; t < 8 * threadIdx.x + 8; ++t) {
    const unsigned state = window(words, bits, t);
    const __half value = weight(hash(state, codebook), codebook);
    weights[(top + row_of(t)) * tile_columns * 16 + left + column_of(t)] = value;
    if (windows) windows[tile * 256 + t] = state;
  }
}
