// For the Blackwell cases: an operand of ones, so that each MMA adds 16 to every element.
#pragma once
#include "common/descriptors.cuh"
#include "common/tmem.cuh"
#include "common/umma.cuh"

__device__ inline unsigned long long tile_of_ones() {
  __shared__ alignas(128) unsigned short tile[128 * 16];
  for (int i = threadIdx.x; i < 128 * 16; i += blockDim.x) tile[i] = 0x3F80;  // 1.0 in bf16
  publish_to_tensor_cores();
  return matrix_descriptor(shared_address(tile), {128, 256, 0, 0});
}

__device__ inline int load_result(unsigned d) {
  unsigned cell[1];
  tmem::Shape32x32b<1>::load(tmem::own_lanes(d), cell);
  tmem::wait_for_loads();
  return __uint_as_float(cell[0]);
}
