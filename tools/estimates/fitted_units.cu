// Kernels that the model may be fitted to. Each leans on one or two units.
#include <cuda_fp16.h>
#include <mma.h>

#include "common/copies.cuh"

__device__ inline int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline float warp_sum(float value) {
  for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  return value;
}

__global__ void scale(const float* in, float* out, int from, int to) {
  out[thread() * to] = 2 * in[thread() * from];
}

__global__ void scale_in_loop(const float* in, float* out, int n) {
  for (int i = thread(); i < n; i += gridDim.x * blockDim.x) out[i] = 2 * in[i];
}

__global__ void triad(const float4* a, const float4* b, float4* out) {
  const float4 x = a[thread()], y = b[thread()];
  out[thread()] = {x.x + 3 * y.x, x.y + 3 * y.y, x.z + 3 * y.z, x.w + 3 * y.w};
}

__global__ void fill(float4* out) { out[thread()] = {1, 2, 3, float(thread())}; }

__global__ void gather(const float* table, const int* places, float* out) {
  out[thread()] = table[places[thread()]];
}

__global__ void scatter(float* table, const int* places, const float* in) {
  table[places[thread()]] = in[thread()];
}

__global__ void chase(const int* next, int* out, int hops) {
  int place = thread();
  for (int i = 0; i < hops; ++i) place = next[place];
  out[thread()] = place;
}

template <class Real>
__global__ void polynomial(Real* values, int degree) {
  const Real x = values[thread()];
  Real sum = 1;
  for (int i = 0; i < degree; ++i) sum = sum * x + Real(0.25);
  values[thread()] = sum;
}

__global__ void waves(const float* in, float* out) {
  float sum = 0;
  for (int i = 1; i <= 32; ++i) sum += __sinf(in[thread()] * i) * __expf(-in[thread()] * i);
  out[thread()] = sum;
}

__global__ void library_math(const float* in, float* out) {
  float x = in[thread()];
  for (int i = 0; i < 8; ++i) x = logf(2 + tanhf(x)) + sqrtf(1 + cosf(x));
  out[thread()] = x;
}

__global__ void hash(unsigned* out, int rounds) {
  unsigned x = thread();
  for (int i = 0; i < rounds; ++i) x = (x ^ x >> 15 ^ x << 7) * 0x2C1B3C6Du + i;
  out[thread()] = x;
}

__global__ void digits(long long* out, long long base) {
  long long rest = (thread() + 1) * 0x123456789ABLL, sum = 0;
  for (; rest; rest /= base) sum += rest % base;
  out[thread()] = sum;
}

__global__ void uneven(const int* lengths, float* out) {
  float x = thread();
  for (int i = 0; i < lengths[thread()]; ++i) x = i % 3 ? x * 0.5f + 1 : rsqrtf(x + 1);
  out[thread()] = x;
}

__global__ void rows_by_thread(const float* matrix, const float* vector, float* out, int width) {
  float sum = 0;
  for (int i = 0; i < width; ++i) sum += matrix[thread() * width + i] * vector[i];
  out[thread()] = sum;
}

__global__ void rows_by_warp(const float* matrix, const float* vector, float* out, int width) {
  const int row = thread() / 32;
  float sum = 0;
  for (int i = thread() % 32; i < width; i += 32) sum += matrix[row * width + i] * vector[i];
  sum = warp_sum(sum);
  if (thread() % 32 == 0) out[row] = sum;
}

__global__ void normalise_rows(const float* in, float* out, int width) {
  __shared__ float parts[32];
  in += blockIdx.x * width, out += blockIdx.x * width;
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += in[i] * in[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = sum;
  __syncthreads();
  const float factor = rsqrtf(warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? parts[threadIdx.x % 32] : 0));
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[i] = in[i] * factor;
}

__global__ void prefix_sums(const float* in, float* out) {
  __shared__ float sums[1024];
  sums[threadIdx.x] = in[thread()];
  for (int apart = 1; apart < blockDim.x; apart *= 2) {
    __syncthreads();
    const float earlier = threadIdx.x >= apart ? sums[threadIdx.x - apart] : 0;
    __syncthreads();
    sums[threadIdx.x] += earlier;
  }
  out[thread()] = sums[threadIdx.x];
}

__global__ void add_at(float* table, const int* places, const float* in) {
  atomicAdd(&table[places[thread()]], in[thread()]);
}

__global__ void add_rows(float* sums, const float* in, int width) {
  atomicAdd(&sums[thread() % width], in[thread()]);
}

__global__ void add_by_warp(float* total, const float* in) {
  const float sum = warp_sum(in[thread()]);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

template <class Number>
__global__ void add_in_shared(Number* out, const int* places, int n) {
  __shared__ Number table[1024];
  for (int i = threadIdx.x; i < 1024; i += blockDim.x) table[i] = 0;
  __syncthreads();
  for (int i = thread(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&table[places[i]], Number(i % 7));
  __syncthreads();
  out[thread()] = table[threadIdx.x];
}

__global__ void blur(const float* in, float* out, int width) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int down = 0; down < 5; ++down)
    for (int across = 0; across < 5; ++across) sum += in[(y + down) * (width + 32) + x + across];
  out[y * width + x] = sum;
}

__global__ void local_table(const int* places, float* out) {
  float table[32];
  for (int i = 0; i < 32; ++i) table[i] = i * threadIdx.x;
  for (int i = 0; i < 16; ++i) table[(places[thread()] + 5 * i) % 32] += i;
  out[thread()] = table[places[thread()] % 32];
}

template <int STAGES>
__global__ void staged_sum(const float4* in, float* out, int rounds) {
  __shared__ float4 ring[STAGES][128];
  float sum = 0;
  for (int i = 0; i < rounds + STAGES - 1; ++i) {
    if (i < rounds) async::copy(&ring[i % STAGES][threadIdx.x], &in[(blockIdx.x * rounds + i) * 128 + threadIdx.x]);
    async::commit();
    async::wait<STAGES - 1>();
    if (i >= STAGES - 1) sum += ring[(i + 1) % STAGES][threadIdx.x].x;
  }
  out[thread()] = sum;
}

// Each warp multiplies TILES by TILES tiles of 16 by 16, straight from global memory.
template <int TILES>
__global__ void warp_tiles(const half* a, const half* b, float* c, int n, int depth) {
  using namespace nvcuda::wmma;
  const int row = (blockIdx.y * 4 + threadIdx.x / 32) * 16 * TILES, column = blockIdx.x * 16 * TILES;
  fragment<matrix_a, 16, 16, 16, half, row_major> left[TILES];
  fragment<matrix_b, 16, 16, 16, half, col_major> right[TILES];
  fragment<accumulator, 16, 16, 16, float> sums[TILES * TILES];
  for (auto& each : sums) fill_fragment(each, 0);
  for (int k = 0; k < depth; k += 16) {
    for (int i = 0; i < TILES; ++i) {
      load_matrix_sync(left[i], a + (row + 16 * i) * depth + k, depth);
      load_matrix_sync(right[i], b + (column + 16 * i) * depth + k, depth);
    }
    for (int i = 0; i < TILES * TILES; ++i) mma_sync(sums[i], left[i / TILES], right[i % TILES], sums[i]);
  }
  for (int i = 0; i < TILES * TILES; ++i)
    store_matrix_sync(c + (row + i / TILES * 16) * n + column + i % TILES * 16, sums[i], n, mem_row_major);
}
