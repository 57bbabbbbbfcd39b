// One thread issues tcgen05 instructions, on an image of shared memory and 32 columns of TMEM that
// come from `cells[lane][column]` and go back there. Descriptors count their starts from the image.
#include "common/descriptors.cuh"
#include "common/tmem.cuh"
#include "common/umma.cuh"

constexpr int IMAGE_CHUNKS = 2048;

template <class Issue>
__device__ void probe(const uint4* image, unsigned* cells, Issue issue) {
  __shared__ uint4 storage[IMAGE_CHUNKS + 64];
  __shared__ MBarrier done;
  uint4* tile = storage + -shared_address(storage) % 1024 / 16;
  if (threadIdx.x == 0) done.init(1);
  for (int i = threadIdx.x; i < IMAGE_CHUNKS; i += 128) tile[i] = image[i];
  publish_to_tensor_cores();
  const unsigned d = tmem::allocate(64);
  auto& row = *reinterpret_cast<unsigned(*)[32]>(cells + 32 * threadIdx.x);
  tmem::Shape32x32b<32>::store(tmem::own_lanes(d), row);
  tmem::wait_for_stores();
  tmem::sync_block();
  if (threadIdx.x == 0) {
    issue(d, shared_address(tile) / 16);
    umma::commit(done);
  }
  umma::wait(done, 0);
  __syncwarp();
  tmem::Shape32x32b<32>::load(tmem::own_lanes(d), row);
  tmem::wait_for_loads();
  tmem::release(d, 64);
}

// %0 is the address of the cells, %1 and %2 describe A and B, %3 the MMA, and %4 is spare TMEM.
#define PROBE(name, instructions)                                                          \
  __global__ void name(const uint4* image, unsigned long long a, unsigned long long b,     \
                       unsigned shape, unsigned* cells) {                                  \
    probe(image, cells, [=](unsigned d, unsigned start) {                                  \
      asm volatile("{ .reg .pred yes; setp.eq.u32 yes, 0, 0;" instructions "}"             \
                   :: "r"(d), "l"(a + start), "l"(b + start), "r"(shape), "r"(d + 32) : "memory"); \
    });                                                                                    \
  }
#define COPY(shape, to) "tcgen05.cp.cta_group::1." shape " " to ", %1;"
#define MMA(kind, a) "tcgen05.mma.cta_group::1.kind::" #kind " [%0], " a ", %2, %3, yes;"

// The product is added twice. In the second kernel, A goes by way of TMEM.
#define KIND(kind)                          \
  PROBE(kind, MMA(kind, "%1") MMA(kind, "%1")) \
  PROBE(kind##_tmem, COPY("128x256b", "[%4]") MMA(kind, "[%4]") MMA(kind, "[%4]"))
KIND(f16) KIND(tf32) KIND(f8f6f4) KIND(i8)

PROBE(copy0, COPY("128x256b", "[%0]"))
PROBE(copy1, COPY("128x128b", "[%0]"))
PROBE(copy2, COPY("64x128b.warpx2::02_13", "[%0]"))
PROBE(copy3, COPY("64x128b.warpx2::01_23", "[%0]"))
PROBE(copy4, COPY("32x128b.warpx4", "[%0]"))
PROBE(copy5, COPY("4x256b", "[%0]"))
