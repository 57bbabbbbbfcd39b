// The operands of the wgmma cases.
#pragma once
#include "common/descriptors.cuh"
#include "common/operands.cuh"

constexpr int IMAGE_WORDS = 8192;

// Each block copies `in` to shared memory and multiplies by two descriptors of its own, which
// follow that image and count their starts from it.
struct Operands { unsigned long long a, b; };
__device__ Operands load_image(const unsigned* in) {
  __shared__ unsigned storage[IMAGE_WORDS + 256];
  const unsigned skip = -shared_address(storage) % 1024;
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += 128) storage[skip / 4 + i] = in[i];
  publish_to_tensor_cores();
  __syncthreads();
  const Operands mine = reinterpret_cast<const Operands*>(in + IMAGE_WORDS)[blockIdx.x];
  const unsigned start = (shared_address(storage) + skip) >> 4;
  return {mine.a + start, mine.b + start};
}

#define A_SHARED "%9"
#define A_REGISTERS "{%10, %11, %12, %13}"
