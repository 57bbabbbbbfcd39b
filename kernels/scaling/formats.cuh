// Three block-scaled formats, and the tiles in which their scales are stored.
#pragma once

enum Format { NVFP4, MXFP4, MXFP8 };

template <Format F> constexpr int BITS = F == MXFP8 ? 8 : 4;     // of one value
template <Format F> constexpr int GROUP = F == NVFP4 ? 16 : 32;  // values that share a scale

// A tile has 4 scales of each of 128 rows. Both counts are padded to whole tiles.
constexpr int TILE_ROWS = 128, TILE_SCALES = 4, TILE_BYTES = 512;

__device__ inline size_t scale_offset(int row, int scale, int tiles_along_k) {
  const size_t tile = size_t(row / TILE_ROWS) * tiles_along_k + scale / TILE_SCALES;
  return TILE_BYTES * tile + 16 * (row % 32) + 4 * (row / 32 % 4) + scale % TILE_SCALES;
}
