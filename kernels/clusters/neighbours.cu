// Each block puts its own values in shared memory, and then takes those of another block.
#include "common/cluster.cuh"

constexpr int THREADS = 32;

__global__ void pass_round(const float* in, float* out) {
  __shared__ float mine[THREADS];
  const unsigned rank = cluster::rank(), size = cluster::size();
  const int place = blockIdx.x * THREADS + threadIdx.x;

  mine[threadIdx.x] = in[place];
  cluster::sync();  // every block has started, and has stored its values
  const float* theirs = cluster::pointer_in((rank + 1) % size, mine);
  out[place] = theirs[threadIdx.x];
  cluster::sync();  // nobody leaves while it is being read
}
