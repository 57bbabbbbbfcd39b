// Decoupled look-back (Merrill and Garland, 2016): a scan across blocks in one launch.
// A block posts its own tile's total at once. It then adds up the posts before its own, back to
// the first one that covers everything earlier, and posts such a prefix itself.
#pragma once
#include <cub/warp/warp_reduce.cuh>
#include "../common/patience.cuh"

enum class DelayKind {
  no_delay,
  fixed_delay,
  exponential_backoff,
  exponential_backoff_jitter,
  exponential_backoff_jitter_window,
  exponential_backon_jitter_window,
  exponential_backon_jitter,
  exponential_backon,
};

// The sleeps between looks at a post that has not come, which keep the pollers out of L2's way.
// Backing off doubles them. Backing on halves them, since the post must be getting nearer.
template <class Delay>
struct Sleeper {
  static constexpr unsigned LONGEST = 1'000'000;  // nanoseconds, which is all that nanosleep takes
  unsigned random = blockIdx.x + 1, length = Delay::delay;

  __device__ unsigned between(unsigned least, unsigned most) {
    random = random * 1664525 + 1013904223;
    return least + __umulhi(random, most - least + 1);
  }

  __device__ void sleep() {
    constexpr DelayKind KIND = Delay::kind;
    if (KIND == DelayKind::no_delay) return;
    if (KIND >= DelayKind::exponential_backon_jitter_window) length /= 2;
    switch (KIND) {
      case DelayKind::exponential_backoff_jitter:
      case DelayKind::exponential_backon_jitter: __nanosleep(between(0, length)); break;
      case DelayKind::exponential_backoff_jitter_window:
        __nanosleep(between(length, 2 * length)); break;
      case DelayKind::exponential_backon_jitter_window:
        __nanosleep(between(length / 2, length)); break;
      default: __nanosleep(length);
    }
    if (KIND >= DelayKind::exponential_backoff &&
        KIND <= DelayKind::exponential_backoff_jitter_window) length = min(2 * length, LONGEST);
  }
};

enum Status : unsigned { NOTHING_YET, TILE_ONLY, WHOLE_PREFIX };

// Each 64-bit word has a status and 32 bits of the value. They arrive together, so no fence is
// needed; and a value in several words is whole when their statuses agree. Posts start as zeros.
template <class T>
struct Post {
  static constexpr int WORDS = (sizeof(T) + 3) / 4;
  unsigned long long words[WORDS];

  __device__ void write(Status status, T value) {
    unsigned parts[WORDS] = {};
    memcpy(parts, &value, sizeof(T));
    for (int i = 0; i < WORDS; ++i) {
      const auto word = static_cast<unsigned long long>(status) << 32 | parts[i];
      asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" :: "l"(words + i), "l"(word) : "memory");
    }
  }

  __device__ Status read(T& value) const {
    unsigned parts[WORDS];
    Status status;
    for (int i = 0; i < WORDS; ++i) {
      unsigned long long word;
      asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(words + i) : "memory");
      parts[i] = word;
      status = i == 0 || status == word >> 32 ? Status(word >> 32) : NOTHING_YET;
    }
    memcpy(&value, parts, sizeof(T));
    return status;
  }
};

// cub::BlockScan calls this in its first warp, with the tile's total, for all that came before.
// Like CUB's own, it relies on blocks starting in the order of blockIdx.x.
template <class Delay, class T, class Op>
struct LookBack {
  Post<T>* posts;

  __device__ T operator()(T tile_total) {
    const int tile = blockIdx.x, lane = threadIdx.x;
    if (lane == 0) posts[tile].write(TILE_ONLY, tile_total);
    if (tile > 0) __nanosleep(Delay::l2_write_latency);  // the neighbours' posts are on their way

    T before = Op::identity();
    unsigned whole_prefixes = 0;
    for (int nearest = tile - 1; !whole_prefixes; nearest -= 32) {  // 32 tiles at a time
      T value = Op::identity();
      whole_prefixes = __ballot_sync(~0u, wait_for(nearest - lane, value) == WHOLE_PREFIX);
      const bool already_covered = whole_prefixes & ((1u << lane) - 1);
      typename cub::WarpReduce<T>::TempStorage unused;  // a full warp reduces by shuffles
      value = cub::WarpReduce<T>(unused).Reduce(already_covered ? Op::identity() : value, Op{});
      before = Op{}(value, before);
    }
    if (lane == 0) posts[tile].write(WHOLE_PREFIX, Op{}(before, tile_total));
    return before;
  }

  __device__ Status wait_for(int tile, T& value) const {
    Sleeper<Delay> sleeper;
    for (Patience patience;; patience.trap_if_spent()) {
      const Status status = tile < 0 ? WHOLE_PREFIX : posts[tile].read(value);
      if (__all_sync(~0u, status != NOTHING_YET)) return status;
      sleeper.sleep();
    }
  }
};
