// Kernels that the model may be fitted to. Each does a whole job, as those of held_out.cu do.

__device__ inline int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class Piece>
__global__ void copy(const unsigned char* in, unsigned char* out, int skip) {
  ((Piece*)out)[thread()] = ((const Piece*)in)[thread() + skip];
}

__global__ void copy_in_runs(const float* in, float* out) {
  for (int i = 0; i < 16; ++i) out[16 * thread() + i] = in[16 * thread() + i];
}

__global__ void count_in_global(const unsigned char* in, unsigned* counts, int n) {
  for (int i = thread(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&counts[in[i]], 1);
}

__global__ void count_in_shared(const unsigned char* in, unsigned* counts, int n) {
  __shared__ unsigned own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = thread(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&own[in[i]], 1);
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

template <class Real>
__global__ void heat(const Real* in, Real* out, int n) {
  const int x = thread(), y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
  if (min(x, min(y, z)) == 0 || max(x, max(y, z)) == n - 1) return;
  const int i = (z * n + y) * n + x;
  out[i] = (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - n * n] + in[i + n * n]) / 6 - in[i];
}

__global__ void heat_by_columns(const float* in, float* out, int n) {
  const int x = thread(), y = blockIdx.y * blockDim.y + threadIdx.y;
  if (min(x, y) == 0 || max(x, y) == n - 1) return;
  float below = in[y * n + x], here = in[(n + y) * n + x];
  for (int z = 1; z < n - 1; ++z) {
    const int i = (z * n + y) * n + x;
    const float above = in[i + n * n];
    out[i] = (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + below + above) / 6 - here;
    below = here, here = above;
  }
}

template <class Real>
__global__ void mandelbrot(int* out, int n) {
  const int x = thread(), y = blockIdx.y * blockDim.y + threadIdx.y;
  const Real a = Real(3) * x / n - 2, b = Real(3) * y / n - Real(1.5);
  Real re = 0, im = 0;
  int steps = 0;
  for (; steps < 256 && re * re + im * im < 4; ++steps) {
    const Real next = re * re - im * im + a;
    im = 2 * re * im + b, re = next;
  }
  out[y * n + x] = steps;
}

__global__ void collatz(int* out) {
  int steps = 0;
  for (unsigned long long x = thread() + 1; x != 1; ++steps) x = x % 2 ? 3 * x + 1 : x / 2;
  out[thread()] = steps;
}

__global__ void attract(const float4* bodies, float4* forces, int n) {
  __shared__ float4 others[256];
  const float4 own = bodies[thread()];
  float4 force = {};
  for (int start = 0; start < n; start += 256) {
    others[threadIdx.x] = bodies[start + threadIdx.x];
    __syncthreads();
    for (const float4 other : others) {
      const float x = other.x - own.x, y = other.y - own.y, z = other.z - own.z;
      const float inverse = rsqrtf(x * x + y * y + z * z + 0.01f), pull = other.w * inverse * inverse * inverse;
      force.x += x * pull, force.y += y * pull, force.z += z * pull;
    }
    __syncthreads();
  }
  forces[thread()] = force;
}

// Each row has 32 entries, and THREADS threads share it.
template <int THREADS>
__global__ void sparse_rows(const double* values, const int* columns, const double* vector, double* out) {
  const int row = thread() / THREADS;
  double sum = 0;
  for (int i = thread() % THREADS; i < 32; i += THREADS) sum += values[32 * row + i] * vector[columns[32 * row + i]];
  for (int apart = THREADS / 2; apart; apart /= 2) sum += __shfl_down_sync(~0u, sum, apart);
  if (thread() % THREADS == 0) out[row] = sum;
}

template <int ROWS>
__global__ void dgemm(const double* a, const double* b, double* c, int n) {
  __shared__ double left[32][32], right[32][32];
  const int x = threadIdx.x, first = threadIdx.y * ROWS, row = blockIdx.y * 32, column = blockIdx.x * 32 + x;
  double sums[ROWS] = {};
  for (int start = 0; start < n; start += 32) {
    for (int y = first; y < first + ROWS; ++y) {
      left[y][x] = a[(row + y) * n + start + x];
      right[y][x] = b[(start + y) * n + column];
    }
    __syncthreads();
    for (int k = 0; k < 32; ++k)
      for (int i = 0; i < ROWS; ++i) sums[i] += left[first + i][k] * right[k][x];
    __syncthreads();
  }
  for (int i = 0; i < ROWS; ++i) c[(row + first + i) * n + column] = sums[i];
}
