// The denominator of softmax: each block has one query, and sums exp(score) over its head's keys.
// So the blocks of one head want the same tiles, and loading them is most of the work.
#include "common/cluster.cuh"
#include "common/descriptors.cuh"
#include "multicast.cuh"

constexpr int KEYS = 128;  // in a tile, and a thread for each
constexpr int CHUNKS = 8;  // of four floats, in a key
constexpr int STAGES = 2;

// The TMA has swizzled the key's chunks, which keeps neighbouring threads in different banks.
__device__ inline float score(const float4 (&query)[CHUNKS], const float4* key) {
  float sum = 0;
#pragma unroll
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    const float4 a = query[chunk], b = key[chunk ^ threadIdx.x % 8];
    sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }
  return sum * rsqrtf(4 * CHUNKS);
}

// The box of `keys` is a block's slice of a tile with `multicast`, and a whole tile without.
// Multicast needs the `handshake`. It is a switch of its own so that its cost can be measured.
__global__ void __launch_bounds__(KEYS)
softmax_sums(const float4* queries, const __grid_constant__ CUtensorMap keys, int key_count,
             bool multicast, bool handshake, float* sums) {
  __shared__ __align__(1024) float4 ring[STAGES][KEYS][CHUNKS];
  __shared__ MBarrier full[STAGES], empty[STAGES];
  const unsigned rank = cluster::rank(), size = cluster::size();
  const int head = blockIdx.y, own = head * gridDim.x + blockIdx.x;
  const int tiles = (key_count - 1) / KEYS + 1;

  const auto ask_for = [&](int tile) {
    const int stage = tile % STAGES, first = rank * KEYS / size;
    full[stage].arrive_and_expect(sizeof(ring[stage]));
    if (multicast) {
      const unsigned short everyone = (1 << size) - 1;
      load_multicast(ring[stage][first], keys, tile * KEYS + first, head, full[stage], everyone);
    } else {
      tma::load(ring[stage], keys, 0, tile * KEYS, head, full[stage]);
    }
  };  // ask_for

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      full[stage].init(1);
      empty[stage].init(size);
    }
    publish_to_tensor_cores();  // the TMA must see the barriers too
  }
  cluster::sync();  // a block's barriers must exist before another's bytes reach them
  for (int tile = 0; threadIdx.x == 0 && tile < min(tiles, STAGES); ++tile) ask_for(tile);

  float4 query[CHUNKS];
  for (int i = 0; i < CHUNKS; ++i) query[i] = queries[size_t(own) * CHUNKS + i];
  float sum = 0;

  for (int tile = 0; tile < tiles; ++tile) {
    const int stage = tile % STAGES, parity = tile / STAGES % 2;
    full[stage].wait(parity);
    const float weight = __expf(score(query, ring[stage][threadIdx.x]));
    if (tile * KEYS + threadIdx.x < key_count) sum += weight;
    __syncthreads();  // this block is done with the stage
    if (tile + STAGES >= tiles) continue;
    if (handshake) {  // tell every block so, and hear the same from all
      if (threadIdx.x < size) cluster::arrive_in(threadIdx.x, empty[stage]);
      if (threadIdx.x == 0) empty[stage].wait(parity);
    }
    if (threadIdx.x == 0) ask_for(tile + STAGES);
  }  // for each tile

  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
  if (threadIdx.x % 32 == 0) atomicAdd(&sums[own], sum);
  cluster::sync();  // nobody leaves while another block may be touching it
}
