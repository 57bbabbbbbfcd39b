// The decode GEMM, and with scales the whole layer: y = had(had(x * in) @ W) * out + bias.
//
// A block takes 128 output channels and a share of the input channels. Its eight warps form four
// teams side by side, 32 channels each, and a team's two warps take the two halves of each run of
// 128 inputs. Weights go from global memory to the tensor core through registers alone.
#include <cuda_bf16.h>

#include "bytes.cuh"
#include "hadamard.cuh"
#include "multiply.cuh"
#include "overlap.cuh"
#include "splits.cuh"

constexpr int WARPS = 8;
constexpr int PAD = 8;  // halves after each staged row, so that two rows use different banks

enum OutputType { F32, F16, BF16 };

struct Shape {
  int rows, inputs, outputs;  // M, IC and OC
  int in_flight;              // tiles that a thread asks for whenever it has to wait for x
  int output_type;
};

// Copies runs of x to shared memory, 16 bytes a thread, with four loads under way together.
template <int ROW_GROUPS, int STRIDE>
__device__ inline void stage(__half* staged, const __half* x, const Shape& shape, int first_k,
                             int runs) {
  constexpr int DOWN = (ROW_GROUPS + 1) / 2, ALONG = 4 / DOWN;
  const int top = threadIdx.y * 2 + threadIdx.x / 16;
#pragma unroll 1
  for (int left = threadIdx.x % 16 * 8; left < runs * RUN; left += ALONG * RUN) {
    uint4 pieces[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int m = top + i % DOWN * 16, k = left + i / DOWN * RUN;
      if (m < shape.rows && k < runs * RUN && first_k + k < shape.inputs) {
        pieces[i] = *reinterpret_cast<const uint4*>(x + m * shape.inputs + first_k + k);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int m = top + i % DOWN * 16, k = left + i / DOWN * RUN;
      if (m < 8 * ROW_GROUPS && k < runs * RUN)
        *reinterpret_cast<uint4*>(staged + m * STRIDE + k) = pieces[i];
    }
  }
}

// The same, rotating each run on the way. A warp takes every eighth run.
template <int STRIDE>
__device__ inline void stage_rotated(__half* staged, const __half* x, const float* scale,
                                     const Shape& shape, int first_k, int runs) {
#pragma unroll 1
  for (int k = threadIdx.y * RUN + 4 * threadIdx.x; k < runs * RUN; k += WARPS * RUN) {
    const float4 factors = *reinterpret_cast<const float4*>(scale + first_k + k);
#pragma unroll 1
    for (int m = 0; m < shape.rows; ++m) {
      const Half4 values = *reinterpret_cast<const Half4*>(x + m * shape.inputs + first_k + k);
      *reinterpret_cast<Half4*>(staged + m * STRIDE + k) = rotate_input(values, factors);
    }
  }
}

// One pointer is both the loop's counter and the address, as every instruction here counts.
template <class T, class Visit>
__device__ inline void for_each_run(const T* first, int count, int step, Visit visit) {
#pragma unroll 1
  for (const T* run = first; run != first + count * step; run += step) visit(run);
}

// Adds up each team's two warps in shared memory, as totals[row][output channel].
template <int ROW_GROUPS>
__device__ inline void combine(float* totals, const float (&sums)[ROW_GROUPS][2][4], int rows) {
  const int lane = threadIdx.x, column = threadIdx.y % 4 * 32 + lane / 16 * 16 + lane / 4 % 4 * 2;
  for (int half = 0; half < 2; ++half) {
    __syncthreads();
    if (threadIdx.y / 4 != half) continue;
#pragma unroll
    for (int i = 0; i < 4 * ROW_GROUPS; ++i) {
      const int m = i / 4 * 8 + lane % 4 * 2 + i % 2;
      if (m >= rows) continue;
      float2& total = *reinterpret_cast<float2*>(totals + m * RUN + column + i / 2 % 2 * 8);
      const float2 earlier = half ? total : float2{};
      total = {earlier.x + sums[i / 4][0][i % 4], earlier.y + sums[i / 4][1][i % 4]};
    }
  }
  __syncthreads();
}

__device__ inline void store(void* y, size_t index, float4 v, int type) {
  if (type == F32) static_cast<float4*>(y)[index / 4] = v;
  if (type == F16) static_cast<Half4*>(y)[index / 4] = Half4::from(v);
  if (type == BF16) {
    static_cast<__nv_bfloat162*>(y)[index / 2] = __floats2bfloat162_rn(v.x, v.y);
    static_cast<__nv_bfloat162*>(y)[index / 2 + 1] = __floats2bfloat162_rn(v.z, v.w);
  }
}

// As many as leave each thread the registers that it needs.
__host__ __device__ constexpr int resident_blocks(int bits, int codebook, int groups, int decoding) {
  if (decoding == BYTES) return bits <= 6 ? 4 : 3;
  const int most_bits = codebook == MUL1 && groups == 1 ? 6 : 3;
  return groups <= 2 && bits <= most_bits ? 3 : 2;
}

// Launch a grid of (OC / 128, splits) and blocks of (32, 8). x has up to 8 * ROW_GROUPS rows,
// and shared memory holds that many rows of STAGED_RUNS runs and their padding, or their digits.
// Without `scale_in` or `scale_out`, that side is not rotated. `arrivals` must start as zeros.
template <int BITS, int CODEBOOK, int ROW_GROUPS, int STAGED_RUNS, int DECODING,
          bool AND_A_HALF = false>
__global__ void __launch_bounds__(32 * WARPS, resident_blocks(BITS, CODEBOOK, ROW_GROUPS, DECODING))
    gemm(const __half* x, const void* code, void* y, const float* scale_in, const float* scale_out,
         const __half* bias, float4* partials, unsigned* arrivals, Shape shape) {
  extern __shared__ float4 shared[];
  // Signed division takes more instructions, which a short block notices.
  __builtin_assume(shape.inputs > 0 && shape.outputs > 0 && threadIdx.x < 32 && threadIdx.y < WARPS);
  const int lane = threadIdx.x, tile_rows = shape.inputs / 16, tile_columns = shape.outputs / 16;
  const int runs = (shape.inputs + RUN - 1) / RUN;
  const int begin = runs * blockIdx.y / gridDim.y, end = runs * (blockIdx.y + 1) / gridDim.y;

  // This thread's strip in each run: its tile's row and column, and which quarter of the tile.
  const int row = threadIdx.y / 4 * 4 + lane % 4, quarter = lane / 4 % 4;
  const int column = min(blockIdx.x * 8 + threadIdx.y % 4 * 2 + lane / 16, tile_columns - 1);
  Strip<BITS, CODEBOOK, DECODING, AND_A_HALF> next{};
  const unsigned run_words = 8 * tile_columns * 4 * next.WORDS;
  const unsigned* source = static_cast<const unsigned*>(code) + size_t(begin) * run_words +
                           (size_t(row) * tile_columns + column) * 4 * next.WORDS +
                           quarter * next.WORDS;
  // Past the last tile, x is zero, so whatever the strip still holds will do.
  int unread = min(end, (tile_rows - row + 7) / 8) - begin;
  const auto load_next = [&] {
    if (unread > 0) next.load(source);
    source += run_words, --unread;
  };
  // The next strip waits in registers, and any further ones in L2.
  const auto prefetch = [&](int count) {
#pragma unroll 1
    for (int i = 0; i < min(count, unread); ++i) prefetch_to_l2(source + size_t(i) * run_words);
  };

  prefetch(shape.in_flight);
  // The weights that stream through L2 push the scales out of it from one call to the next.
  const int channel = blockIdx.x * RUN + 4 * lane, own_k = (begin + threadIdx.y) * RUN + 4 * lane;
  if (scale_in && own_k < shape.inputs) prefetch_to_l2(scale_in + own_k);
  if (scale_out && threadIdx.y == 0) prefetch_to_l2(scale_out + channel);
  take_turn();
  load_next();

  float sums[ROW_GROUPS][2][4] = {};
  __half* staged = reinterpret_cast<__half*>(shared);
  DigitRun* digits = reinterpret_cast<DigitRun*>(shared);  // in its place, for BYTES
  constexpr int STRIDE = STAGED_RUNS * RUN + PAD;
  for (int first = begin; first < end; first += STAGED_RUNS) {
    const int count = min(STAGED_RUNS, end - first);
    if (first != begin) {
      prefetch(shape.in_flight - 1);
      __syncthreads();
    }
    if constexpr (DECODING == BYTES) {
      stage_digits(digits, x, scale_in, shape.inputs, first * RUN, count);
    } else if (scale_in) {
      stage_rotated<STRIDE>(staged, x, scale_in, shape, first * RUN, count);
    } else {
      stage<ROW_GROUPS, STRIDE>(staged, x, shape, first * RUN, count);
    }
    __syncthreads();
    if constexpr (DECODING == BYTES) {
      int digit_sums[2][4] = {};
      for_each_run(digits->own_part(), count, sizeof(DigitRun) / sizeof(uint4), [&](const uint4* x) {
        const auto strip = next;
        load_next();
        multiply_bytes(digit_sums, strip, x);
      });
      add_digits(sums[0], digit_sums, digits, count);
    } else {
      for_each_run(staged + row * 16, count, RUN, [&](const __half* x) {
        const auto strip = next;
        load_next();
        multiply(sums, strip, x, STRIDE);
      });
    }
  }

  const float4 factors = scale_out ? *reinterpret_cast<const float4*>(scale_out + channel) : float4{};
  const int rows = DECODING == BYTES ? 1 : shape.rows;
  combine(reinterpret_cast<float*>(shared), sums, rows);
  partials += size_t(blockIdx.x) * gridDim.y * rows * 32;
  if (gridDim.y > 1 && !is_last_to_arrive(shared, partials, arrivals, rows)) return;

#pragma unroll 1
  for (int m = threadIdx.y; m < rows; m += WARPS) {
    const int own = m * 32 + lane;
    float4 total = gridDim.y > 1 ? sum_in_order(partials + own, gridDim.y, rows * 32) : shared[own];
    if (scale_out) total = hadamard(total) * factors;
    if (bias) total = total + reinterpret_cast<const Half4*>(bias + channel)->widened();
    const size_t index = size_t(m) * shape.outputs + channel;
    if (channel < shape.outputs) store(y, index, total, shape.output_type);
  }
}

// With many rows, rotating x once is cheaper than in every block. A warp takes each run.
__global__ void rotate(const __half* x, __half* rotated, const float* scale, int rows, int inputs) {
  const int k = blockIdx.x * RUN + 4 * threadIdx.x, m = blockIdx.y * blockDim.y + threadIdx.y;
  take_turn();
  if (m >= rows) return;
  const size_t index = (size_t(m) * inputs + k) / 4;
  reinterpret_cast<Half4*>(rotated)[index] = rotate_input(
      reinterpret_cast<const Half4*>(x)[index], *reinterpret_cast<const float4*>(scale + k));
}
