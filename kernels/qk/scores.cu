// S = scale * Q * K^T, with bf16 operands and an fp32 result. It is written to be read, not timed.
// A block of 128 threads computes 128 queries by 64 keys: by tcgen05.mma on sm_100a, and by wgmma
// on sm_90a. All but the function `multiply` is the same for both.
#include <cuda_bf16.h>

#include "common/descriptors.cuh"
#include "common/operands.cuh"

constexpr int QUERIES = 128, KEYS = 64, THREADS = 128;
constexpr int K_STEP = 16;  // the depth of one instruction

using Bf16 = __nv_bfloat16;

// Rows past the end are zeros, so a ragged tile adds nothing.
template <int HD>
__device__ void stage(const Tile& tile, const Bf16* matrix, int valid_rows) {
  for (int i = threadIdx.x; i < tile.rows * HD; i += THREADS) {
    const int row = i / HD, k = i % HD;
    Bf16* place = static_cast<Bf16*>(__cvta_shared_to_generic(tile.address(row, k)));
    *place = row < valid_rows ? matrix[i] : Bf16{};
  }
}

#if __CUDA_ARCH__ >= 1000
#include "common/tmem.cuh"
#include "common/umma.cuh"

template <int HD, class Output>
__device__ void multiply(const Tile& q, const Tile& keys, Strides claimed, Output output) {
  __shared__ MBarrier done;
  if (threadIdx.x == 0) done.init(1);
  const unsigned d = tmem::allocate(KEYS);

  if (threadIdx.x == 0) {
    const unsigned instruction = instruction_descriptor(QUERIES, KEYS, q.mn_major, claimed.mn_major);
    for (int k = 0; k < HD; k += K_STEP) {
      const auto a = matrix_descriptor(q.unswizzled(0, k), q.strides());
      const auto b = matrix_descriptor(keys.unswizzled(0, k), claimed);
      umma::multiply(d, a, b, instruction, /*accumulate=*/k > 0);  // fresh TMEM is not zero
    }
    umma::commit(done);
  }
  umma::wait(done, 0);

  // Row m of the result is TMEM lane m, which thread m loads.
  for (int first = 0; first < KEYS; first += 32) {
    unsigned row[32];
    tmem::Shape32x32b<32>::load(tmem::own_lanes(d) + first, row);
    tmem::wait_for_loads();
    for (int c = 0; c < 32; ++c) output(threadIdx.x, first + c, __uint_as_float(row[c]));
  }
  tmem::release(d, KEYS);
}

#else
#include "common/wgmma.cuh"

template <int HD, class Output>
__device__ void multiply(const Tile& q, const Tile& keys, Strides claimed, Output output) {
  for (int first = 0; first < QUERIES; first += 64) {
    float d[32] = {};
    for (int k = 0; k < HD; k += K_STEP) {
      const auto a = matrix_descriptor(q.unswizzled(first, k), q.strides());
      const auto b = matrix_descriptor(keys.unswizzled(0, k), claimed);
      wgmma::begin();
      switch (2 * q.mn_major + claimed.mn_major) {
        case 0: wgmma::multiply<0, 0>(d, a, b); break;
        case 1: wgmma::multiply<0, 1>(d, a, b); break;
        case 2: wgmma::multiply<1, 0>(d, a, b); break;
        case 3: wgmma::multiply<1, 1>(d, a, b); break;
      }
      wgmma::commit_and_wait(d);
    }
    for (int i = 0; i < 32; ++i) output(first + wgmma::row(i), wgmma::column(i), d[i]);
  }
}
#endif

// Both tiles are stored as `swizzle` and `mn_major` say. To try out a wrong descriptor, `claim`
// replaces what the keys' descriptor says; it is null otherwise. `descriptors` gets Q's and K's.
template <int HD>
__global__ void __launch_bounds__(THREADS)
scores(const Bf16* q, const Bf16* k, float* s, int queries, int keys, float scale, int swizzle,
       int mn_major, const Strides* claim, unsigned long long* descriptors) {
  extern __shared__ char storage[];
  const unsigned start = (shared_address(storage) + 1023) & ~1023u;
  const Tile k_tile{start, KEYS, swizzle, mn_major};
  const Tile q_tile{start + KEYS * HD * 2, QUERIES, swizzle, mn_major};
  const Strides claimed = claim ? *claim : k_tile.strides();
  const int first_query = blockIdx.y * QUERIES, first_key = blockIdx.x * KEYS;

  stage<HD>(k_tile, k + size_t(first_key) * HD, keys - first_key);
  stage<HD>(q_tile, q + size_t(first_query) * HD, queries - first_query);
  publish_to_tensor_cores();
  __syncthreads();

  multiply<HD>(q_tile, k_tile, claimed, [=](int row, int column, float sum) {
    const int query = first_query + row, key = first_key + column;
    if (query < queries && key < keys) s[size_t(query) * keys + key] = scale * sum;
  });

  if (first_query + first_key + threadIdx.x == 0) {
    descriptors[0] = matrix_descriptor(q_tile.start, q_tile.strides());
    descriptors[1] = matrix_descriptor(k_tile.start, claimed);
  }
}
