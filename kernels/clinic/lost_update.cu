// Each block adds its own number to one total.
__global__ void total(const int* in, int* out) {
  if (threadIdx.x == 0) *out += in[blockIdx.x];
}
