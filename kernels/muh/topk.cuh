// The k largest keys, by radix select. Each pass counts one digit of the keys that are still in
// doubt, and so learns that digit of the k-th largest. A last pass gathers the winners.
#pragma once
#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include "common.cuh"

// Keys come as their bits. This maps them to unsigned ranks, with the best key at rank 0.
template <class Bits>
struct Order {
  Bits sign;      // its bit, or 0 for an unsigned type
  Bits infinity;  // its bits, or 0 for an integer type
  Bits reverse;   // all ones when the largest is best

  __device__ Bits rank(Bits key) const {
    if (!infinity) return key ^ sign ^ reverse;
    if (Bits(key & ~sign) > infinity) return ~reverse;  // NaN is largest, as in NumPy's sort
    return (key & sign ? ~key : key | sign) ^ reverse;
  }
};

// What is known so far. It starts as zeros.
struct Selection {
  unsigned long long prefix;  // the leading digits of the k-th best rank
  unsigned better;            // the keys that those digits already put ahead of it
  unsigned blocks_done, better_gathered, ties_gathered;
};

template <class P, class Bits>
struct TopKStorage {
  using Load = cub::BlockLoad<Bits, P::threads_per_block, P::items_per_thread, P::load_algorithm>;
  using Scan = cub::BlockScan<unsigned, P::threads_per_block, P::scan_algorithm>;
  static constexpr int BINS = 1 << P::bits_per_pass;

  unsigned counts[BINS];
  union {
    typename Load::TempStorage load;
    typename Scan::TempStorage scan;
  };
};

template <class P, class Bits, class Visit>
__device__ void for_each_key(const Bits* keys, long long size, Visit visit) {
  using Storage = TopKStorage<P, Bits>;
  constexpr int ITEMS = P::items_per_thread;
  constexpr long long TILE = P::threads_per_block * ITEMS;
  long long start = blockIdx.x * TILE;
  for (; start + TILE <= size; start += gridDim.x * TILE) {
    Bits mine[ITEMS];
    typename Storage::Load(shared_storage<Storage>().load).Load(keys + start, mine);
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) visit(mine[i], start + threadIdx.x * ITEMS + i);
    if (sizeof(typename Storage::Load::TempStorage) > 1) __syncthreads();
  }
#pragma unroll 1
  for (long long i = start + threadIdx.x; i < size; i += blockDim.x) visit(keys[i], i);
}

// The running total of the bins passes k in exactly one of them: that is the next digit.
template <class P, class Bits>
__device__ void choose_digit(const unsigned* counts, unsigned k, int low, Selection* selection) {
  using Storage = TopKStorage<P, Bits>;
  constexpr int EACH = (Storage::BINS + P::threads_per_block - 1) / P::threads_per_block;
  const int first = threadIdx.x * EACH, last = min(first + EACH, Storage::BINS);
  const unsigned settled = selection->better;

  unsigned ahead = 0;
  for (int bin = first; bin < last; ++bin) ahead += __ldcg(counts + bin);
  typename Storage::Scan(shared_storage<Storage>().scan).ExclusiveSum(ahead, ahead);
  __syncthreads();  // everyone has read `better`
  ahead += settled;
  for (int bin = first; bin < last && ahead < k; ++bin) {
    const unsigned count = __ldcg(counts + bin);
    if (ahead + count >= k) {
      selection->prefix |= static_cast<unsigned long long>(bin) << low;
      selection->better = ahead;
    }
    ahead += count;
  }
}

// The digit is the `width` bits from bit `low` up. `counts` starts as zeros.
template <class P, class Bits>
__global__ __launch_bounds__(P::threads_per_block)
void count_digits(const Bits* keys, long long size, Order<Bits> order, unsigned k, int low,
                  int width, unsigned* counts, Selection* selection) {
  auto& storage = shared_storage<TopKStorage<P, Bits>>();
  const unsigned bins = 1u << width;
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) storage.counts[bin] = 0;
  __syncthreads();

  const Bits prefix = selection->prefix;
  for_each_key<P>(keys, size, [&](Bits key, long long) {
    const Bits digit = (order.rank(key) ^ prefix) >> low;  // too large, unless the prefix matches
    if (digit < bins) atomicAdd(storage.counts + digit, 1);
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) {
    if (storage.counts[bin]) atomicAdd(counts + bin, storage.counts[bin]);
  }

  // The last block to finish sees everyone's counts.
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicInc(&selection->blocks_done, gridDim.x - 1) ==
                                            gridDim.x - 1;
  if (!__syncthreads_or(last)) return;
  __threadfence();
  choose_digit<P, Bits>(counts, k, low, selection);
}

// Keys that tie with the k-th take the remaining places, first come, first served.
template <class P, class Bits>
__global__ __launch_bounds__(P::threads_per_block)
void gather(const Bits* keys, long long size, Order<Bits> order, unsigned k, Selection* selection,
            Bits* winners, long long* indices) {
  const Bits threshold = selection->prefix;
  const unsigned better = selection->better;
  bool room_for_ties = true;
  for_each_key<P>(keys, size, [&](Bits key, long long index) {
    const Bits rank = order.rank(key);
    if (rank > threshold || (rank == threshold && !room_for_ties)) return;
    const unsigned place = rank < threshold ? atomicAdd(&selection->better_gathered, 1)
                                            : better + atomicAdd(&selection->ties_gathered, 1);
    if (place < k) winners[place] = key, indices[place] = index;
    else room_for_ties = false;
  });
}

// A winner's place is the number of winners ahead of it. That is k^2 work, spread over k warps.
template <class Bits>
__global__ void sort_winners(const Bits* keys, const long long* indices, Order<Bits> order,
                             unsigned k, Bits* sorted_keys, long long* sorted_indices) {
  const unsigned mine = blockIdx.x * blockDim.y + threadIdx.y;
  if (mine >= k) return;
  const Bits rank = order.rank(keys[mine]);
  const long long index = indices[mine];
  unsigned place = 0;
  for (unsigned other = threadIdx.x; other < k; other += 32) {
    const Bits other_rank = order.rank(keys[other]);
    place += other_rank < rank || (other_rank == rank && indices[other] < index);
  }
  for (int lanes = 16; lanes; lanes /= 2) place += __shfl_xor_sync(~0u, place, lanes);
  if (threadIdx.x == 0) sorted_keys[place] = keys[mine], sorted_indices[place] = index;
}
