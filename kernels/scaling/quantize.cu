// From fp32 to a block-scaled format. A thread takes one group, and a block 128 rows.
#include "formats.cuh"

using Byte = unsigned char;

// Each conversion takes a pair, and puts its first operand in the high half of the result.
__device__ inline Byte to_e2m1_pair(float even, float odd) {
  unsigned short pair;
  asm("{ .reg .b8 both; cvt.rn.satfinite.e2m1x2.f32 both, %2, %1; cvt.u16.u8 %0, both; }"
      : "=h"(pair) : "f"(even), "f"(odd));
  return pair;
}

__device__ inline unsigned short to_e4m3_pair(float even, float odd) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(even), "f"(odd));
  return pair;
}

__device__ inline Byte to_ue8m0(float x, bool round_up) {
  unsigned short pair;
  if (round_up) asm("cvt.rp.satfinite.ue8m0x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  else asm("cvt.rz.satfinite.ue8m0x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return pair;
}

__device__ inline float from_e4m3(unsigned short code) {
  float value;
  asm("{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 pair, %1;"
      "  mov.b32 {low, high}, pair; cvt.f32.f16 %0, low; }" : "=f"(value) : "h"(code));
  return value;
}

__device__ inline float from_ue8m0(unsigned short code) {
  unsigned pair;
  asm("cvt.rn.bf16x2.ue8m0x2 %0, %1;" : "=r"(pair) : "h"(code));
  return __uint_as_float(pair << 16);
}

// The scale that brings a group's largest magnitude to the top of the values' range.
template <Format F>
__device__ Byte choose_scale(float largest, float tensor_scale, bool clip) {
  if (F == NVFP4) return to_e4m3_pair(largest / 6 / tensor_scale, 0);
  // A power of two seldom fits. Either some of the range goes unused, or some values are clipped.
  if (clip) return to_ue8m0(largest / (F == MXFP4 ? 4 : 256), /*round_up=*/false);
  return to_ue8m0(largest / (F == MXFP4 ? 6 : 448), /*round_up=*/true);
}

template <Format F>
__global__ void __launch_bounds__(TILE_ROWS)
quantize(const float* matrix, Byte* codes, Byte* scales, float tensor_scale, bool clip) {
  const int row = blockIdx.y * TILE_ROWS + threadIdx.x, group = blockIdx.x, groups = gridDim.x;
  const size_t first = (size_t(row) * groups + group) * GROUP<F>;

  float x[GROUP<F>], largest = 0;
  for (int i = 0; i < GROUP<F>; ++i) {
    x[i] = matrix[first + i];
    largest = fmaxf(largest, fabsf(x[i]));
  }
  const Byte scale = choose_scale<F>(largest, tensor_scale, clip);
  scales[scale_offset(row, group, groups / TILE_SCALES)] = scale;

  // Divide by the scale as it was rounded, since that is what the MMA will multiply by.
  const float unit = F == NVFP4 ? from_e4m3(scale) * tensor_scale : from_ue8m0(scale);
  for (int i = 0; i < GROUP<F>; i += 2) {
    const float even = unit ? x[i] / unit : 0, odd = unit ? x[i + 1] / unit : 0;
    if (BITS<F> == 4) codes[(first + i) / 2] = to_e2m1_pair(even, odd);
    else *reinterpret_cast<unsigned short*>(codes + first + i) = to_e4m3_pair(even, odd);
  }
}
