// Transposes of an n by n matrix, where n is a multiple of 32.

// Each thread moves one element.
__global__ void direct(const float* in, float* out, int n) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const float value = in[row * n + column];
  out[column * n + row] = value;
}

// A block of 32 by ROWS threads turns a tile over in shared memory, whose rows are WIDTH apart.
template <int WIDTH, int ROWS>
__global__ void tiled(const float* in, float* out, int n) {
  __shared__ float tile[32][WIDTH];
  const int x = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int step = 0; step < 32; step += ROWS) {
    const int y = threadIdx.y + step;
    tile[y][x] = in[(top + y) * n + left + x];
  }
  __syncthreads();
  for (int step = 0; step < 32; step += ROWS) {
    const int y = threadIdx.y + step;
    const float value = tile[x][y];
    out[(left + y) * n + top + x] = value;
  }
}
