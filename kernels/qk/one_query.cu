// One query against many keys. Each key is used once, so this is a stream of memory and not a job
// for the tensor cores: a few threads share a key, 16 bytes each, and add up by shuffles.
__device__ inline float dot(uint4 a, uint4 b) {
  const unsigned x[] = {a.x, a.y, a.z, a.w}, y[] = {b.x, b.y, b.z, b.w};
  float sum = 0;
  for (int i = 0; i < 4; ++i) {  // a bf16 is the high half of a float
    sum = fmaf(__uint_as_float(x[i] << 16), __uint_as_float(y[i] << 16), sum);
    sum = fmaf(__uint_as_float(x[i] & 0xFFFF'0000), __uint_as_float(y[i] & 0xFFFF'0000), sum);
  }
  return sum;
}

// A warp takes 32 keys, and has all of its loads in flight at once.
template <int HD>
__global__ void one_query(const uint4* q, const uint4* k, float* s, int keys, float scale) {
  constexpr int PARTS = HD / 8, TEAMS = 32 / PARTS;
  const int across = (keys - 1) / blockDim.x + 1, lane = threadIdx.x % 32;
  const int part = lane % PARTS, team = lane / PARTS;
  const size_t batch = blockIdx.x / across;
  const int first = blockIdx.x % across * blockDim.x + threadIdx.x - lane + team;

  uint4 loaded[PARTS];
#pragma unroll
  for (int i = 0; i < PARTS; ++i) {
    loaded[i] = __ldg(k + (batch * keys + min(first + i * TEAMS, keys - 1)) * PARTS + part);
  }
  const uint4 query = __ldg(q + batch * PARTS + part);
  float kept;
#pragma unroll
  for (int i = 0; i < PARTS; ++i) {
    float sum = dot(query, loaded[i]);
    for (int apart = 1; apart < PARTS; apart *= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    if (i == 0 || i == part) kept = sum;  // so that the warp ends with one store of 32 scores
  }
  if (first + part * TEAMS < keys) s[batch * keys + first + part * TEAMS] = scale * kept;
}
