// Kernels that the notebook measures or draws, but that no layer uses.
#include "multiply.cuh"

// The plain decode GEMM, for up to 8 rows. Launch a block of 32 threads for each column of tiles.
// A thread's eight symbols are already its four registers of the MMA's A operand.
template <int BITS>
__global__ void plain_gemm(const __half* x, const void* code, float* y, int rows, int inputs) {
  const int thread = threadIdx.x, m = min(thread / 4, rows - 1), outputs = 16 * gridDim.x;
  float sums[4] = {};
  for (int row = 0; row < inputs / 16; ++row) {
    const unsigned* tile =
        static_cast<const unsigned*>(code) + (size_t(row) * gridDim.x + blockIdx.x) * 8 * BITS;
    __half w[8];
    for (int j = 0; j < 8; ++j) w[j] = weight(hash(window(tile, BITS, 8 * thread + j), MCG), MCG);
    const unsigned a[4] = {bits_of({w[0], w[1]}), bits_of({w[4], w[5]}), bits_of({w[2], w[3]}),
                           bits_of({w[6], w[7]})};
    const unsigned* b = reinterpret_cast<const unsigned*>(x + m * inputs + 16 * row) + thread % 4;
    mma(sums, a, b[0], b[4]);
  }
  for (int i = 0; i < 4; ++i) {
    const int m = thread % 4 * 2 + i % 2;
    if (m < rows) y[m * outputs + 16 * blockIdx.x + thread / 4 + i / 2 * 8] = sums[i];
  }
}

// The ALU ceiling: each thread decodes 64 weights `repeats` times, with no loads and no MMAs.
template <int BITS, int DECODING>
__global__ void __launch_bounds__(256, 3) decode_only(unsigned* words, int repeats) {
  Strip<BITS, MCG, DECODING> strip;
  strip.load(words + 8 * threadIdx.x);
  unsigned digest = 0;
#pragma unroll 1
  for (int i = 0; i < repeats; ++i) {
#pragma unroll
    for (int t = 0; t < 64; t += 2) {
      digest +=
          DECODING == UNSUMMED ? strip.halves(t, i) + strip.halves(t + 1, i) : strip.pair(t, i);
    }
    for (unsigned& word : strip.words) word += digest;
  }
  if (digest == 1) words[0] = digest;  // so that the work cannot be optimised away
}

// How a kernel that stages weights in shared memory reads them: 16 threads, a row each.
__global__ void read_rows(unsigned long long* out, int stride) {
  extern __shared__ __half staged[];
  auto* row = reinterpret_cast<volatile unsigned long long*>(staged + threadIdx.x * stride);
  *row = threadIdx.x;
  out[threadIdx.x] = *row;
}
