// ldmatrix, stmatrix, mma.sync and wgmma. `in` holds the bits of the operands.
#include "common/operands.cuh"
#include "common/descriptors.cuh"
#include "results.cuh"

#define MOVE(count, transposed)                                                                   \
  {                                                                                               \
    unsigned m[count], address = shared_address(rows + (t * 7 + 3) % 32);                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x" #count transposed ".shared.b16 {" LIST_##count    \
                 "}, [%0];" : "+r"(address), EACH_##count("=r", m) :: "memory");                  \
    for (unsigned each : m) r.add(each);                                                          \
    for (int i = 0; i < count; ++i) m[i] = in[128 + 32 * i + t];                                  \
    __syncwarp();                                                                                 \
    asm volatile("stmatrix.sync.aligned.m8n8.x" #count transposed ".shared.b16 [%0], {"           \
                 LIST_##count "};" :: "r"(address), EACH_##count("r", m) : "memory");             \
    __syncwarp();                                                                                 \
    r.add(make_uint2(rows[t].x, rows[t].y));                                                      \
    r.add(make_uint2(rows[t].z, rows[t].w));                                                      \
  }

CONFORMANCE(move_matrices) {
  Results r(out);
  __shared__ uint4 rows[32];
  const unsigned t = threadIdx.x;
  rows[t] = reinterpret_cast<const uint4*>(in)[t];
  __syncwarp();
  MOVE(1, "") MOVE(2, "") MOVE(4, "") MOVE(1, ".trans") MOVE(2, ".trans") MOVE(4, ".trans")
}

// The second instruction of each pair adds to the result of the first.
#define MMA(form, count, operands)                                                               \
  {                                                                                              \
    unsigned d[4] = {};                                                                          \
    for (int step = 0; step < 2; ++step) {                                                       \
      const unsigned* ab = in + 12 * r.id() + 6 * step;                                          \
      asm volatile("mma.sync.aligned." form " " operands ";"                                     \
                   : EACH_4("+r", d) : EACH_4("r", ab), EACH_2("r", ab + 4));                    \
    }                                                                                            \
    for (int i = 0; i < count; ++i) r.add(d[i]);                                                 \
  }
#define D4 "{%0, %1, %2, %3}"
#define D2 "{%0, %1}"
#define K16 ", {%4, %5, %6, %7}, {%8, %9}, "
#define K8 ", {%4, %5}, {%8}, "

CONFORMANCE(mma_f16) {
  Results r(out);
  MMA("m16n8k16.row.col.f32.f16.f16.f32", 4, D4 K16 D4)
  MMA("m16n8k8.row.col.f32.f16.f16.f32", 4, D4 K8 D4)
  MMA("m16n8k16.row.col.f16.f16.f16.f16", 2, D2 K16 D2)
  MMA("m16n8k8.row.col.f16.f16.f16.f16", 2, D2 K8 D2)
}

CONFORMANCE(mma_bf16) {
  Results r(out);
  MMA("m16n8k16.row.col.f32.bf16.bf16.f32", 4, D4 K16 D4)
  MMA("m16n8k8.row.col.f32.bf16.bf16.f32", 4, D4 K8 D4)
}

constexpr int IMAGE_WORDS = 8192;

// Each block copies `in` to shared memory and multiplies by two descriptors of its own, which
// follow that image and count their starts from it.
struct Operands { unsigned long long a, b; };
__device__ Operands load_image(const unsigned* in) {
  __shared__ unsigned storage[IMAGE_WORDS + 256];
  const unsigned skip = -shared_address(storage) % 1024;
  for (int i = threadIdx.x; i < IMAGE_WORDS; i += 128) storage[skip / 4 + i] = in[i];
  publish_to_tensor_cores();
  __syncthreads();
  const Operands mine = reinterpret_cast<const Operands*>(in + IMAGE_WORDS)[blockIdx.x];
  const unsigned start = (shared_address(storage) + skip) >> 4;
  return {mine.a + start, mine.b + start};
}

#define WGMMA(form, count, A, tail)                                                              \
  {                                                                                              \
    unsigned d[8] = {};                                                                          \
    unsigned long long b = operands.b;                                                           \
    asm volatile("wgmma.fence.sync.aligned;"                                                     \
                 "wgmma.mma_async.sync.aligned." form " {" LIST_##count "}, " A ", %0, 0, 1, 1, " tail ";"  \
                 "wgmma.mma_async.sync.aligned." form " {" LIST_##count "}, " A ", %0, 1, 1, 1, " tail ";"  \
                 "wgmma.mma_async.sync.aligned." form " {" LIST_##count "}, " A ", %0, 1, -1, 1, " tail ";" \
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"             \
                 : "+l"(b), EACH_8("+r", d) : "l"(operands.a), EACH_4("r", in + 4 * threadIdx.x) : "memory"); \
    for (int i = 0; i < count; ++i) r.add(d[i]);                                                 \
  }
#define A_SHARED "%9"
#define A_REGISTERS "{%10, %11, %12, %13}"

CONFORMANCE(wgmma_bf16) {
  Results r(out);
  const Operands operands = load_image(in);
  WGMMA("m64n16k16.f32.bf16.bf16", 8, A_SHARED, "0, 1")
  WGMMA("m64n16k16.f32.bf16.bf16", 8, A_SHARED, "1, 0")
}

CONFORMANCE(wgmma_f16) {
  Results r(out);
  const Operands operands = load_image(in);
  WGMMA("m64n8k16.f32.f16.f16", 4, A_SHARED, "0, 0")
  WGMMA("m64n16k16.f16.f16.f16", 4, A_SHARED, "1, 1")
  WGMMA("m64n16k16.f32.f16.f16", 8, A_REGISTERS, "0")
}
