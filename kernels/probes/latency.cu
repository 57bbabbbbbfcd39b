// How long a load takes. Each load's result is the next one's address, so no two can overlap.
#include "common/operands.cuh"
#include "stopwatch.cuh"
#if __CUDA_ARCH__ >= 900
#include "common/cluster.cuh"
#endif

constexpr int HOPS = 16;  // in a round

// The obvious way, which is wrong.
__global__ void naive(Lap* lap, const unsigned* in, unsigned* out) {
  const long long start = clock64();
  const unsigned value = *(const volatile unsigned*)in;
  const long long end = clock64();
  *out = value;
  *lap = {start, end};
}

struct alignas(128) Line {  // one to a cache line, so that no hop fetches another's
  const Line* next;
  unsigned next_index;
};

// `next` is one cycle through all the lines, in a random order.
__global__ void link(Line* lines, const unsigned* next, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) lines[i].next = lines + next[i], lines[i].next_index = next[i];
}

__global__ void chase(Lap* laps, int warm_rounds, int rounds, const Line* lines, unsigned* last) {
  const Line* line = lines;
  time_rounds(laps, warm_rounds, rounds, [&] {
#pragma unroll
    for (int hop = 0; hop < HOPS; ++hop) asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(line));
  });
  *last = line - lines;
}

// The same with `i = next[i]`, which also times the sum that turns an index into an address.
__global__ void chase_by_index(Lap* laps, int warm_rounds, int rounds, const Line* lines,
                               unsigned* last) {
  unsigned index = threadIdx.x;
  time_rounds(laps, warm_rounds, rounds, [&] {
#pragma unroll
    for (int hop = 0; hop < HOPS; ++hop) index = __ldca(&lines[index].next_index);
  });
  *last = index;
}

__global__ void chase_shared(Lap* laps, int warm_rounds, int rounds, const unsigned* next,
                             unsigned count, unsigned* last) {
  extern __shared__ unsigned words[];
  const unsigned first = shared_address(words);
  for (unsigned i = 0; i < count; ++i) words[i] = first + 4 * next[i];
  unsigned word = first;
  time_rounds(laps, warm_rounds, rounds, [&] {
#pragma unroll
    for (int hop = 0; hop < HOPS; ++hop) {
      asm volatile("ld.shared.u32 %0, [%0];" : "+r"(word) :: "memory");
    }
  });
  *last = (word - first) / 4;
}

#if __CUDA_ARCH__ >= 900
// Block 1 holds the words, and block 0 chases them.
__global__ void __cluster_dims__(2)
chase_neighbour(Lap* laps, int warm_rounds, int rounds, const unsigned* next, unsigned count,
                unsigned* last) {
  extern __shared__ unsigned words[];
  const unsigned first = cluster::address_in(1, words);
  for (unsigned i = 0; i < count; ++i) words[i] = first + 4 * next[i];
  cluster::sync();
  if (cluster::rank() == 0) {
    unsigned word = first;
    time_rounds(laps, warm_rounds, rounds, [&] {
#pragma unroll
      for (int hop = 0; hop < HOPS; ++hop) {
        asm volatile("ld.shared::cluster.u32 %0, [%0];" : "+r"(word) :: "memory");
      }
    });
    *last = (word - first) / 4;
  }
  cluster::sync();
}
#endif
