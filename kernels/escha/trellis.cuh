// The escha (EXL3) trellis code. A 16x16 tile is a ring of 256 symbols of BITS bits each, stored in
// 32-bit words with the most significant bit first. Weight t is a hash of the 16 bits that end
// with symbol t: its window. At 1.5, 2.5 or 3.5 bits, the odd symbols have one bit more than the even.
#pragma once
#include <cuda_fp16.h>

enum Codebook { THREE_INST, MCG, MUL1 };

__device__ inline unsigned multiplier(int codebook) {
  return codebook == MCG ? 0xCBAC1FEDu : codebook == MUL1 ? 0x83DCD12Du : 89226354u;
}

__device__ inline unsigned hash(unsigned window, int codebook) {
  return window * multiplier(codebook) + (codebook == THREE_INST ? 64248484u : 0);
}

// Makes each half of a hash an fp16 number with a random sign and a magnitude in [1/8, 2).
__device__ inline __half2 two_numbers(unsigned hashed) {
  unsigned bits;  // (hashed & 0x8FFF8FFF) ^ 0x3B603B60 in one instruction
  asm("lop3.b32 %0, %1, 0x8FFF8FFF, 0x3B603B60, 0x6A;" : "=r"(bits) : "r"(hashed));
  return reinterpret_cast<__half2&>(bits);
}

// A sum of random numbers is nearly Gaussian: two halves, or MUL1's four bytes.
__device__ inline __half weight(unsigned hashed, int codebook) {
  if (codebook == MUL1) {
    const __half bytes_plus_1024 = __ushort_as_half(__dp4a(hashed, 0x01010101u, 0x6400u));
    return __hfma(bytes_plus_1024, __ushort_as_half(0x1EEE), __ushort_as_half(0xC931));
  }
  const __half2 numbers = two_numbers(hashed);
  return __hadd(numbers.x, numbers.y);
}

// The window of symbol t, from the word in which it ends and the word before that, around the ring.
template <class Number>
__device__ inline unsigned window(const unsigned* tile, Number bits, int t) {
  const int end = (t + 1) * bits, word = (end - 1) / 32;
  const unsigned before = tile[word ? word - 1 : int(8 * bits) - 1];
  return __funnelshift_r(tile[word], before, 32 * (word + 1) - end) & 0xFFFF;
}

// Symbols are stored in the order of mma.sync's fragment: thread t / 8 holds symbols t to t + 7.
__device__ inline int row_of(int t) { return t / 8 % 4 * 2 + t % 2 + t / 2 % 2 * 8; }
__device__ inline int column_of(int t) { return t / 32 + t / 4 % 2 * 8; }
