// A warp's strips times x, on the tensor core.
//
// The order of k within an MMA is free, as long as both operands agree. So each thread of a quad
// brings a strip of a different tile, and the 16 values of x that go with that tile.
#pragma once
#include "strip.cuh"

// D += A * B, with the weights as A: 16 output channels by 8 rows of x.
__device__ inline void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Both halves of a register set to one of them. As an addition, it stays off the shifts' pipe.
__device__ inline unsigned twice(unsigned pair, bool high) {
  const __half2 values = reinterpret_cast<__half2&>(pair);
  return bits_of(__hadd2_rn(high ? __high2half2(values) : __low2half2(values), __half2{}));
}

// A strip's columns are two `side`s of two. Symbol 32 * side + 8 * p + 2 * half begins pair p of
// that half of k, and the same pair in the side's other column is four symbols later.
template <int BITS, int CODEBOOK, int DECODING, bool AND_A_HALF, int ROW_GROUPS>
__device__ inline void multiply(float (&sums)[ROW_GROUPS][2][4],
                                const Strip<BITS, CODEBOOK, DECODING, AND_A_HALF>& strip,
                                const __half* x, int stride) {
  const unsigned before = strip.word_before();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    // An A operand takes two pairs, or one if each weight comes as two numbers.
    constexpr int PAIRS = DECODING == UNSUMMED ? 1 : 2;
    unsigned a[8][4];
#pragma unroll
    for (int i = 0; i < 8; i += PAIRS) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const int t = 8 * i + 2 * half + r % 2 * 4;
        a[i][r] = PAIRS == 1 ? strip.halves(t + r / 2, before) : strip.pair(t + r / 2 * 8, before);
      }
    }
#pragma unroll
    for (int group = 0; group < ROW_GROUPS; ++group) {
      const int m = 8 * group + threadIdx.x / 4;  // the sums of rows that x lacks are dropped later
      const uint4 loaded = reinterpret_cast<const uint4*>(x + m * stride)[half];
      const unsigned b[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 8; i += PAIRS) {
        const int side = i / 4, p = i % 4;
        if constexpr (PAIRS == 1) {  // (u + v) * x is u * x + v * x
          mma(sums[group][side], a[i], twice(b[p], false), twice(b[p], true));
        } else {
          mma(sums[group][side], a[i], b[p], b[p + 1]);
        }
      }
    }
  }
}
