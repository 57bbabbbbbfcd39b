// One warp adds up 64 numbers by halving, and trusts its threads to move in step.
__global__ void warp_sum(const int* in, int* out) {
  __shared__ int partial[32];
  const int t = threadIdx.x;
  partial[t] = in[t] + in[t + 32];
  for (int half = 16; half > 0; half /= 2) {
    if (t < half) partial[t] += partial[t + half];
  }
  if (t == 0) *out = partial[0];
}
