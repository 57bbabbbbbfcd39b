// Many copies of very different sizes. Small buffers are copied by threads and middling ones by a
// warp each. Large ones are queued for a second launch, which deals their tiles to whole blocks.
#pragma once
#include <cub/block/block_scan.cuh>
#include "common.cuh"
#include "look_back.cuh"

using Byte = unsigned char;

// A team of threads copies 16 bytes a thread at a time, however the two ends are aligned.
template <int TEAM, int IN_FLIGHT>
__device__ void copy_bytes(Byte* to, const Byte* from, int size, int rank) {
  // Stores are aligned, so a skewed source is read as whole words and shifted. Those words reach
  // up to 3 bytes further each way, and the head and tail are left long enough to cover that.
  const int skew = (size_t(from) - size_t(to)) % 4, margin = skew ? 3 : 0;
  const int head = min(margin + int(-size_t(to + margin) % 16), size);
  const int vectors = max(size - head - margin, 0) / 16, tail = head + 16 * vectors;

  const auto* words = reinterpret_cast<const unsigned*>(from + head - skew);
  const auto load = [&](int vector) {
    const unsigned* w = words + 4 * vector;
    if (size_t(from + head) % 16 == 0) return __ldg(reinterpret_cast<const uint4*>(w));
    const unsigned v[] = {__ldg(w), __ldg(w + 1), __ldg(w + 2), __ldg(w + 3), skew ? __ldg(w + 4) : 0};
    const auto word = [&](int i) { return __funnelshift_r(v[i], v[i + 1], 8 * skew); };
    return uint4{word(0), word(1), word(2), word(3)};
  };
  // Each end is under 32 bytes. They are asked for first, so that all the loads overlap.
  const int in_head = rank, in_tail = tail + rank;
  const Byte first = in_head < head ? from[in_head] : 0, last = in_tail < size ? from[in_tail] : 0;
#pragma unroll 1
  for (int vector = rank; vector < vectors; vector += TEAM * IN_FLIGHT) {
    uint4 loaded[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (vector + i * TEAM < vectors) loaded[i] = load(vector + i * TEAM);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (vector + i * TEAM < vectors) reinterpret_cast<uint4*>(to + head)[vector + i * TEAM] = loaded[i];
    }
  }
  if (in_head < head) to[in_head] = first;
  if (in_tail < size) to[in_tail] = last;
}

// The last of `count` rising numbers that is at most `wanted`.
__device__ inline int last_at_most(const unsigned* starts, int count, unsigned wanted) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (starts[middle] <= wanted ? low : high) = middle;
  }
  return low;
}

template <class P>
struct SmallStorage {
  using Scan = cub::BlockScan<unsigned, P::threads_per_block>;
  static constexpr int BUFFERS = P::threads_per_block * P::buffers_per_thread;

  const Byte* from[BUFFERS];
  Byte* to[BUFFERS];
  int size[BUFFERS];  // 0 once a buffer has been queued
  unsigned first_chunk[BUFFERS];
  typename Scan::TempStorage scan;
};

// Lists the large buffers in `queue`, and the tiles before each one in `first_tile`.
template <class P>
__device__ void queue_large(const int (&sizes)[P::buffers_per_thread], unsigned first,
                            Post<unsigned>* posts, unsigned* queue, unsigned* first_tile) {
  using Scan = typename SmallStorage<P>::Scan;
  auto& storage = shared_storage<SmallStorage<P>>();
  const auto tiles_of = [](unsigned size) {
    return size > P::block_level_threshold ? (size - 1) / P::block_level_tile_size + 1 : 0;
  };
  unsigned place = 0, tile = 0;
  for (int size : sizes) place += tiles_of(size) > 0, tile += tiles_of(size);

  LookBack<typename P::buffer_lookback_delay, unsigned, Plus<unsigned>> buffers_before{posts};
  Scan(storage.scan).ExclusiveSum(place, place, buffers_before);
  __syncthreads();
  LookBack<typename P::block_lookback_delay, unsigned, Plus<unsigned>> tiles_before{posts + gridDim.x};
  Scan(storage.scan).ExclusiveSum(tile, tile, tiles_before);

#pragma unroll
  for (int i = 0; i < P::buffers_per_thread; ++i) {
    if (!tiles_of(sizes[i])) continue;
    queue[place] = first + i, first_tile[place++] = tile;
    tile += tiles_of(sizes[i]);
  }
  // The very last thread closes the list. Its length goes just before it.
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1) {
    first_tile[place] = tile, queue[-1] = place;
  }
}

