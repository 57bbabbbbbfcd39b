// One warp makes one request, for a profiler to count. Nothing else touches that space that way:
// the indices come as a parameter, and a load's result leaves by a store that never runs.
struct Indices {
  int of[32];  // a negative one sits the request out
};

template <class T, bool SHARED, bool STORES>
__global__ void request(const __grid_constant__ Indices indices, T* data, T value, bool never) {
  extern __shared__ uint4 tile[];
  const int index = indices.of[threadIdx.x];
  if (index < 0) return;
  T* place = (SHARED ? reinterpret_cast<T*>(tile) : data) + index;
  if (STORES) *place = value;
  else value = *place;
  // A shuffle keeps the compiler from moving the load into the branch.
  unsigned words[(sizeof(T) + 3) / 4] = {}, sum = 0;
  memcpy(words, &value, sizeof(T));
  for (unsigned word : words) sum += word;
  sum = __shfl_sync(1u << threadIdx.x, sum, threadIdx.x);
  if (never) reinterpret_cast<unsigned*>(data)[0] = sum;
}

__global__ void load_matrices(const __grid_constant__ Indices indices, unsigned* data, bool never) {
  extern __shared__ uint4 tile[];
  unsigned m[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(unsigned(__cvta_generic_to_shared(tile + indices.of[threadIdx.x]))));
  const unsigned sum = __shfl_sync(~0u, m[0] + m[1] + m[2] + m[3], 0);
  if (never) *data = sum;
}
