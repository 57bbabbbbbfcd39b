// D = alpha * A * B^T, with block-scaled A and B. It is written to be read, not timed.
// A block of 128 threads takes 128 rows of each, and goes along K a tile of scales at a time.
#include "common/tmem.cuh"
#include "common/umma.cuh"
#include "instructions.cuh"

using Byte = unsigned char;

constexpr int A_SCALES = 0, B_SCALES = 4, RESULT = 128, COLUMNS = 256;  // columns of TMEM
constexpr int MMA_BYTES = 32;  // of each row, that one instruction takes

// Each thread copies its own row. A `Tile` counts along K in pairs of bytes.
template <int ROW_BYTES>
__device__ void stage(const Tile& tile, const Byte* row) {
  for (int byte = 0; byte < ROW_BYTES; byte += 16) {
    void* place = __cvta_shared_to_generic(tile.address(threadIdx.x, byte / 2));
    *static_cast<uint4*>(place) = *reinterpret_cast<const uint4*>(row + byte);
  }
}

__device__ inline unsigned long long describe(const Tile& tile, int step) {
  return matrix_descriptor(tile.unswizzled(0, step * MMA_BYTES / 2), tile.strides());
}

// The operands are padded to whole tiles, `tiles` of them along K. D is m by n, with no padding.
template <Format F>
__global__ void __launch_bounds__(TILE_ROWS)
gemm(const Byte* a, const Byte* a_scales, const Byte* b, const Byte* b_scales, float* d, int m,
     int n, int tiles, float alpha) {
  constexpr int ROW_BYTES = TILE_SCALES * GROUP<F> * BITS<F> / 8;  // under one tile of scales
  constexpr int STEPS = ROW_BYTES / MMA_BYTES;                // MMAs that share that tile
  __shared__ alignas(1024) Byte a_codes[TILE_ROWS * ROW_BYTES], b_codes[TILE_ROWS * ROW_BYTES];
  __shared__ alignas(128) Byte a_tile[TILE_BYTES], b_tile[TILE_BYTES];
  __shared__ MBarrier arrived, done;

  const Tile a_staged{shared_address(a_codes), TILE_ROWS, 0, 0};
  const Tile b_staged{shared_address(b_codes), TILE_ROWS, 0, 0};
  const size_t a_first = blockIdx.y * TILE_ROWS, b_first = blockIdx.x * TILE_ROWS;
  a_scales += scale_offset(a_first, 0, tiles), b_scales += scale_offset(b_first, 0, tiles);
  const int width = min(TILE_ROWS, (n - int(b_first) + 7) / 8 * 8);
  if (threadIdx.x == 0) arrived.init(1), done.init(1);
  const unsigned base = tmem::allocate(COLUMNS);

  for (int t = 0; t < tiles; ++t) {
    stage<ROW_BYTES>(a_staged, a + ((a_first + threadIdx.x) * tiles + t) * ROW_BYTES);
    stage<ROW_BYTES>(b_staged, b + ((b_first + threadIdx.x) * tiles + t) * ROW_BYTES);
    publish_to_tensor_cores();
    tmem::sync_block();

    if (threadIdx.x == 0) {
      arrived.arrive_and_expect(2 * TILE_BYTES);
      fetch_tile(a_tile, a_scales + TILE_BYTES * t, arrived);
      fetch_tile(b_tile, b_scales + TILE_BYTES * t, arrived);
      umma::wait(arrived, t % 2);

      tile_to_tmem(base + A_SCALES, a_tile);
      tile_to_tmem(base + B_SCALES, b_tile);
      for (int step = 0; step < STEPS; ++step) {  // no wait is needed after tcgen05.cp
        const int id = step * TILE_SCALES / STEPS;
        scaled_mma<F>(base + RESULT, describe(a_staged, step), describe(b_staged, step),
                      scaled_descriptor<F>(width, id), base + A_SCALES, base + B_SCALES,
                      /*accumulate=*/t + step > 0);
      }
      umma::commit(done);
    }
    umma::wait(done, t % 2);
  }

  __syncwarp();
  const size_t row = a_first + threadIdx.x;
  for (int first = 0; first < width; first += 8) {
    unsigned sums[8];
    tmem::Shape32x32b<8>::load(tmem::own_lanes(base) + RESULT + first, sums);
    tmem::wait_for_loads();
    for (int c = 0; c < 8; ++c) {
      const size_t column = b_first + first + c;
      if (row < m && column < n) d[row * n + column] = alpha * __uint_as_float(sums[c]);
    }
  }
  tmem::release(base, COLUMNS);
}
