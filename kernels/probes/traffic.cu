// What L2 and the atomic units can serve when every SM asks at once, and what a launch costs.
#include "stopwatch.cuh"

constexpr int THREADS = 1024, REQUESTS = 8;  // a thread's, in a round
enum Verb { LOAD, STORE, ADD };

// Neighbouring threads are `stride` words apart. Each block goes round `tiles` tiles of its own.
template <Verb VERB>
__global__ void __launch_bounds__(THREADS)
sweep(Lap* laps, int warm_rounds, int rounds, unsigned* words, int stride, int tiles,
      unsigned* sums) {
  int tile = 0;
  unsigned sum = 0;
  time_rounds(laps, warm_rounds, rounds, [&] {
    const size_t first = size_t(tile * gridDim.x + blockIdx.x) * REQUESTS * blockDim.x + threadIdx.x;
    unsigned values[REQUESTS];
#pragma unroll
    for (int i = 0; i < REQUESTS; ++i) {
      values[i] = VERB == LOAD ? __ldcg(words + (first + i * blockDim.x) * stride) : 1;
    }
#pragma unroll
    for (int i = 0; i < REQUESTS; ++i) {
      unsigned* word = words + (first + i * blockDim.x) * stride;
      if (VERB == STORE) *word = 2;
      if (VERB == ADD) atomicAdd(word, 1);
      sum += values[i];
    }
    tile = tile + 1 < tiles ? tile + 1 : 0;
  });
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

// Each thread adds to words that it draws at random from the first `count`, a power of two.
// It waits for each sum, or else the clock would stop with the additions still on their way.
template <class Number, bool IN_SHARED>
__global__ void __launch_bounds__(THREADS)
collide(Lap* laps, int warm_rounds, int rounds, Number* words, int count, Number amount,
        Number* seen) {
  __shared__ Number own[THREADS];
  own[threadIdx.x] = 0;
  unsigned state = blockIdx.x * THREADS + threadIdx.x;
  Number largest = 0;
  time_rounds(laps, warm_rounds, rounds, [&] {
    state = (state ^ state >> 15) * 0x2C1B3C6Du + 1;
    state = (state ^ state >> 12) * 0x297A2D39u;
    const unsigned place = state >> 10 & count - 1;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      largest = max(largest, atomicAdd((IN_SHARED ? own : words) + (place ^ i & count - 1), amount));
    }
  });
  __syncthreads();
  if (IN_SHARED && threadIdx.x < count) words[threadIdx.x] += own[threadIdx.x];
  seen[blockIdx.x * THREADS + threadIdx.x] = largest;
}

__global__ void nearly_empty(unsigned* blocks) {
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *blocks = gridDim.x;
}
