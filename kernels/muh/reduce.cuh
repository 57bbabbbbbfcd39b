// Reduction at three levels of determinism. Float addition is not associative, so a sum's bits
// depend on its order, and the levels differ in how much of that order they fix.
#pragma once
#include <cub/block/block_reduce.cuh>
#include <cub/thread/thread_load.cuh>
#include "common.cuh"

template <class Pass, class Sum>
using BlockReduce = cub::BlockReduce<Sum, Pass::threads_per_block, Pass::reduce_algorithm>;

template <class Pass, class Sum>
using ReduceStorage = typename BlockReduce<Pass, Sum>::TempStorage;

// This block's share of the input, in thread 0. The items go from global memory to registers, and
// only one value a thread or warp passes through shared memory.
template <class Pass, class In, class Convert, class Op>
__device__ auto reduce_tiles(const In* in, long long size, Convert convert, Op op) {
  constexpr int THREADS = Pass::threads_per_block, ITEMS = Pass::items_per_thread;
  constexpr int WIDTH = ITEMS % Pass::vec_size ? 1 : Pass::vec_size, TILE = THREADS * ITEMS;
  using Load = Vector<In, WIDTH>;

  auto sum = Op::identity();
  long long start = blockIdx.x * static_cast<long long>(TILE);
  for (; start + TILE <= size; start += gridDim.x * static_cast<long long>(TILE)) {
    const Load* mine = reinterpret_cast<const Load*>(in + start) + threadIdx.x;
    Load loads[ITEMS / WIDTH];
#pragma unroll
    for (int i = 0; i < ITEMS / WIDTH; ++i) {
      loads[i] = cub::ThreadLoad<Pass::load_modifier>(mine + i * THREADS);
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) sum = op(sum, convert(loads[i / WIDTH].items[i % WIDTH]));
  }
#pragma unroll 1
  for (long long i = start + threadIdx.x; i < size; i += THREADS) sum = op(sum, convert(in[i]));

  using Sum = decltype(sum);
  return BlockReduce<Pass, Sum>(shared_storage<ReduceStorage<Pass, Sum>>()).Reduce(sum, op);
}

// not_guaranteed: one launch. The blocks add to the total in whichever order they finish.
template <class Pass, class In, class Sum>
__global__ __launch_bounds__(Pass::threads_per_block)
void sum_atomically(const In* in, long long size, Sum* total) {
  const Sum sum = reduce_tiles<Pass>(in, size, [](In x) { return Sum(x); }, Plus<Sum>{});
  if (threadIdx.x == 0) {
    cuda::atomic_ref<Sum, cuda::thread_scope_device>(*total).fetch_add(
        sum, cuda::memory_order_relaxed);
  }
}

// run_to_run: each block leaves a partial result, and a second launch of one block reduces those.
// The order is fixed by the policy and the grid, and the grid by the number of SMs.
template <class Pass, class In, class Sum, class Op>
__global__ __launch_bounds__(Pass::threads_per_block)
void reduce(const In* in, long long size, Sum* partials) {
  const Sum sum = reduce_tiles<Pass>(in, size, [](In x) { return Sum(x); }, Op{});
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

// gpu_to_gpu: add integers, for which the order cannot matter. A first reduction finds the input's
// range, and so a scale at which 2^31 of its numbers fit in 128 bits.
template <class Real>
struct Range {
  Real least, most;

  Range() = default;
  __device__ Range(Real least, Real most) : least(least), most(most) {}
  __device__ explicit Range(Real x) : Range(x, x) {}

  __device__ bool is_finite() const { return isfinite(least) && isfinite(most); }
  __device__ int fraction_bits() const {
    int exponent;
    frexp(double(fmax(-least, most)), &exponent);
    return 96 - exponent;
  }
};

template <class Real>
struct Widen {
  static __device__ Range<Real> identity() { return Range<Real>(0); }
  __device__ Range<Real> operator()(Range<Real> a, Range<Real> b) const {
    return {Min<Real>{}(a.least, b.least), Max<Real>{}(a.most, b.most)};
  }
};

template <class Pass, class In, class Real>
__global__ __launch_bounds__(Pass::threads_per_block)
void sum_as_integers(const In* in, long long size, const Range<Real>* range, __int128* partials) {
  const int bits = range->fraction_bits();
  const auto to_fixed_point = [bits](In x) { return __int128(ldexp(double(Real(x)), bits)); };
  const __int128 sum =
      reduce_tiles<Pass>(in, range->is_finite() ? size : 0, to_fixed_point, Plus<__int128>{});
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

template <class Pass, class Real>
__global__ __launch_bounds__(Pass::threads_per_block)
void round_sum(const __int128* partials, long long size, const Range<Real>* range, Real* total) {
  const __int128 sum =
      reduce_tiles<Pass>(partials, size, [](__int128 x) { return x; }, Plus<__int128>{});
  if (threadIdx.x != 0) return;
  // An infinity or a NaN decides the sum alone, and the range holds it.
  *total = range->is_finite() ? Real(ldexp(double(sum), -range->fraction_bits()))
                              : range->least + range->most;
}
