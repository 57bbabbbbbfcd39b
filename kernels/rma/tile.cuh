// One-sided put and get of strided tiles between PEs. See docs/rma.md.
//
// Every PE has a heap, and an array has the same offset in each. So a pointer into this PE's heap,
// and a PE's number, name that PE's copy. All the heaps are mapped here, so a transfer is just
// loads and stores.
#pragma once
#include "../common/patience.cuh"
#include "copy.cuh"

namespace rma {

// Who shares a call. All of them must make it, with the same arguments.
enum Scope { thread, warp, block };

// A call that is refused moves nothing.
enum Status { ok, bad_pe, inverted_box, outside_heap, too_large, timed_out };

template <class T, int N>
struct Tensor {
  T* data;
  int strides[N];  // in elements
};

// The half-open box from `start` to `boundary`. It applies to both tensors.
template <int N>
struct Box {
  int start[N], boundary[N];
};

// Where a box lies in a tensor, in elements. Strides can be negative.
struct Reach {
  long long first, lowest, highest;
};

template <class T, int N>
__device__ Reach reach_of(Tensor<T, N> tensor, Box<N> box) {
  Reach reach = {};
  for (int d = 0; d < N; ++d) {
    const long long stride = tensor.strides[d];
    const long long first = stride * box.start[d], last = stride * (box.boundary[d] - 1);
    reach.first += first;
    reach.lowest += stride < 0 ? last : first;
    reach.highest += stride < 0 ? first : last;
  }
  return reach;
}

template <Scope SCOPE>
__device__ Team team() {
  const unsigned rank = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const unsigned size = blockDim.x * blockDim.y * blockDim.z;
  if (SCOPE == thread) return {0, 1};
  if (SCOPE == block) return {rank, size};
  return {rank % 32, min(size - rank / 32 * 32, 32u)};  // a block's last warp can be short
}

// Waits for the whole team, and says whether `vote` was true in any of them.
template <Scope SCOPE>
__device__ bool meet(bool vote = false) {
  if (SCOPE == thread) return vote;
  if (SCOPE == block) return __syncthreads_or(vote);
  const unsigned members = ~0u >> (32 - team<warp>().size);
  __syncwarp(members);
  return __any_sync(members, vote);
}

// On return, every PE can see all of the team's earlier puts. A fence covers only the stores of
// the thread that makes it, so each thread fences, and then they meet.
template <Scope SCOPE>
__device__ void quiet() {
  __threadfence_system();
  meet<SCOPE>();
}

// The team's earlier puts arrive before its later ones. For plain stores, that takes a quiet.
template <Scope SCOPE>
__device__ void fence() {
  quiet<SCOPE>();
}

// What a kernel gets for the argument `heap.world`.
class World {
  static constexpr int MAX_PES = 16;
  char *first_byte, *last_byte;  // of this PE's heap
  char* heaps[MAX_PES];          // null past the last PE

 public:
  __device__ int my_pe() const { return position_of(first_byte); }
  __device__ int n_pes() const { return position_of(nullptr); }

  // `to` on `pe` gets the box from `from` on this PE. On return, `from` may be changed again.
  template <Scope SCOPE, class T, class Source, int N>
  [[nodiscard]] __device__ Status put(Tensor<T, N> to, Tensor<Source, N> from, Box<N> box,
                                      int pe) const {
    return transfer<SCOPE>(to, from, box, pe, true);
  }

  // `to` on this PE gets the box from `from` on `pe`. On return, the whole team can read it.
  template <Scope SCOPE, class T, class Source, int N>
  [[nodiscard]] __device__ Status get(Tensor<T, N> to, Tensor<Source, N> from, Box<N> box,
                                      int pe) const {
    return transfer<SCOPE>(to, from, box, pe, false);
  }

  // Adds to `flag` on `pe`, once all of the team's earlier puts have arrived.
  template <Scope SCOPE>
  [[nodiscard]] __device__ Status signal(unsigned* flag, int pe, unsigned amount = 1) const {
    if (!exists(pe)) return bad_pe;
    if (!holds(flag)) return outside_heap;
    quiet<SCOPE>();
    if (team<SCOPE>().rank == 0) {
      asm volatile("red.release.sys.global.add.u32 [%0], %1;"
                   :: "l"(on_pe(flag, pe)), "r"(amount) : "memory");
    }
    return ok;
  }

  // Until this PE's `flag` reaches `least`. The team can then read what was put before the signal.
  template <Scope SCOPE>
  [[nodiscard]] __device__ Status wait_until(const unsigned* flag, unsigned least) const {
    if (!holds(flag)) return outside_heap;
    unsigned seen = least;
    if (team<SCOPE>().rank == 0) {
      const Patience patience;
      do {
        asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
      } while (seen < least && !patience.is_spent());
    }
    return meet<SCOPE>(seen < least) ? timed_out : ok;
  }

 private:
  __device__ int position_of(const char* heap) const {
    int pe = 0;
    while (pe < MAX_PES && heaps[pe] != heap) ++pe;
    return pe;
  }

  __device__ bool exists(int pe) const { return 0 <= pe && pe < MAX_PES && heaps[pe]; }

  template <class T>
  __device__ T* on_pe(T* local, int pe) const {
    return reinterpret_cast<T*>(heaps[pe] + (reinterpret_cast<const char*>(local) - first_byte));
  }

  // Counting in elements cannot overflow.
  template <class T>
  __device__ bool holds(const T* data, Reach reach = {}) const {
    const char* address = reinterpret_cast<const char*>(data);
    if (address < first_byte || address > last_byte || size_t(address) % sizeof(T)) return false;
    const long long before = size_t(address - first_byte) / sizeof(T);
    const long long after = size_t(last_byte + 1 - address) / sizeof(T);
    return -before <= reach.lowest && reach.highest < after;
  }

  template <Scope SCOPE, class T, class Source, int N>
  __device__ Status transfer(Tensor<T, N> to, Tensor<Source, N> from, Box<N> box, int pe,
                             bool is_put) const {
    static_assert(N == 1 || N == 2, "a tile has one or two dimensions");
    static_assert(16 % sizeof(T) == 0, "an element has 1, 2, 4, 8 or 16 bytes");

    if (!exists(pe)) return bad_pe;
    Axis axes[2] = {{1, 0, 0}, {1, 0, 0}};
    for (int d = 0; d < N; ++d) {
      if (box.start[d] < 0 || box.boundary[d] < box.start[d]) return inverted_box;
      axes[d] = {box.boundary[d] - box.start[d], to.strides[d], from.strides[d]};
    }
    const long long elements = axes[0].extent * static_cast<long long>(axes[1].extent);
    if (elements == 0) return ok;
    const Reach written = reach_of(to, box), read = reach_of(from, box);
    if (!holds(to.data, written) || !holds(from.data, read)) return outside_heap;
    if ((elements | (written.highest - written.lowest) | (read.highest - read.lowest)) >> 31) {
      return too_large;  // for the copy's 32-bit offsets
    }

    T* target = (is_put ? on_pe(to.data, pe) : to.data) + written.first;
    const T* source = (is_put ? from.data : on_pe(from.data, pe)) + read.first;
    meet<SCOPE>();  // the team may just have written the source, or be reading the destination
    copy_tile(target, source, axes[0], axes[1], team<SCOPE>());
    meet<SCOPE>();
    return ok;
  }
};

}  // namespace rma
