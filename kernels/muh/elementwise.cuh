// transform and for_each do nothing but stream, so their speed is set by the bytes in flight. Both
// ask for all of a thread's items before they use the first.
#pragma once
#include "common.cuh"

template <int N, class T>
__device__ Vector<T, N> load_vector(const T* first, int index) {
  return reinterpret_cast<const Vector<T, N>*>(first)[index];
}

template <class Out, int N, class Function, class... In>
__device__ Vector<Out, N> apply(Function function, Vector<In, N>... in) {
  Vector<Out, N> out;
#pragma unroll
  for (int i = 0; i < N; ++i) out.items[i] = Out(function(in.items[i]...));
  return out;
}

template <class P, class Function, class Out, class... In>
__global__ __launch_bounds__(P::threads_per_block)
void transform(long long size, Out* out, const In*... in) {
  constexpr int THREADS = P::threads_per_block, ITEMS = P::items_per_thread;
  constexpr int WIDTH = ITEMS % P::vec_size ? 1 : P::vec_size, TILE = THREADS * ITEMS;
  const long long start = blockIdx.x * static_cast<long long>(TILE);
  if (start + TILE > size) {
#pragma unroll 1
    for (long long i = start + threadIdx.x; i < size; i += THREADS) out[i] = Out(Function{}(in[i]...));
    return;
  }
  Vector<Out, WIDTH> results[ITEMS / WIDTH];
#pragma unroll
  for (int i = 0; i < ITEMS / WIDTH; ++i) {
    results[i] = apply<Out>(Function{}, load_vector<WIDTH>(in + start, i * THREADS + threadIdx.x)...);
  }
#pragma unroll
  for (int i = 0; i < ITEMS / WIDTH; ++i) {
    reinterpret_cast<Vector<Out, WIDTH>*>(out + start)[i * THREADS + threadIdx.x] = results[i];
  }
}

// In place, one element a load, with neighbouring threads on neighbouring elements.
template <class P, class Function, class T, class Working>
__global__ __launch_bounds__(P::threads_per_block)
void for_each(long long size, T* values) {
  constexpr int THREADS = P::threads_per_block, ITEMS = P::items_per_thread;
  const long long first = blockIdx.x * static_cast<long long>(THREADS * ITEMS) + threadIdx.x;
  Working items[ITEMS];  // float, where T is a 16-bit float
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (first + i * THREADS < size) items[i] = values[first + i * THREADS];
  }
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const long long index = first + i * THREADS;
    if (index < size) Function{}(items[i], index), values[index] = items[i];
  }
}
