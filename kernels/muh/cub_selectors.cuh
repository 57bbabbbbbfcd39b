// The types with which CUB's selectors are asked about problems that muh describes in words.
#pragma once
#include <cub/version.cuh>
#include <cuda/functional>
#include <cuda/std/cstdint>
#include <cuda/std/functional>
#include <cuda/std/iterator>
#include <cuda/std/tuple>

template <int SIZE>
struct alignas(SIZE % 2 ? 1 : 2) Other {
  char bytes[SIZE];

  __device__ bool operator<(const Other&) const;
  __device__ Other operator+(const Other&) const;
};

// It cannot be moved by copying its bytes.
template <int SIZE>
struct Pinned : Other<SIZE> {
  __device__ Pinned(const Pinned&);
};

struct OtherOperation {
  template <class A, class B>
  __device__ A operator()(A, B) const;
};

// An iterator whose elements need not lie side by side.
template <class T>
struct Scattered {
  using iterator_category = cuda::std::random_access_iterator_tag;
  using value_type = T;
  using difference_type = long long;
  using pointer = T*;
  using reference = T&;
};

template <class Enum, class... Members>
__device__ constexpr int place_of(Enum value, Enum first, Members... rest) {
  if constexpr (sizeof...(rest) == 0) return value == first ? 0 : 1;
  else return value == first ? 0 : 1 + place_of(value, rest...);
}
