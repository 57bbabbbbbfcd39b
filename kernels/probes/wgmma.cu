// Each warpgroup issues BATCH wgmmas and waits for them. With one, a round is its latency.
// topics/probes/tensor.py defines N, and WGMMA with its ACCUMULATORS.
#include "common/wgmma.cuh"
#include "rows.cuh"
#include "stopwatch.cuh"

constexpr int M = 64;

// `row_words` has the rows of A, and then those of B.
template <int BATCH>
__global__ void __launch_bounds__(256, 1)
multiply(Lap* laps, int warm_rounds, int rounds, const unsigned* row_words, unsigned* product) {
  const unsigned tile = fill_rows(row_words, M + N);
  const auto a = rows_descriptor(tile), b = rows_descriptor(tile + M * ROW_BYTES);
  unsigned a_registers[4], d[N / 2] = {};
  // Volatile, or equal registers would be copied between the MMAs, which would then take turns.
  const volatile unsigned* a_rows = row_words;
  for (int i = 0; i < 4; ++i) a_registers[i] = a_rows[wgmma::row(2 * i)];

  time_rounds(laps, warm_rounds, rounds, [&] {
    wgmma::begin();
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {  // a round starts from zero, so that even FP8 sums are exact
      asm volatile(WGMMA : ACCUMULATORS(d)
                   : "l"(a), EACH_4("r", a_registers), "l"(b), "r"(unsigned(i > 0)));
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : ACCUMULATORS(d) :: "memory");
  });
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    product[(threadIdx.x / 128 * M + wgmma::row(i)) * N + wgmma::column(i)] = d[i];
  }
}
