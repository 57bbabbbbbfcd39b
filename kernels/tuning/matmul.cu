// C = A B, where A is n by depth and B is depth by n. Each block has 16 by 16 threads.

// Each thread computes one element. Neighbouring threads take neighbouring rows, or else columns.
template <bool ALONG_ROWS>
__global__ void direct(const float* a, const float* b, float* c, int n, int depth) {
  const int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  const int row = ALONG_ROWS ? y : x, column = ALONG_ROWS ? x : y;
  float sum = 0;
  for (int k = 0; k < depth; ++k) {
    const float left = a[row * depth + k];
    const float right = b[k * n + column];
    sum += left * right;
  }
  c[row * n + column] = sum;
}

// The block copies tiles of A and B to shared memory. Each thread computes EACH by EACH elements.
template <int EACH>
__global__ void tiled(const float* a, const float* b, float* c, int n, int depth) {
  constexpr int SIDE = 16 * EACH;
  __shared__ float a_tile[SIDE][16], b_tile[16][SIDE];
  const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * SIDE, left = blockIdx.x * SIDE;
  float sums[EACH][EACH] = {};
  for (int start = 0; start < depth; start += 16) {
    for (int i = 0; i < EACH; ++i) {
      a_tile[16 * i + y][x] = a[(top + 16 * i + y) * depth + start + x];
      b_tile[y][16 * i + x] = b[(start + y) * n + left + 16 * i + x];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      float from_a[EACH], from_b[EACH];
      for (int i = 0; i < EACH; ++i) from_a[i] = a_tile[16 * i + y][k];
      for (int j = 0; j < EACH; ++j) from_b[j] = b_tile[k][EACH * x + j];
      for (int i = 0; i < EACH; ++i)
        for (int j = 0; j < EACH; ++j) sums[i][j] += from_a[i] * from_b[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < EACH; ++i)
    for (int j = 0; j < EACH; ++j) c[(top + 16 * i + y) * n + left + EACH * x + j] = sums[i][j];
}
