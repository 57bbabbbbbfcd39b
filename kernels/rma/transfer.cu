// The kernels behind `rma.put` and `rma.get`: a tile for each thread, warp or block.
#include "tile.cuh"

template <int N>
struct Transfer {
  long long to_spacing, from_spacing;  // elements from one tile to the next
  int to_strides[N], from_strides[N];
  rma::Box<N> box;
  int tiles, pe, rounds;
};

// The end of a launch completes its puts. For timing, REPEAT sends each tile in several rounds,
// with a quiet after each.
template <int SIZE, int N, rma::Scope SCOPE, bool PUT, bool REPEAT>
__global__ __launch_bounds__(1024)
void transfer(const rma::World* __restrict__ world, char* to, const char* from, Transfer<N> t) {
  using T = typename rma::WordOf<SIZE>::Type;
  const unsigned team_size = SCOPE == rma::thread ? 1 : SCOPE == rma::warp ? 32 : blockDim.x;
  const unsigned tile = blockIdx.x * (blockDim.x / team_size) + threadIdx.x / team_size;
  if (tile >= t.tiles) return;

  rma::Tensor<T, N> target{reinterpret_cast<T*>(to) + tile * t.to_spacing};
  rma::Tensor<const T, N> source{reinterpret_cast<const T*>(from) + tile * t.from_spacing};
  for (int d = 0; d < N; ++d) {
    target.strides[d] = t.to_strides[d], source.strides[d] = t.from_strides[d];
  }
#pragma unroll 1
  for (int round = 0; round < (REPEAT ? t.rounds : 1); ++round) {
    const rma::Status status = PUT ? world->put<SCOPE>(target, source, t.box, t.pe)
                                   : world->get<SCOPE>(target, source, t.box, t.pe);
    if (status != rma::ok) __trap();  // the host has already checked
    if (REPEAT) rma::quiet<SCOPE>();
  }
}
