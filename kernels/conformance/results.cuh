// Each conformance kernel appends its results, one row for each, one column for each thread.
#pragma once

struct Results {
  unsigned long long* next;
  __device__ explicit Results(unsigned long long* out) : next(out + id()) {}

  static __device__ unsigned in_block() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  static __device__ unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
  static __device__ unsigned id() {
    return in_block() + block_size() * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
  }

  template <class T> __device__ void add(T value) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    *next = bits;
    next += block_size() * gridDim.x * gridDim.y * gridDim.z;
  }
};

#define CONFORMANCE(name) __global__ void name(const unsigned* in, unsigned long long* out)
