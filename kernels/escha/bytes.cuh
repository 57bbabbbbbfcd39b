// One row of x times mul1 weights, with no decoding past the hash.
//
// A mul1 weight is SLOPE * (the sum of its hash's four bytes) + OFFSET. So an
// int8 MMA can take the hash as four values of k, against a number that is
// repeated four times. That number has 8 bits, but every fp16 number is a whole
// multiple of 2^-24 with six such digits, which fit in the MMA's eight
// columns. Each column takes one digit, and nothing of x is lost.
#pragma once
#include "hadamard.cuh"
#include "strip.cuh"

constexpr int DIGITS = 6;
constexpr float SLOPE = 887.f / 131072, OFFSET = 1024 * SLOPE - 10.3828125f;

// A run of x. Each word is a digit four times, and a thread's load takes four neighbouring k.
struct DigitRun {
  struct {
    uint4 digits[DIGITS][4];  // by digit and tile
    float sum, padding[7];    // the first has the run's sum. Each starts in other banks
  } quarters[2][4];           // by half of the run, and quarter of the tile

  // Where this thread's operands begin. The MMA's two spare columns are dropped later.
  __device__ const uint4* own_part() const {
    return &quarters[threadIdx.y / 4][0].digits[min(threadIdx.x / 4, DIGITS - 1)][threadIdx.x % 4];
  }

  // A warp calls this, with four values in each thread.
  __device__ void set(float4 x) {
    const float values[4] = {x.x, x.y, x.z, x.w};
    unsigned long long bytes[4];
    // With 128 added to each byte and then taken off, the digits run from -128 to 127.
    constexpr long long MIDDLE = 0x808080808080;
    for (int i = 0; i < 4; ++i) bytes[i] = __float2ll_rn(values[i] * 0x1p24f) + MIDDLE ^ MIDDLE;
    auto& own = quarters[threadIdx.x / 16][threadIdx.x % 4];
#pragma unroll
    for (int digit = 0; digit < DIGITS; ++digit) {
      const auto repeated = [&](int i) {
        return __byte_perm(bytes[i] >> digit / 4 * 32, 0, digit % 4 * 0x1111);
      };
      own.digits[digit][threadIdx.x / 4 % 4] = {repeated(0), repeated(1), repeated(2), repeated(3)};
    }
    float total = (x.x + x.y) + (x.z + x.w);
    for (int partner = 1; partner < 32; partner *= 2) total += __shfl_xor_sync(~0u, total, partner);
    if (threadIdx.x == 0) own.sum = total;
  }
};

// A warp takes every eighth run. Without `scale`, x is not rotated.
__device__ inline void stage_digits(DigitRun* staged, const __half* x, const float* scale,
                                    int inputs, int first_k, int runs) {
#pragma unroll 1
  for (int run = threadIdx.y; run < runs; run += blockDim.y) {
    const int k = first_k + run * RUN + 4 * threadIdx.x;
    Half4 values = k < inputs ? *reinterpret_cast<const Half4*>(x + k) : Half4{};
    if (scale) values = rotate_input(values, *reinterpret_cast<const float4*>(scale + k));
    staged[run].set(values.widened());
  }
}

// D += A * B for 32 values of k, with unsigned bytes in A and signed ones in B.
__device__ inline void mma_bytes(int (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Symbol 32 * side + 8 * p + 2 * half begins a pair of k, as in multiply.cuh.
template <class Strip>
__device__ inline void multiply_bytes(int (&sums)[2][4], const Strip& strip, const uint4* x) {
  const unsigned before = strip.word_before();
  constexpr int QUARTER = sizeof(DigitRun::quarters[0][0]) / sizeof(uint4);
#pragma unroll
  for (int quarter = 0; quarter < 2; ++quarter) {  // and the same one in the other half of k
    const uint4 b[2] = {x[quarter * QUARTER], x[(quarter + 2) * QUARTER]};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int side = i / 4, pair = i / 2 % 2, half = i % 2;
      const int t = 32 * side + 8 * (2 * quarter + pair) + 2 * half;
      const unsigned a[4] = {strip.hashed(t, before), strip.hashed(t + 4, before),
                             strip.hashed(t + 1, before), strip.hashed(t + 5, before)};
      mma_bytes(sums[side], a, pair ? b[half].z : b[half].x, pair ? b[half].w : b[half].y);
    }
  }
}

// Puts the digits' sums together again, as row 0 of `sums`. An infinite x comes through its sum.
__device__ inline void add_digits(float (&sums)[2][4], const int (&digit_sums)[2][4],
                                  const DigitRun* staged, int runs) {
  const int pair = threadIdx.x % 4;  // this thread has digits 2 * pair and the next
  const float unit = pair < DIGITS / 2 ? SLOPE * 0x1p-24f * (1ull << 16 * pair) : 0;
  float sum_of_x = 0;  // which only one warp of each team adds
#pragma unroll 1
  for (int run = pair; run < runs && threadIdx.y < 4; run += 4) {
    sum_of_x += staged[run].quarters[0][0].sum;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int* two = &digit_sums[i / 2][i % 2 * 2];
    float total = unit * (two[0] + 256.f * two[1]) + OFFSET * sum_of_x;
    total += __shfl_xor_sync(~0u, total, 1);
    sums[i / 2][i % 2 * 2] += total + __shfl_xor_sync(~0u, total, 2);
  }
}
