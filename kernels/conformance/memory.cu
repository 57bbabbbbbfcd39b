// State spaces, generic addresses, atomics, mbarriers and printf.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "common/mbarrier.cuh"
#include "results.cuh"

__constant__ short SQUARES[8] = {0, -1, 4, -9, 16, -25, 36, -49};
__device__ unsigned PRIMES[4] = {2, 3, 5, 7};
__device__ unsigned* const THIRD_PRIME = PRIMES + 2;

__device__ __noinline__ unsigned through(const unsigned* anywhere) { return *anywhere; }

CONFORMANCE(spaces) {
  Results r(out);
  __shared__ uint4 fixed[128];
  extern __shared__ unsigned char dynamic[];
  const unsigned x = in[r.id()], t = threadIdx.x;
  unsigned local[8];
  for (int i = 0; i < 8; ++i) local[(i + x) % 8] = x >> i;
  fixed[t] = reinterpret_cast<const uint4*>(in)[t];
  dynamic[t] = x;
  __syncthreads();

  r.add(int(SQUARES[x % 8]));
  r.add(*THIRD_PRIME + PRIMES[x % 4]);
  r.add(int(reinterpret_cast<const signed char*>(fixed)[x % 2048]));
  r.add(unsigned(reinterpret_cast<const unsigned short*>(fixed)[x % 1024]));
  r.add(reinterpret_cast<const short4*>(fixed)[x % 256]);
  r.add(reinterpret_cast<const uchar4*>(dynamic)[x % 32]);
  r.add(__ldg(reinterpret_cast<const double*>(in) + x % 64));
  r.add(__ldcs(in + t) ^ __ldcv(in + 1));
  const unsigned* choices[] = {in + t, &fixed[127 - t].z, local + t % 8, PRIMES + t % 4};
  const unsigned* pointer = choices[x >> 4 & 3];
  r.add(through(pointer));
  r.add(__isGlobal(pointer) | __isShared(pointer) << 1 | __isLocal(pointer) << 2 | __isConstant(pointer) << 3);
}

// With one thread on each address, both the old and the new value are determined.
template <class T, class Atomic>
__device__ void alone(Results& r, T* cell, T first, T second, Atomic atomic) {
  *cell = first;
  r.add(atomic(cell, second));
  r.add(*cell);
}

