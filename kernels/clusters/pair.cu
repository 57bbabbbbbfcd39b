// S = Q * K^T on Blackwell, with bf16 operands and an fp32 result. Each pair of blocks makes one
// tile of m queries by n keys. m is 128 or 256, and n is 64, 128 or 256.
#include "common/descriptors.cuh"
#include "common/umma.cuh"
#include "pair.cuh"

constexpr int THREADS = 128, HEAD = 64, K_STEP = 16, ROW_BYTES = 2 * HEAD, MOST_ROWS = 128;

__device__ inline unsigned long long descriptor(const char* rows, int count, int k) {
  const Tile tile{shared_address(rows), count, 128, 0};
  return matrix_descriptor(tile.unswizzled(0, k), tile.strides());
}

// The maps' boxes are half a tile: m / 2 queries, and n / 2 keys.
__global__ void __cluster_dims__(2) __launch_bounds__(THREADS)
pair_scores(const __grid_constant__ CUtensorMap q, const __grid_constant__ CUtensorMap k, float* s,
            int queries, int keys, int m, int n) {
  __shared__ __align__(1024) char a[MOST_ROWS * ROW_BYTES], b[MOST_ROWS * ROW_BYTES];
  __shared__ MBarrier full, done;
  const unsigned rank = cluster::rank(), half = rank % 2, leader = rank - half;
  const int first_query = blockIdx.x * (m / 2), first_key = blockIdx.y * n;
  const int columns = m == 256 ? n : n / 2;

  if (threadIdx.x == 0) {
    full.init(1);
    done.init(1);
    publish_to_tensor_cores();  // the TMA must see the barriers too
  }
  cluster::sync();
  const unsigned d = pair::allocate(columns);
  pair::sync();  // the leader's MMA writes the other block's columns too

  if (threadIdx.x == 0) {  // in both blocks
    const unsigned counter = cluster::address_in(leader, &full);
    pair::load(a, q, first_query, counter);
    pair::load(b, k, first_key + half * (n / 2), counter);
  }
  if (threadIdx.x == 0 && rank == leader) {
    full.arrive_and_expect((m + n) * ROW_BYTES);
    umma::wait(full, 0);
    const unsigned shape = instruction_descriptor(m, n, 0, 0);
    for (int at = 0; at < HEAD; at += K_STEP) {
      pair::multiply(d, descriptor(a, m / 2, at), descriptor(b, n / 2, at), shape, at > 0);
    }
    pair::commit(done, 0b11);
  }
  umma::wait(done, 0);
  __syncwarp();

  // Thread t reads TMEM lane t. If a block has only 64 queries, lanes 64-127 have the later keys.
  const int query = first_query + threadIdx.x % (m / 2);
  for (int column = 0; column < columns; column += 32) {
    unsigned cells[32];
    tmem::Shape32x32b<32>::load(tmem::own_lanes(d) + column, cells);
    tmem::wait_for_loads();
    const int key = first_key + threadIdx.x / (m / 2) * columns + column;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if (query >= queries || key + i >= keys) continue;
      s[size_t(query) * keys + key + i] = __uint_as_float(cells[i]);
    }
  }
  pair::release(d, columns);
}
