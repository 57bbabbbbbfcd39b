// How many loads an SM can serve. No load needs another's result, and 32 warps keep asking.
// Neighbouring threads read `stride` elements apart. Each adds up what it read, for the check.
#include "common/operands.cuh"
#include "stopwatch.cuh"
#if __CUDA_ARCH__ >= 900
#include "common/cluster.cuh"
#endif

constexpr int THREADS = 1024, GLOBAL_LOADS = 4, SHARED_LOADS = 16;  // a thread's, in a round
constexpr int SHARED_BYTES = 32768;

__device__ inline unsigned total(unsigned word) { return word; }
__device__ inline unsigned total(uint4 words) { return words.x + words.y + words.z + words.w; }

// Each block goes round `tiles` tiles of its own, and reads one in a round.
template <class Element, bool THROUGH_L1>
__global__ void __launch_bounds__(THREADS)
read_global(Lap* laps, int warm_rounds, int rounds, const unsigned* words, int stride, int tiles,
            unsigned* sums) {
  int tile = 0;
  unsigned sum = 0;
  time_rounds(laps, warm_rounds, rounds, [&] {
    const size_t first = size_t(blockIdx.x * tiles + tile) * GLOBAL_LOADS * THREADS + threadIdx.x;
#pragma unroll
    for (int load = 0; load < GLOBAL_LOADS; ++load) {
      const Element* element = (const Element*)words + (first + load * THREADS) * stride;
      sum += total(THROUGH_L1 ? __ldca(element) : __ldcg(element));
    }
    tile = tile + 1 < tiles ? tile + 1 : 0;
  });
  sums[blockIdx.x * THREADS + threadIdx.x] = sum;
}

// These loads are volatile, so that the same address is really read each time.
#define SHARED_LOAD(name, space)                                                        \
  struct name {                                                                         \
    static __device__ void load(unsigned& v, unsigned address) {                        \
      asm volatile("ld.volatile." space ".u32 %0, [%1];" : "=r"(v) : "r"(address));     \
    }                                                                                   \
    static __device__ void load(uint4& v, unsigned address) {                           \
      asm volatile("ld.volatile." space ".v4.u32 {%0, %1, %2, %3}, [%4];"               \
                   : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(address));        \
    }                                                                                   \
  };
SHARED_LOAD(Own, "shared")
SHARED_LOAD(Neighbours, "shared::cluster")

template <class Element, class Memory>
__device__ unsigned read_rounds(Lap* laps, int warm_rounds, int rounds, unsigned first, int stride) {
  const unsigned address = first + threadIdx.x * stride * sizeof(Element) % SHARED_BYTES;
  unsigned sum = 0;
  time_rounds(laps, warm_rounds, rounds, [&] {
#pragma unroll
    for (int load = 0; load < SHARED_LOADS; ++load) {
      Element element;
      Memory::load(element, address);
      sum += total(element);
    }
  });
  return sum;
}

__device__ inline unsigned* copy_to_shared(const unsigned* words) {
  extern __shared__ __align__(16) unsigned copy[];
  for (int i = threadIdx.x; i < SHARED_BYTES / 4; i += THREADS) copy[i] = words[i];
  return copy;
}

template <class Element>
__global__ void __launch_bounds__(THREADS)
read_shared(Lap* laps, int warm_rounds, int rounds, const unsigned* words, int stride,
            unsigned* sums) {
  const unsigned first = shared_address(copy_to_shared(words));
  sums[threadIdx.x] = read_rounds<Element, Own>(laps, warm_rounds, rounds, first, stride);
}

#if __CUDA_ARCH__ >= 900
// Block 0 reads the copy in block 1.
__global__ void __launch_bounds__(THREADS) __cluster_dims__(2)
read_neighbour(Lap* laps, int warm_rounds, int rounds, const unsigned* words, int stride,
               unsigned* sums) {
  const unsigned first = cluster::address_in(1, copy_to_shared(words));
  cluster::sync();
  if (cluster::rank() == 0) {
    sums[threadIdx.x] = read_rounds<uint4, Neighbours>(laps, warm_rounds, rounds, first, stride);
  }
  cluster::sync();
}
#endif