template <class T> __device__ T bits_as(unsigned long long bits) {
  // Given half of a 64-bit register, ptxas 13.0 adds the wrong bits in a shared f16x2 atomic.
  if (sizeof(T) <= 4) bits = __shfl_sync(0xFFFFFFFF, unsigned(bits), threadIdx.x % 32);
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#define ALONE(T, call) \
  alone(r, reinterpret_cast<T*>(cell), bits_as<T>(a), bits_as<T>(b), [](T* p, T v) { return call; })

__device__ __forceinline__ void each_atomic(Results& r, void* cell, unsigned long long a, unsigned long long b) {
  using Wide = unsigned long long;
  ALONE(int, atomicAdd(p, v));          ALONE(Wide, atomicAdd(p, v));
  ALONE(int, atomicMin(p, v));          ALONE(unsigned, atomicMax(p, v));
  ALONE(long long, atomicMax(p, v));    ALONE(Wide, atomicMin(p, v));
  ALONE(int, atomicAnd(p, v));          ALONE(int, atomicOr(p, v));
  ALONE(Wide, atomicXor(p, v));         ALONE(int, atomicExch(p, v));
  ALONE(unsigned, atomicInc(p, v));     ALONE(unsigned, atomicDec(p, v));
  ALONE(int, atomicCAS(p, v, 7));       ALONE(unsigned short, atomicCAS(p, v, 7));
  ALONE(float, atomicAdd(p, v));        ALONE(double, atomicAdd(p, v));
  ALONE(__half, atomicAdd(p, v));       ALONE(__half2, atomicAdd(p, v));
  ALONE(__nv_bfloat16, atomicAdd(p, v)); ALONE(__nv_bfloat162, atomicAdd(p, v));
}

__device__ unsigned long long scratch[256];

CONFORMANCE(atomics_alone) {
  Results r(out);
  __shared__ unsigned long long box[128];
  const unsigned t = threadIdx.x, x = in[r.id()], y = in[r.id() + 256];
  const unsigned keep = t % 4 == 0 ? 0x80FFFFFF : 0xFFFFFFFF;  // some floats are subnormal
  const auto a = (unsigned long long)(y >> 2) << 32 | (x & keep);
  const auto b = t % 8 == 1 ? a : (unsigned long long)(y >> 2 ^ 0xFFFF) << 32 | (y & keep);
  each_atomic(r, scratch + r.id(), a, b);
  each_atomic(r, box + t, a, b);
}

// Only what does not depend on the order of the threads is recorded.
CONFORMANCE(atomics_contended) {
  Results r(out);
  __shared__ unsigned bins[8][4], tickets[128], lock, guarded;
  __shared__ float total;
  const unsigned t = threadIdx.x, x = in[r.id()], bin = x % 4;
  if (t < 32) bins[t / 4][t % 4] = t / 4 == 1 ? ~0u : 0;
  if (t == 0) total = lock = guarded = 0;
  __syncthreads();
  atomicAdd(&bins[0][bin], x);
  atomicMin(&bins[1][bin], x);
  atomicMax(&bins[2][bin], x);
  atomicXor(&bins[3][bin], x);
  atomicInc(&bins[4][bin], 6);
  atomicDec(&bins[5][bin], 6);
  asm volatile("red.shared.add.u32 [%0], %1;" :: "r"(shared_address(&bins[7][bin])), "r"(x >> 3) : "memory");
  tickets[atomicAdd(&bins[6][0], 1)] = 1;
  atomicAdd(&total, float(x % 64));
  const Patience patience;
  while (atomicCAS(&lock, 0, 1)) patience.trap_if_spent();
  __threadfence_block();
  *static_cast<volatile unsigned*>(&guarded) += x;
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  r.add(bins[t / 4 % 8][t % 4]);
  r.add(tickets[t]);
  r.add(total);
  r.add(guarded);
}

#define ON_MBARRIER(text, ...) asm volatile(text :: "r"(address), ##__VA_ARGS__ : "memory")

// Each thread steps an mbarrier of its own, and looks at both parities after each step.
CONFORMANCE(mbarriers) {
  Results r(out);
  __shared__ MBarrier barriers[128];
  const unsigned address = shared_address(barriers + threadIdx.x), count = 3 + in[r.id()] % 5;
  const auto look = [&] {
    for (unsigned parity : {0, 1}) {
      unsigned over;
      asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(over) : "r"(address), "r"(parity) : "memory");
      r.add(over);
    }
  };
  barriers[threadIdx.x].init(count);
  look();
  unsigned long long state;
  unsigned answer;
  asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 1;" : "=l"(state) : "r"(address) : "memory");
  asm volatile("mbarrier.pending_count.b64 %0, %1;" : "=r"(answer) : "l"(state));
  r.add(answer);
  const auto look_by_state = [&] {
    asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(answer) : "r"(address), "l"(state) : "memory");
    r.add(answer);
  };
  look_by_state();
  ON_MBARRIER("mbarrier.arrive.shared.b64 _, [%0], %1;", "r"(count - 1));
  look();
  look_by_state();
  ON_MBARRIER("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 48;");
  ON_MBARRIER("mbarrier.expect_tx.shared.b64 [%0], 16;");
  ON_MBARRIER("mbarrier.arrive.shared.b64 _, [%0], %1;", "r"(count - 1));
  look();
  ON_MBARRIER("mbarrier.complete_tx.shared.b64 [%0], 32;");
  look();
  ON_MBARRIER("mbarrier.complete_tx.shared.b64 [%0], 32;");
  look();
  ON_MBARRIER("mbarrier.arrive_drop.shared.b64 _, [%0];");
  for (int phase = 0; phase < 2; ++phase) {
    ON_MBARRIER("mbarrier.arrive.shared.b64 _, [%0], %1;", "r"(count - 1));
    look();
  }
  ON_MBARRIER("mbarrier.inval.shared.b64 [%0];");
}

CONFORMANCE(printing) {
  Results r(out);
  const int x = in[0];
  const double infinity = 1e308 * (in[1] | 16);
  r.add(printf("plain, 100%%\n"));
  r.add(printf("%d %i %u %x %X %o|%5d|%-5d|%05d|%+d|% d|%.4d\n", x, -7, x, x, x, x, 42, 42, -42, 42, 42, 42));
  r.add(printf("%lld %llu %lx %hd %hu %#x %#x %#o %08.3d\n", -(1ll << 40), ~0ull, 1l << 36, short(x), short(x), 255, 0, 8, 5));
  r.add(printf("%f %.0f %8.3f %-8.2f| %e %E %g %G %g %#g %a\n", 0.1f, 2.5, -3.14159, 1.0, 1234.5, 1e-9, 1e-5, 1e20, 100.0, 2.0, 0.75));
  r.add(printf("%f %F %5.1f %+f %06f\n", infinity, -infinity, -0.0, 1.0, infinity));
  r.add(printf("%s|%8s|%-8s|%.2s|%c%c|%p|%*d|\n", "text", "right", "left", "cut", 'o', 'k', (void*)0, 6, 12));
  r.add(printf("UTF-8: →\n"));
}

CONFORMANCE(vector_atomics) {
  Results r(out);
  float2* mine = reinterpret_cast<float2*>(r.next);
  r.add(make_float2(in[threadIdx.x] % 1000, 0.1f));
  r.add(atomicAdd(mine, make_float2(0.3f, threadIdx.x)));
  asm volatile("red.global.add.noftz.v2.f16x2 [%0], {%1, %1};" :: "l"(mine), "r"(0x3C00'1234) : "memory");
}
