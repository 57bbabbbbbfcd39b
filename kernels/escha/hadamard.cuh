// The rotation on either side of the GEMM: a Hadamard transform of each run of 128 channels.
// A warp takes one run, and each thread holds four neighbouring channels.
#pragma once
#include <cuda_fp16.h>

constexpr int RUN = 128;

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ inline float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

struct alignas(8) Half4 {
  __half2 low, high;
  static __device__ Half4 from(float4 v) {
    return {__floats2half2_rn(v.x, v.y), __floats2half2_rn(v.z, v.w)};
  }
  __device__ float4 widened() const { return {low.x, low.y, high.x, high.y}; }
};

// Seven stages of sums and differences: two within a thread, and five between threads.
__device__ inline float4 hadamard(float4 v) {
  const float a = v.x + v.y, b = v.x - v.y, c = v.z + v.w, d = v.z - v.w;
  float out[4] = {a + c, b + d, a - c, b - d};
  for (int partner = 1; partner < 32; partner *= 2) {
    const float sign = threadIdx.x & partner ? -1 : 1;
    for (float& mine : out) mine = fmaf(mine, sign, __shfl_xor_sync(0xFFFFFFFF, mine, partner));
  }
  const float norm = 0.08838834764831845f;  // 1 / sqrt(128)
  return {out[0] * norm, out[1] * norm, out[2] * norm, out[3] * norm};
}

__device__ inline Half4 rotate_input(Half4 x, float4 scale) {
  return Half4::from(hadamard(x.widened() * scale));
}
