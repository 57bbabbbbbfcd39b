// Blackwell's MMA, and its loads and stores of Tensor Memory, for a block of 128 threads.
// A round is BATCH of them and a wait. With one, a round is its latency.
#include "common/tmem.cuh"
#include "common/umma.cuh"
#include "rows.cuh"
#include "stopwatch.cuh"

constexpr int M = 128, COLUMNS = 512, A_COLUMN = 256;

// Unlike `threadIdx.x == 0`, this tells the compiler that only one thread issues the MMAs.
__device__ inline bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// `row_words` has the rows of A, and then those of B. KIND is defined as text, such as "f16".
template <int BATCH, bool A_IN_TMEM>
__global__ void multiply(Lap* laps, int warm_rounds, int rounds, const unsigned* row_words, int n,
                         unsigned instruction, unsigned* product) {
  __shared__ MBarrier done;
  if (threadIdx.x == 0) done.init(1);
  const unsigned tile = fill_rows(row_words, M + n), d = tmem::allocate(COLUMNS);
  const auto a = rows_descriptor(tile), b = rows_descriptor(tile + M * ROW_BYTES);
  unsigned row[8], parity = 0;
  for (unsigned& word : row) word = row_words[threadIdx.x];
  tmem::Shape32x32b<8>::store(tmem::own_lanes(d) + A_COLUMN, row);
  tmem::wait_for_stores();
  tmem::sync_block();

  const bool is_first_warp = __shfl_sync(~0u, threadIdx.x / 32, 0) == 0;
  time_rounds(laps, warm_rounds, rounds, [&] {
    if (!is_first_warp || !elect_one()) return;
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {  // a round starts from zero, so that the sums are exact
#define MULTIPLY(a_operand)                                                                   \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0;"                                        \
               "  tcgen05.mma.cta_group::1.kind::" KIND " [%0], " a_operand ", %3, %4, p; }"  \
               :: "r"(d), "r"(d + A_COLUMN), "l"(a), "l"(b), "r"(instruction), "r"(i) : "memory")
      if constexpr (A_IN_TMEM) MULTIPLY("[%1]"); else MULTIPLY("%2");
    }
    umma::commit(done);
    umma::wait(done, parity);
    parity ^= 1;
  });
  tmem::sync_block();
  for (int column = 0; column < n; column += 8) {
    tmem::Shape32x32b<8>::load(tmem::own_lanes(d) + column, row);
    tmem::wait_for_loads();
    for (int i = 0; i < 8; ++i) product[threadIdx.x * n + column + i] = row[i];
  }
  tmem::release(d, COLUMNS);
}

// Each thread moves REPEAT registers with an instruction. `in` goes through TMEM to `out`.
template <int BATCH, int REPEAT, bool TIME_LOADS>
__global__ void move(Lap* laps, int warm_rounds, int rounds, const unsigned* in, unsigned* out) {
  const unsigned columns = tmem::allocate(COLUMNS), own = tmem::own_lanes(columns);
  const int first = threadIdx.x * BATCH * REPEAT;
  unsigned registers[BATCH][REPEAT];
  const auto store = [&] {
    for (int i = 0; i < BATCH; ++i) tmem::Shape32x32b<REPEAT>::store(own + i * REPEAT, registers[i]);
    tmem::wait_for_stores();
  };
  const auto load = [&] {
    for (int i = 0; i < BATCH; ++i) tmem::Shape32x32b<REPEAT>::load(own + i * REPEAT, registers[i]);
    tmem::wait_for_loads();
  };
#pragma unroll
  for (int i = 0; i < BATCH * REPEAT; ++i) registers[i / REPEAT][i % REPEAT] = in[first + i];
  if constexpr (TIME_LOADS) {
    store();
    for (auto& some : registers) for (unsigned& word : some) word = 0;
    time_rounds(laps, warm_rounds, rounds, load);
  } else {
    time_rounds(laps, warm_rounds, rounds, store);
    load();
  }
#pragma unroll
  for (int i = 0; i < BATCH * REPEAT; ++i) out[first + i] = registers[i / REPEAT][i % REPEAT];
  tmem::release(columns, COLUMNS);
}
