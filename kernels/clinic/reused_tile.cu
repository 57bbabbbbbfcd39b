// Each thread adds up one column of eight rows, which are staged a row at a time, reversed.
__global__ void column_sums(const int* in, int* out) {
  __shared__ int row[256];
  int sum = 0;
  for (int r = 0; r < 8; ++r) {
    row[threadIdx.x] = in[r * 256 + threadIdx.x];
    __syncthreads();
    sum += row[255 - threadIdx.x];
  }
  out[threadIdx.x] = sum;
}
