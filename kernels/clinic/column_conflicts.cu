// Transposes 32 by 32 numbers, so that both the loads and the stores of global memory are in rows.
__global__ void transpose(const int* in, int* out) {
  __shared__ int tile[32][32];
  const int row = threadIdx.x / 32, column = threadIdx.x % 32;
  tile[row][column] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[column][row];
}
