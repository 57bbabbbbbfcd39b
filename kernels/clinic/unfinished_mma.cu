#include "ones.cuh"

// Four MMAs along K, and a barrier before the result is read.
__global__ void product(int* out) {
  __shared__ MBarrier done;
  if (threadIdx.x == 0) done.init(1);
  const auto ones = tile_of_ones();
  const unsigned d = tmem::allocate(32), shape = instruction_descriptor(128, 32, 0, 0);
  if (threadIdx.x == 0) {
    for (int k = 0; k < 4; ++k) umma::multiply(d, ones, ones, shape, /*accumulate=*/k > 0);
    umma::commit(done);
  }
  tmem::sync_block();
  out[threadIdx.x] = load_result(d);
  tmem::release(d, 32);
}
