// The TMA's boxes, in each mode. A load leaves its image of shared memory in `out`.
#include "common/cluster.cuh"
#include "common/copies.cuh"
#include "common/descriptors.cuh"

constexpr int IMAGE_WORDS = 1024;

// Shared memory on a 1024-byte boundary, with each word's own number in it.
__device__ unsigned* numbered_image() {
  __shared__ unsigned storage[IMAGE_WORDS + 256];
  unsigned* image = storage + -shared_address(storage) % 1024 / 4;
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += blockDim.x) image[i] = 0xA000'B000 + 0x1'0001 * i;
  publish_to_tensor_cores();
  __syncthreads();
  return image;
}

// `at` has the coordinates, and from its sixth place the offsets of an im2col load.
#define COORDINATES "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
#define AT_1 "{%2}"
#define AT_2 "{%2, %3}"
#define AT_3 "{%2, %3, %4}"
#define AT_4 "{%2, %3, %4, %5}"
#define AT_5 "{%2, %3, %4, %5, %6}"

#define LOAD(name, form, coordinates, offsets)                                                  \
  __global__ void load_##name(const __grid_constant__ CUtensorMap map, const int* at, int offset, \
                              int bytes, unsigned* out) {                                       \
    __shared__ MBarrier landed;                                                                 \
    if (threadIdx.x == 0) landed.init(1);                                                       \
    const unsigned* image = numbered_image();                                                   \
    if (threadIdx.x == 0) {                                                                     \
      landed.arrive_and_expect(bytes);                                                          \
      asm volatile("cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes"                 \
                   " [%0], [%1, " coordinates "], [%7]" offsets ";"                             \
                   :: "r"(shared_address(image) + offset), "l"(&map), COORDINATES,              \
                      "r"(shared_address(&landed)), "h"(short(at[5])), "h"(short(at[6])),       \
                      "h"(short(at[7])) : "memory");                                            \
    }                                                                                           \
    landed.wait(0);                                                                             \
    __syncthreads();                                                                            \
    if (threadIdx.x == 0) landed.arrive();                                                      \
    landed.wait(1); /* which would trap if the load had reported more than `bytes` */           \
    for (int i = threadIdx.x; i < IMAGE_WORDS; i += blockDim.x) out[i] = image[i];              \
  }

// A store takes its map from global memory.
#define STORE(name, rank, mode, coordinates)                                                    \
  __global__ void store_##name(const CUtensorMap* map, const int* at, int offset) {             \
    const unsigned* image = numbered_image();                                                   \
    if (threadIdx.x) return;                                                                    \
    asm volatile("cp.async.bulk.tensor." #rank "d.global.shared::cta" mode ".bulk_group"        \
                 " [%1, " coordinates "], [%0];"                                                \
                 :: "r"(shared_address(image) + offset), "l"(map), COORDINATES : "memory");     \
    tma::commit();                                                                              \
    tma::wait_until_read<0>();                                                                  \
  }

#define TILED(rank)                                                       \
  LOAD(tile_##rank, #rank "d.shared::cluster.global", AT_##rank, "")      \
  STORE(tile_##rank, rank, "", AT_##rank)
#define IM2COL(rank, offsets)                                                       \
  LOAD(im2col_##rank, #rank "d.shared::cluster.global.im2col", AT_##rank, offsets)  \
  STORE(im2col_##rank, rank, ".im2col_no_offs", AT_##rank)

TILED(1) TILED(2) TILED(3) TILED(4) TILED(5)
IM2COL(3, ", {%8}") IM2COL(4, ", {%8, %9}") IM2COL(5, ", {%8, %9, %10}")
#if __CUDA_ARCH__ >= 1000
LOAD(listed_2, "2d.shared::cta.global.tile::gather4", AT_5, "")
#endif
#if __CUDA_ARCH__ / 100 == 10
STORE(listed_2, 2, ".tile::scatter4", AT_5)
#endif

// Each of four blocks loads three rows of one swizzled tile, for all of them.
__global__ void __cluster_dims__(4) load_in_slices(const __grid_constant__ CUtensorMap map, unsigned* out) {
  __shared__ MBarrier landed;
  if (threadIdx.x == 0) landed.init(1), landed.arrive_and_expect(12 * 128);
  const unsigned *image = numbered_image(), row = 3 * cluster::rank();
  cluster::sync();
  if (threadIdx.x == 0) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {0, %2}], [%3], 15;"
                 :: "r"(shared_address(image) + 128 * row), "l"(&map), "r"(row),
                    "r"(shared_address(&landed)) : "memory");
  }
  landed.wait(0);
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += blockDim.x) out[IMAGE_WORDS * blockIdx.x + i] = image[i];
  cluster::sync();
}

// All but the first eight bytes, which are the tensor's address.
__global__ void read_map(const CUtensorMap* map, unsigned* out) {
  out[threadIdx.x] = reinterpret_cast<const unsigned*>(map)[2 + threadIdx.x];
}