// Thread tier: the buffers are cut into chunks, which are dealt out evenly.
template <class P>
__device__ void copy_by_threads(const int (&sizes)[P::buffers_per_thread]) {
  constexpr int EACH = P::buffers_per_thread, CHUNK = P::bytes_per_thread;
  auto& storage = shared_storage<SmallStorage<P>>();
  unsigned chunks[EACH], total;
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const bool small = sizes[i] <= min(P::warp_level_threshold, P::block_level_threshold);
    chunks[i] = small ? (sizes[i] + CHUNK - 1) / CHUNK : 0;
  }
  typename SmallStorage<P>::Scan(storage.scan).ExclusiveSum(chunks, chunks, total);
#pragma unroll
  for (int i = 0; i < EACH; ++i) storage.first_chunk[threadIdx.x * EACH + i] = chunks[i];
  __syncthreads();

  for (unsigned chunk = threadIdx.x; chunk < total; chunk += blockDim.x) {
    const int buffer = last_at_most(storage.first_chunk, SmallStorage<P>::BUFFERS, chunk);
    const int start = (chunk - storage.first_chunk[buffer]) * CHUNK;
    const int count = storage.size[buffer] - start;
    const Byte* from = storage.from[buffer] + start;
    Byte bytes[CHUNK], *to = storage.to[buffer] + start;
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) if (i < count) bytes[i] = from[i];
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) if (i < count) to[i] = bytes[i];
  }
}

// `posts` is two zeros a block. `queue` has room for every buffer after its length, at [0].
template <class P>
__global__ __launch_bounds__(P::threads_per_block)
void copy_small(const Byte* const* sources, Byte* const* destinations, const int* sizes,
                unsigned count, Post<unsigned>* posts, unsigned* queue, unsigned* first_tile) {
  constexpr int EACH = P::buffers_per_thread;
  auto& storage = shared_storage<SmallStorage<P>>();
  const unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) * EACH;
  int mine[EACH];
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const int slot = threadIdx.x * EACH + i;
    mine[i] = first + i < count ? sizes[first + i] : 0;
    storage.size[slot] = mine[i] > P::block_level_threshold ? 0 : mine[i];
    if (mine[i]) storage.from[slot] = sources[first + i], storage.to[slot] = destinations[first + i];
  }
  queue_large<P>(mine, first, posts, queue + 1, first_tile);
  __syncthreads();
  copy_by_threads<P>(mine);

  // Warp tier.
  for (int slot = threadIdx.x / 32; slot < SmallStorage<P>::BUFFERS; slot += blockDim.x / 32) {
    if (storage.size[slot] <= P::warp_level_threshold) continue;
    copy_bytes<32, 4>(storage.to[slot], storage.from[slot], storage.size[slot], threadIdx.x % 32);
  }
}

// Block tier: each block takes an equal run of tiles, so it searches the queue only once.
template <class P, int TILE>
__global__ __launch_bounds__(P::threads_per_block)
void copy_large(const Byte* const* sources, Byte* const* destinations, const int* sizes,
                const unsigned* queue, const unsigned* first_tile) {
  const unsigned queued = *queue++;
  const unsigned long long tiles = first_tile[queued];
  const unsigned end = tiles * (blockIdx.x + 1) / gridDim.x;
  unsigned tile = tiles * blockIdx.x / gridDim.x;
  for (int place = last_at_most(first_tile, queued, tile); tile < end; ++place) {
    const unsigned buffer = queue[place], stop = min(end, first_tile[place + 1]);
    const long long start = (tile - first_tile[place]) * static_cast<long long>(TILE);
    const int size = min(sizes[buffer] - start, (stop - tile) * static_cast<long long>(TILE));
    copy_bytes<P::threads_per_block, (P::bytes_per_thread + 15) / 16>(
        destinations[buffer] + start, sources[buffer] + start, size, threadIdx.x);
    tile = stop;
  }
}
