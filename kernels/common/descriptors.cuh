// How a tile of 16-bit values lies in shared memory, and the descriptor that says so.
// tcgen05.mma and wgmma both use this file, so an H100 tests the addressing that Blackwell gets.
#pragma once

// What a descriptor claims about a tile. All sizes are in bytes.
struct Strides {
  int lbo;       // leading byte offset
  int sbo;       // stride byte offset
  int swizzle;   // the width of the pattern: 0, 32, 64 or 128
  int mn_major;  // 1 if neighbours in memory are rows, 0 if they run along K
};

// A dense tile. Memory holds lines of `width()` bytes along the major axis, in groups of eight.
struct Tile {
  unsigned start;  // a shared address, on a multiple of 1024
  int rows, swizzle, mn_major;

  __device__ int width() const { return swizzle ? swizzle : 16; }

  // Where element [row][k] would be with no swizzle. A descriptor's start is such an address.
  __device__ unsigned unswizzled(int row, int k) const {
    const int w = width();
    if (mn_major) return start + k / 8 * (16 * rows) + 2 * row / w * (8 * w) + k % 8 * w + 2 * row % w;
    return start + 2 * k / w * (rows * w) + row * w + 2 * k % w;
  }

  // The swizzle XORs a 16-byte chunk's number with the number of its 128-byte line.
  __device__ unsigned address(int row, int k) const {
    const unsigned plain = unswizzled(row, k);
    return plain ^ (plain >> 7 & (width() / 16 - 1)) << 4;
  }

  __device__ Strides strides() const {
    const int group = 8 * width(), all_rows = 16 * rows;
    if (!swizzle) return {all_rows, group, swizzle, mn_major};
    if (mn_major) return {group, all_rows, swizzle, mn_major};
    return {16, group, swizzle, mn_major};  // this layout never steps by its LBO
  }
};

__device__ inline unsigned long long matrix_descriptor(unsigned start, Strides strides) {
  const auto field = [](unsigned long long bytes) { return (bytes & 0x3FFFF) >> 4; };
  const unsigned long long mode = strides.swizzle == 128 ? 1 : strides.swizzle == 64 ? 2
                                  : strides.swizzle == 32 ? 3 : 0;
  unsigned long long descriptor =
      field(start) | field(strides.lbo) << 16 | field(strides.sbo) << 32 | mode << 62;
#if __CUDA_ARCH__ >= 1000
  descriptor |= 1ull << 46;  // the version: the only bit in which Blackwell differs
#endif
  return descriptor;
}

// tcgen05.mma takes its shape and types at run time. These are bf16 operands and an fp32 result.
__device__ inline unsigned instruction_descriptor(int m, int n, int a_mn_major, int b_mn_major) {
  const unsigned f32 = 1, bf16 = 1;
  return f32 << 4 | bf16 << 7 | bf16 << 10 | a_mn_major << 15 | b_mn_major << 16 |
         n / 8 << 17 | m / 16 << 24;
}

// Tensor cores read shared memory by another path. Each writer calls this before the barrier.
__device__ inline void publish_to_tensor_cores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
