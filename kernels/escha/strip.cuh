// A strip is a quarter of a tile: 64 symbols, which are four columns by all 16 rows. One thread
// loads it whole, and decodes it with shifts that are all known when compiling.
#pragma once
#include "trellis.cuh"

// Ways to decode, from slow to fast.
enum Decoding {
  ONE_BY_ONE,     // a shift and a mask for each window
  SHARED_SHIFTS,  // a shift serves several windows, and multiplications do some of the rest
  UNSUMMED,  // the same, but the tensor core adds each hash's halves, so no fp16 rounding occurs
  BYTES,     // for mul1 and one row: the hashes go into the product as they are. See bytes.cuh
};

// a * b + c, kept from the optimiser, which would turn it back into shifts and masks.
__device__ inline unsigned multiply_add(unsigned a, unsigned b, unsigned c) {
  asm("mad.lo.u32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

__device__ inline unsigned bits_of(__half2 pair) { return reinterpret_cast<unsigned&>(pair); }

template <int BITS, int CODEBOOK, int DECODING, bool AND_A_HALF = false>
struct Strip {
  static constexpr int WORDS = 2 * BITS + AND_A_HALF;
  unsigned words[WORDS];

  // As wide as the strip's alignment allows. No __ldg: the compiler would move that ahead of
  // `take_turn`.
  __device__ void load(const unsigned* source) {
    if constexpr (WORDS % 4 == 0) {
      for (int i = 0; i < WORDS / 4; ++i) {
        reinterpret_cast<uint4*>(words)[i] = __ldcs(reinterpret_cast<const uint4*>(source) + i);
      }
    } else if constexpr (AND_A_HALF) {
      for (int i = 0; i < WORDS; ++i) words[i] = __ldca(source + i);
    } else {
      for (int i = 0; i < WORDS / 2; ++i) {
        reinterpret_cast<uint2*>(words)[i] = __ldca(reinterpret_cast<const uint2*>(source) + i);
      }
    }
  }

  // The previous strip of the same tile is with the thread four before, around the ring.
  __device__ unsigned word_before() const {
    return __shfl_sync(0xFFFFFFFF, words[WORDS - 1], threadIdx.x + 12, 16);
  }

  // The 32 bits that end with symbol t. `before` is the last word of the previous strip.
  __device__ unsigned ending_with(int t, unsigned before) const {
    const int end = (t + 1) * WORDS / 2, word = (end - 1) / 32;
    return __funnelshift_r(words[word], word ? words[word - 1] : before, 32 * (word + 1) - end);
  }

  // With the strip shifted so that symbol t ends a byte, its window is two bytes, which one
  // permutation picks out. Many symbols share each shift.
  __device__ unsigned window_by_bytes(int t, unsigned before) const {
    const int end = (t + 1) * BITS, word = (end - 1) / 32, byte = 3 - (end - 1) / 8 % 4;
    const auto shifted = [&](int i) {
      return i < 0 ? before >> (-end & 7) : __funnelshift_r(words[i], i ? words[i - 1] : before, -end & 7);
    };
    if (byte < 3) return __byte_perm(shifted(word), 0, 0x4410 + 0x11 * byte);
    // It lies across two words. The next window has one of its bytes, and the zeros too.
    return __byte_perm(shifted(word - 1), __byte_perm(shifted(word), 0, 0x4432), 0x6605);
  }

  // Shifts and masks compete for one pipe of the SM, and multiplications have another.
  __device__ unsigned hashed(int t, unsigned before) const {
    if constexpr (DECODING == ONE_BY_ONE || AND_A_HALF) {
      return hash(ending_with(t, before) & 0xFFFF, CODEBOOK);
    } else if constexpr (CODEBOOK == MUL1 && 8 % BITS == 0) {  // it has no masks of its own
      return hash(window_by_bytes(t, before), CODEBOOK);
    } else if constexpr (16 % BITS == 0) {
      // A word's halves are the windows of two symbols. The low one's hash is that of the whole
      // word, less the high half's part in it.
      constexpr int APART = 16 / BITS;
      const unsigned both = ending_with(t | APART, before), high = both >> 16;
      if (!(t & APART)) return hash(high, CODEBOOK);
      return multiply_add(high, -multiplier(CODEBOOK) << 16, hash(both, CODEBOOK));
    } else {
      // A word holds several windows, and a multiplication moves each to its top.
      constexpr int GROUP = 16 / BITS + 1;
      const int last = min(t / GROUP * GROUP + GROUP - 1, 63), below = (last - t) * BITS;
      const unsigned word = ending_with(last, before);
      // mul1's sum of bytes is on the multiplier's pipe too, which then cannot take them all.
      constexpr bool IS_CROWDED = CODEBOOK == MUL1 && DECODING != BYTES && BITS == 3;
      if (IS_CROWDED && t % 3 < 2) return hash(ending_with(t, before) & 0xFFFF, CODEBOOK);
      if (!below) return hash(word & 0xFFFF, CODEBOOK);
      return hash(multiply_add(word, 1 << (16 - below), 0) >> 16, CODEBOOK);
    }
  }

  // Weights t and t + 1, as one register of an MMA's operand.
  __device__ unsigned pair(int t, unsigned before) const {
    return bits_of({weight(hashed(t, before), CODEBOOK), weight(hashed(t + 1, before), CODEBOOK)});
  }

  // The two numbers whose sum is weight t.
  __device__ unsigned halves(int t, unsigned before) const {
    return bits_of(two_numbers(hashed(t, before)));
  }
};
