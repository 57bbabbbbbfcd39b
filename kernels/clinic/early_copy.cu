#include "common/copies.cuh"

// Adds two rows. The second is still on its way while the first is used.
__global__ void add_rows(const int4* in, int* out) {
  __shared__ int4 rows[2][64];
  const int t = threadIdx.x;
  for (int r = 0; r < 2; ++r) {
    async::copy(&rows[r][t], &in[64 * r + t]);
    async::commit();
  }
  for (int r = 0; r < 2; ++r) {
    async::wait<1>();
    out[t] += rows[r][t].x;
  }
}
