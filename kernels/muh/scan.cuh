// An inclusive scan in one pass: a block a tile, joined by decoupled look-back.
#pragma once
#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/iterator/cache_modified_input_iterator.cuh>
#include "common.cuh"
#include "look_back.cuh"

// A thread scans neighbouring items, but memory wants neighbouring threads on neighbouring items.
// So the whole tile is transposed through shared memory, on its way in and on its way out.
template <class P, class Sum>
union ScanStorage {
  using Load = cub::BlockLoad<Sum, P::threads_per_block, P::items_per_thread, P::load_algorithm>;
  using Scan = cub::BlockScan<Sum, P::threads_per_block, P::scan_algorithm>;
  using Store = cub::BlockStore<Sum, P::threads_per_block, P::items_per_thread, P::store_algorithm>;

  typename Load::TempStorage load;
  typename Scan::TempStorage scan;
  typename Store::TempStorage store;
};

template <class P, class In, class Sum, class Op>
__global__ __launch_bounds__(P::threads_per_block)
void scan(const In* in, long long size, Sum* out, Post<Sum>* posts) {
  using Storage = ScanStorage<P, Sum>;
  constexpr int TILE = P::threads_per_block * P::items_per_thread;
  auto& storage = shared_storage<Storage>();
  const long long start = blockIdx.x * static_cast<long long>(TILE);
  const int count = min(size - start, static_cast<long long>(TILE));

  Sum items[P::items_per_thread];
  const cub::CacheModifiedInputIterator<P::load_modifier, In> source(in + start);
  typename Storage::Load loader(storage.load);
  count == TILE ? loader.Load(source, items) : loader.Load(source, items, count, Op::identity());
  __syncthreads();

  LookBack<typename P::lookback_delay, Sum, Op> look_back{posts};
  typename Storage::Scan(storage.scan).InclusiveScan(items, items, Op{}, look_back);
  __syncthreads();

  typename Storage::Store storer(storage.store);
  count == TILE ? storer.Store(out + start, items) : storer.Store(out + start, items, count);
}
