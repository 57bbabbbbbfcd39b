// Each block squares a number. The last one to finish adds up the squares.
__global__ void sum_of_squares(const int* in, int* out, int* squares, unsigned* finished) {
  squares[blockIdx.x] = in[blockIdx.x] * in[blockIdx.x];
  if (atomicAdd(finished, 1) != gridDim.x - 1) return;
  __threadfence();
  for (int block = 0; block < gridDim.x; ++block) *out += squares[block];
}
