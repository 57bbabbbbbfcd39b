// What the muh kernels share. Each takes a policy as a type: a struct of constants.
#pragma once
#include <cuda/std/limits>
#include <cuda/std/type_traits>

template <class T>
using Limits = cuda::std::numeric_limits<T>;

// A kernel's shared memory is one struct. The launch supplies its sizeof as dynamic shared memory,
// so a policy that is too large still compiles, and can be refused with its true figures.
template <class Storage>
__device__ Storage& shared_storage() {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return *reinterpret_cast<Storage*>(shared_bytes);
}

// A policy with other threads and items.
template <class P, int THREADS, int ITEMS>
struct Reshaped : P {
  enum { threads_per_block = THREADS, items_per_thread = ITEMS };
};

// N neighbours, aligned so that one instruction moves up to 16 bytes of them.
template <class T, int N, int BYTES = sizeof(T) * N>
struct alignas(BYTES % 16 ? BYTES & -BYTES : 16) Vector {
  T items[N];
};

// Stands for a type that a policy knows only by its size, so that its fit can be checked.
template <int SIZE>
struct Blob {
  using Word = cuda::std::conditional_t<SIZE % 4 == 0, unsigned, unsigned char>;
  Word words[SIZE / sizeof(Word)];

  Blob() = default;
  __device__ Blob(int) : words{} {}
  __device__ Blob operator+(Blob other) const {
    for (int i = 0; i < SIZE / sizeof(Word); ++i) other.words[i] += words[i];
    return other;
  }
};

template <class T>
struct Plus {
  static __device__ T identity() { return 0; }
  __device__ T operator()(T a, T b) const { return a + b; }
};

// As in NumPy, a NaN wins. Unlike `a < b ? a : b`, fmin and fmax also order -0 and +0.
template <class T>
struct Min {
  static __device__ T identity() {
    return Limits<T>::has_infinity ? Limits<T>::infinity() : Limits<T>::max();
  }
  __device__ T operator()(T a, T b) const {
    return a != a || b != b ? Limits<T>::quiet_NaN() : T(min(a, b));
  }
};

template <class T>
struct Max {
  static __device__ T identity() {
    return Limits<T>::has_infinity ? -Limits<T>::infinity() : Limits<T>::min();
  }
  __device__ T operator()(T a, T b) const {
    return a != a || b != b ? Limits<T>::quiet_NaN() : T(max(a, b));
  }
};
