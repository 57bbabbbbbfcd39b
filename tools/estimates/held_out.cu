// Kernels that only test the model. Nothing in the model may be changed to suit their times.

__device__ inline int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int thread_y() { return blockIdx.y * blockDim.y + threadIdx.y; }

__global__ void crop(const float* in, float* out, int in_width, int out_width) {
  if (thread() < out_width) out[thread_y() * out_width + thread()] = in[thread_y() * in_width + thread() + 5];
}

__global__ void split_fields(const float* in, float* out, int n) {
  for (int field = 0; field < 6; ++field) out[field * n + thread()] = in[6 * thread() + field];
}

__global__ void split_by_field(const float* in, float* out, int n) {
  out[blockIdx.y * n + thread()] = in[6 * thread() + blockIdx.y];
}

__global__ void join_fields(const float* in, float* out, int n) {
  for (int field = 0; field < 6; ++field) out[6 * thread() + field] = in[field * n + thread()];
}

__global__ void join_in_shared(const float* in, float* out, int n) {
  __shared__ float records[6 * 256];
  for (int field = 0; field < 6; ++field) records[6 * threadIdx.x + field] = in[field * n + thread()];
  __syncthreads();
  for (int i = threadIdx.x; i < 6 * 256; i += 256) out[6 * 256 * blockIdx.x + i] = records[i];
}

__global__ void flip(const double* in, double* out, int n) {
  out[thread_y() * n + thread()] = in[thread() * n + thread_y()];
}

// Most of the values fall into the lowest bins.
__device__ inline int bin_of(int value) { return (value >> 4) * (value >> 4) >> 13; }

__global__ void bins_directly(const int* in, unsigned* counts) { atomicAdd(&counts[bin_of(in[thread()])], 1); }

__global__ void bins_in_copies(const int* in, unsigned* counts) {
  atomicAdd(&counts[blockIdx.x % 32 * 2048 + bin_of(in[thread()])], 1);
}

__global__ void bins_by_block(const int4* in, unsigned* counts, int quads) {
  __shared__ unsigned own[2048];
  for (int i = threadIdx.x; i < 2048; i += blockDim.x) own[i] = 0;
  __syncthreads();
  for (int i = thread(); i < quads; i += gridDim.x * blockDim.x) {
    const int4 quad = in[i];
    const int values[] = {quad.x, quad.y, quad.z, quad.w};
    for (const int value : values) atomicAdd(&own[bin_of(value)], 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 2048; i += blockDim.x) atomicAdd(&counts[i], own[i]);
}

// Each thread takes EACH products, and each warp makes one atomic addition.
template <int EACH>
__global__ void dot(const double* a, const double* b, double* total) {
  double sum = 0;
  for (int i = 0; i < EACH; ++i) {
    const int place = (blockIdx.x * EACH + i) * blockDim.x + threadIdx.x;
    sum += a[place] * b[place];
  }
  for (int apart = 16; apart; apart /= 2) sum += __shfl_down_sync(~0u, sum, apart);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

__global__ void life(const unsigned char* in, unsigned char* out, int n) {
  int alive = 0;
  for (int down = -1; down <= 1; ++down)
    for (int across = -1; across <= 1; ++across)
      alive += in[(thread_y() + down & n - 1) * n + (thread() + across & n - 1)];
  out[thread_y() * n + thread()] = alive == 3 || (alive == 4 && in[thread_y() * n + thread()]);
}

// The input has a border of four cells.
template <bool IN_SHARED>
__global__ void wave(const double* in, double* out, int n) {
  __shared__ double tile[24][40];
  const double* centre = in + (thread_y() + 4) * (n + 8) + thread() + 4;
  if (IN_SHARED) {
    for (int y = threadIdx.y; y < 24; y += 16)
      for (int x = threadIdx.x; x < 40; x += 32) tile[y][x] = in[(blockIdx.y * 16 + y) * (n + 8) + blockIdx.x * 32 + x];
    __syncthreads();
    centre = &tile[threadIdx.y + 4][threadIdx.x + 4];
  }
  const int row = IN_SHARED ? 40 : n + 8;
  double sum = -5.7 * *centre;
  for (int i = 1; i <= 4; ++i) sum += (centre[i] + centre[-i] + centre[i * row] + centre[-i * row]) * (1.6 / (i * i));
  out[thread_y() * n + thread()] = sum;
}

// Runs of RUN threads take the same one of four branches.
template <int RUN>
__global__ void four_ways(float* values) {
  float x = values[thread()];
  const int way = thread() / RUN % 4;
  if (way == 0) for (int i = 0; i < 48; ++i) x = x * x * 0.25f + 0.5f;
  else if (way == 1) for (int i = 0; i < 24; ++i) x = __expf(-x);
  else if (way == 2) for (int i = 0; i < 40; ++i) x = fminf(x * 1.5f, 2 - x);
  else for (int i = 0; i < 12; ++i) x = 1 / (1 + x);
  values[thread()] = x;
}

__global__ void least_factor(int* out) {
  const unsigned number = 2 * thread() + 3;
  unsigned factor = 3;
  while (factor < 400 && number % factor) factor += 2;
  out[thread()] = factor;
}

template <class Real>
__global__ void kepler(const Real* in, Real* out) {
  const Real mean = 3 * in[thread()];
  Real angle = mean;
  for (int i = 0; i < 4; ++i) angle -= (angle - Real(0.4) * sin(angle) - mean) / (1 - Real(0.4) * cos(angle));
  out[thread()] = angle;
}
