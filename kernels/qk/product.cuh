// 128 queries by 64 keys on the tensor cores, for the 128 consumer threads. This is all that
// differs between Hopper and Blackwell. On both, a warp ends up with two runs of 16 rows.
#pragma once
#include "common/descriptors.cuh"

constexpr int QUERIES = 128, KEYS = 64, CONSUMERS = 128;
constexpr int K_STEP = 16;  // the depth of one instruction

__device__ inline unsigned long long descriptor(Tile tile, int row, int k) {
  return matrix_descriptor(tile.unswizzled(row, k), tile.strides());
}

#if __CUDA_ARCH__ >= 1000
#include "common/tmem.cuh"
#include "common/umma.cuh"

class Product {
  MBarrier* done;
  unsigned d, parity = 0, row[2][32];

 public:
  __device__ Product() {
    __shared__ MBarrier barrier;
    done = &barrier;
    if (threadIdx.x == 0) done->init(1);
    d = tmem::allocate(KEYS);
  }

  template <int HD>
  __device__ void multiply(Tile q, Tile keys) {
    // Every consumer must have loaded the last result before the MMA overwrites it.
    asm volatile("tcgen05.fence::before_thread_sync; bar.sync 1, %0;"
                 "tcgen05.fence::after_thread_sync;" :: "n"(CONSUMERS) : "memory");
    if (threadIdx.x == 0) {
      const unsigned shape = instruction_descriptor(QUERIES, KEYS, 0, 0);
      for (int k = 0; k < HD; k += K_STEP) {
        umma::multiply(d, descriptor(q, 0, k), descriptor(keys, 0, k), shape, k > 0);
      }
      umma::commit(*done);
    }
    umma::wait(*done, parity);
    parity ^= 1;
    __syncwarp();
    tmem::Shape32x32b<32>::load(tmem::own_lanes(d), row[0]);
    tmem::Shape32x32b<32>::load(tmem::own_lanes(d) + 32, row[1]);
    tmem::wait_for_loads();
  }

  template <class Visit>
  __device__ void for_each_pair(Visit visit) const {
#pragma unroll
    for (int c = 0; c < KEYS; c += 2) {
      const unsigned* pair = &row[c / 32][c % 32];
      visit(threadIdx.x, c, __uint_as_float(pair[0]), __uint_as_float(pair[1]));
    }
  }

  __device__ int first_row(int run) const { return threadIdx.x / 32 * 32 + 16 * run; }

  __device__ void finish() {
    __syncwarp();
    tmem::release(d, KEYS);
  }
};

#else
#include "common/wgmma.cuh"

class Product {
  float d[2][32];

  // The compiler must not move these registers' writes or uses across a fence or a wait.
  static __device__ void hold(float (&registers)[32]) { asm volatile("" : EACH_32("+f", registers)); }

 public:
  __device__ Product() { __syncthreads(); }

  template <int HD>
  __device__ void multiply(Tile q, Tile keys) {
#pragma unroll
    for (int i = 0; i < 64; ++i) d[i / 32][i % 32] = 0;
    hold(d[0]), hold(d[1]);
    wgmma::begin();
#pragma unroll
    for (int k = 0; k < HD; k += K_STEP) {
      wgmma::multiply<0, 0>(d[0], descriptor(q, 0, k), descriptor(keys, 0, k));
      wgmma::multiply<0, 0>(d[1], descriptor(q, 64, k), descriptor(keys, 0, k));
    }
    wgmma::commit_and_wait(d[0]);
    hold(d[1]);
  }

  template <class Visit>
  __device__ void for_each_pair(Visit visit) const {
#pragma unroll
    for (int i = 0; i < 64; i += 2) {
      const float* pair = &d[i / 32][i % 32];
      visit(i / 32 * 64 + wgmma::row(i % 32), wgmma::column(i % 32), pair[0], pair[1]);
    }
  }

  __device__ int first_row(int run) const { return 64 * run + threadIdx.x / 32 * 16; }

  __device__ void finish() {}
};
#endif
