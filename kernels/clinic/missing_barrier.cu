// Reverses each row of 256 numbers, through shared memory.
__global__ void reverse(const int* in, int* out) {
  __shared__ int row[256];
  const int i = blockIdx.x * 256 + threadIdx.x;
  row[threadIdx.x] = in[i];
  out[i] = row[255 - threadIdx.x];
}
