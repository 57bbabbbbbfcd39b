// Weights each number's left neighbour. `padded` has a zero ahead of the numbers.
__global__ void weighted(const int* in, int* out) {
  __shared__ int padded[256], weights[256];
  const int t = threadIdx.x;
  weights[t] = in[256 + t];
  if (t == 0) padded[0] = 0;
  __syncthreads();
  padded[t + 1] = in[t];
  __syncthreads();
  out[t] = (padded[t] + 1) * weights[t];
}
