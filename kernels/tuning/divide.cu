// Each thread adds up 64 quotients of its own number.
__global__ void divide(const float* in, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float value = in[i];
  float sum = 0;
  for (int k = 0; k < 64; ++k) sum += value / (value + k);
  out[i] = sum;
}
