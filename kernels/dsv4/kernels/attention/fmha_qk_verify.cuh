// The scores of one query against all the keys, on the tensor cores.
#pragma once
#include "fmha_umma_desc.cuh"

namespace dsv4::kernels::attention {

// The grid is (1, heads, batch), and the heads of a batch share its keys. The strides are from one
// batch to the next, in elements. The query is row 0 of a tile whose other rows are zeros.
template <int HD>
__global__ void __launch_bounds__(NTHREADS)
fmha_qk_verify(const uint16_t* q, const uint16_t* k, float* s, int q_stride, int k_stride, int keys,
               float scale) {
  extern __shared__ char storage[];
  const Operands<HD> tiles(storage);
  const size_t head = blockIdx.y, batch = blockIdx.z;
  float* scores = s + (batch * gridDim.y + head) * keys;
  Product product;

  tiles.fill(tiles.queries, q + batch * q_stride + head * HD, 1);
  for (int first = 0; first < keys; first += KEYS) {
    tiles.fill(tiles.keys, k + batch * k_stride + size_t(first) * HD, keys - first);
    publish_to_tensor_cores();
    __syncthreads();
    product.multiply<HD>(tiles.queries, tiles.keys);
    product.for_each_pair([=](int row, int column, float sum, float next_sum) {
      const int key = first + column;
      if (row == 0 && key < keys) scores[key] = scale * sum;
      if (row == 0 && key + 1 < keys) scores[key + 1] = scale * next_sum;
    });
    __syncthreads();  // the next keys replace these
  }
  product.finish();
}

}  // namespace dsv4::kernels::attention
