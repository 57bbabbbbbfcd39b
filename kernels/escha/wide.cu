// The layer for many rows on Hopper, in three launches: arrange, gemm_wide and finish.
//
// With 64 rows, x is larger than the weights that it meets. So a block takes 256 output channels,
// x comes by the TMA, and wgmma reads it straight from shared memory. Each of the two warpgroups
// decodes its own 128 channels into registers, as the teams of gemm.cu do.
#include "common/descriptors.cuh"
#include "common/mbarrier.cuh"
#include "common/wgmma.cuh"
#include "hadamard.cuh"
#include "overlap.cuh"
#include "splits.cuh"
#include "strip.cuh"

constexpr int ROWS = 64, STAGES = 3;

// 64 values of k, which are four tiles, in rows of 128 bytes with wgmma's swizzle. A thread's strip
// is one tile, so the pairs of k are reordered: each 16 bytes have the same pair of all four tiles.
struct Panel { __half2 pairs[ROWS][8][4]; };
struct ArrangedRun { Panel panels[2]; };

// Launch a grid of (IC / 128, 16) and blocks of (32, 4). Rows that x lacks become zeros.
__global__ void arrange(const __half* x, ArrangedRun* arranged, const float* scale, int rows) {
  const int lane = threadIdx.x, k = blockIdx.x * RUN + 4 * lane, m = blockIdx.y * 4 + threadIdx.y;
  take_turn();
  const Half4* own = reinterpret_cast<const Half4*>(x + size_t(m) * gridDim.x * RUN + k);
  const Half4 values =
      rotate_input(m < rows ? *own : Half4{}, *reinterpret_cast<const float4*>(scale + k));
  auto& row = arranged[blockIdx.x].panels[lane / 16].pairs[m];
  const int pair = lane % 4 * 2, tile = lane / 4 % 4;
  row[pair ^ m % 8][tile] = values.low;
  row[(pair + 1) ^ m % 8][tile] = values.high;
}

__device__ inline void start_load(ArrangedRun& stage, const ArrangedRun& source, MBarrier& full) {
  full.arrive_and_expect(sizeof(stage));
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(shared_address(&stage)), "l"(&source), "n"(sizeof(stage)),
                  "r"(shared_address(&full)) : "memory");
}

// D += A * B^T, for 64 output channels in registers and 64 rows of x.
__device__ inline void multiply(float (&d)[32], const unsigned (&a)[4], unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
               "{" LIST_32 "}, {%33, %34, %35, %36}, %0, 1, 1, 1, 0;"
               : "+l"(b), EACH_32("+f", d) : EACH_4("r", a));
}

// While one warpgroup waits for the tensor core, the SM's other three decode.
template <class Strip>
__device__ inline void multiply(float (&sums)[2][32], const Strip& strip, const Panel& x) {
  const unsigned before = strip.word_before();
  const auto b = matrix_descriptor(shared_address(&x), Tile{0, ROWS, 128, 0}.strides());
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    unsigned a[4][4];  // in the order of multiply.cuh
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      a[i / 4][i % 4] = strip.pair(16 * (i / 4) + 2 * half + i % 2 * 4 + i / 2 % 2 * 8, before);
    }
    asm volatile("" : EACH_16("+r", &a[0][0]));  // all are written before the fence
    wgmma::begin();
#pragma unroll
    for (int i = 0; i < 4; ++i) multiply(sums[i / 2], a[i], b + 2 * (2 * half + i % 2));
    wgmma::commit_and_wait(sums[0]);
    asm volatile("" : EACH_32("+f", sums[1]));
  }
}

// Launch a grid of (OC / 256, splits) and blocks of (32, 8), with room for the stages and 1 KiB.
// `partials` is [splits][64][OC].
template <int BITS, int CODEBOOK, bool AND_A_HALF>
__global__ void __launch_bounds__(256, BITS <= 6 ? 2 : 1)
    gemm_wide(const ArrangedRun* x, const void* code, float* partials, int inputs, int outputs) {
  extern __shared__ char storage[];
  __shared__ MBarrier full[STAGES];
  auto* stages = reinterpret_cast<ArrangedRun*>(storage + -shared_address(storage) % 1024);
  const int lane = threadIdx.x, tile_columns = outputs / 16, runs = inputs / RUN;
  const int begin = runs * blockIdx.y / gridDim.y;
  const int count = runs * (blockIdx.y + 1) / gridDim.y - begin;
  const bool loads_x = threadIdx.x + threadIdx.y == 0;

  // This thread's strip in each panel. A warpgroup past the last channel repeats it, unseen.
  const int column = blockIdx.x * 16 + threadIdx.y * 2 + lane / 16, quarter = lane / 4 % 4;
  Strip<BITS, CODEBOOK, SHARED_SHIFTS, AND_A_HALF> next{};
  const size_t row_words = size_t(tile_columns) * 4 * next.WORDS;
  const unsigned* source = static_cast<const unsigned*>(code) + (8 * begin + lane % 4) * row_words +
                           (min(column, tile_columns - 1) * 4 + quarter) * next.WORDS;
  if (count) prefetch_to_l2(source);
  take_turn();
  if (count) next.load(source);
  if (loads_x) {
    for (MBarrier& barrier : full) barrier.init(1);
    publish_to_tensor_cores();  // the TMA must see the barriers too
    for (int i = 0; i < min(count, STAGES); ++i) start_load(stages[i], x[begin + i], full[i]);
  }
  __syncthreads();

  float sums[2][32] = {};
#pragma unroll 1
  for (int run = 0; run < count; ++run) {
    const int stage = run % STAGES;
    full[stage].wait(run / STAGES % 2);
#pragma unroll
    for (int panel = 0; panel < 2; ++panel) {
      const auto strip = next;
      source += 4 * row_words;
      if (panel == 0 || run + 1 < count) next.load(source);
      multiply(sums, strip, stages[stage].panels[panel]);
    }
    __syncthreads();  // everyone is done with the stage
    if (loads_x && run + STAGES < count) {
      start_load(stages[stage], x[begin + run + STAGES], full[stage]);
    }
  }

  if (column >= tile_columns) return;
  const size_t top = blockIdx.y * ROWS + lane % 4 * 2;
  float* row = partials + top * outputs + 16 * column + 2 * quarter;
#pragma unroll
  for (int i = 0; i < 32; i += 4, row += 8 * outputs) {
    for (int j = 0; j < 4; ++j) {
      *reinterpret_cast<float2*>(row + j % 2 * outputs + j / 2 * 8) = {sums[0][i + j], sums[1][i + j]};
    }
  }
}

// Launch a grid of (OC / 128, rows / 4) and blocks of (32, 4).
__global__ void finish(const float4* partials, Half4* y, const float4* scale, const Half4* bias,
                       int rows, int splits) {
  const int across = gridDim.x * 32, at = blockIdx.x * 32 + threadIdx.x;  // in fours of channels
  const int m = blockIdx.y * 4 + threadIdx.y;
  take_turn();
  if (m >= rows) return;
  const float4 factors = scale[at];
  const float4* first = partials + size_t(m) * across + at;
  const float4 total = hadamard(sum_in_order(first, splits, ROWS * across)) * factors;
  y[size_t(m) * across + at] = Half4::from(bias ? total + bias[at].widened() : total);
}
