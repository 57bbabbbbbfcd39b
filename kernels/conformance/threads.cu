// Special registers, branches, calls, and what warps and blocks do together.
#include "results.cuh"

constexpr unsigned ALL = 0xFFFFFFFF;

#define SPECIAL(name) [] { unsigned v; asm("mov.u32 %0, %%" name ";" : "=r"(v)); return v; }()

CONFORMANCE(geometry) {
  Results r(out);
  for (dim3 each : {dim3(threadIdx), dim3(blockIdx), blockDim, gridDim}) r.add(each.x | each.y << 8 | each.z << 16);
  r.add(SPECIAL("laneid"));
  r.add(SPECIAL("lanemask_eq"));
  r.add(SPECIAL("lanemask_lt"));
  r.add(SPECIAL("lanemask_le"));
  r.add(SPECIAL("lanemask_gt"));
  r.add(SPECIAL("lanemask_ge"));
  r.add(SPECIAL("dynamic_smem_size"));
  r.add(__activemask());
  r.add(__ballot_sync(ALL, in[r.id()] & 1));  // the last warp is partial
}

struct Pair { short low; double high; };
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int triple(int n) { return 3 * n; }
__device__ __noinline__ Pair swap(Pair p, const int* table) { return {short(p.high), double(p.low + table[p.low & 3])}; }
__device__ __noinline__ int digits(int n, int depth) {
  int mine[4];
  for (int i = 0; i < 4; ++i) mine[(i + n) & 3] = n + i;
  return depth ? digits(n / 3, depth - 1) * 7 + mine[depth & 3] : mine[0];
}
__device__ int (*const FUNCTIONS[])(int) = {fibonacci, triple};

CONFORMANCE(control) {
  Results r(out);
  const unsigned x = in[r.id()];
  unsigned steps = 0;
  for (unsigned n = x % 200 + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  r.add(steps);
  r.add(fibonacci(x % 9));
  r.add(FUNCTIONS[x >> 8 & 1](x % 7));
  r.add(digits(x % 1000, x >> 12 & 7));
  const int table[4] = {int(x), 2, 3, int(steps)};
  const Pair swapped = swap({short(x), double(x % 100)}, table);
  r.add(swapped.low);
  r.add(swapped.high);
  unsigned chosen;
  asm("{ targets: .branchtargets first, second, third; brx.idx %1, targets;"
      "first: mov.u32 %0, 10; bra done; second: mov.u32 %0, 20; bra done; third: mov.u32 %0, 30; done: }"
      : "=r"(chosen) : "r"(x % 3));
  r.add(chosen);
  if (x & 16) return;
  r.add(x);
}

CONFORMANCE(shuffles) {
  Results r(out);
  const unsigned x = in[r.id()], lane = threadIdx.x % 32;
  for (int width = 4; width <= 32; width *= 2) {
    r.add(__shfl_sync(ALL, x, x >> 8, width));
    r.add(__shfl_up_sync(ALL, x, x % 9, width));
    r.add(__shfl_down_sync(ALL, x, x % 9, width));
    r.add(__shfl_xor_sync(ALL, x, x % 32, width));
  }
  unsigned value, in_range;
  asm volatile("{ .reg .pred p; shfl.sync.down.b32 %0|p, %2, 3, 0x181f, -1; selp.u32 %1, 1, 0, p; }"
               : "=r"(value), "=r"(in_range) : "r"(x));
  r.add(make_uint2(value, in_range));
  r.add(__shfl_xor_sync(lane < 16 ? 0xFFFF : 0xFFFF0000, double(x), 5));
  // Two instructions in different branches make up one shuffle.
  if (lane % 2) {
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(value) : "r"(x + 1));
  } else {
    asm volatile("shfl.sync.bfly.b32 %0, %1, 3, 31, -1; // even" : "=r"(value) : "r"(x * 2));
  }
  r.add(value);
}

CONFORMANCE(votes) {
  Results r(out);
  const unsigned x = in[r.id()], warp = threadIdx.x / 32;
  const unsigned team = __match_any_sync(ALL, x % 3);
  for (unsigned mask : {ALL, team}) {
    for (bool vote : {bool(x & 4), warp > 0, x % 3 == 0}) {
      r.add(__ballot_sync(mask, vote));
      r.add(__all_sync(mask, vote) | __any_sync(mask, vote) << 1 | __uni_sync(mask, vote) << 2);
    }
    int same;
    r.add(__match_all_sync(mask, x % 3, &same));
    r.add(same);
    r.add(__match_any_sync(mask, (unsigned long long)(x % 5) << 32));
    r.add(__reduce_add_sync(mask, x));
    r.add(make_uint2(__reduce_min_sync(mask, x), __reduce_max_sync(mask, x)));
    r.add(make_int2(__reduce_min_sync(mask, int(x)), __reduce_max_sync(mask, int(x))));
    r.add(make_uint2(__reduce_and_sync(mask, x | x >> 1 | x >> 2), __reduce_or_sync(mask, x & x >> 1 & x >> 2)));
    r.add(__reduce_xor_sync(mask, x));
  }
  unsigned leader, elected;
  asm volatile("{ .reg .pred p; elect.sync %0|p, -1; selp.u32 %1, 1, 0, p; }" : "=r"(leader), "=r"(elected));
  r.add(make_uint2(leader, elected));
}

CONFORMANCE(barriers) {
  Results r(out);
  __shared__ unsigned box[128];
  const unsigned x = in[r.id()], t = threadIdx.x;
  box[t] = x;
  r.add(__syncthreads_count(x & 1));
  r.add(box[127 - t]);
  r.add(__syncthreads_and(x != 0) | __syncthreads_and(x & 1) << 1);
  r.add(__syncthreads_or(t == 77) | __syncthreads_or(x == 0) << 1);

  // Warps 0 and 1 hand over to warps 2 and 3, each through a barrier of its own.
  const unsigned barrier = 1 + t / 32 % 2;
  if (t < 64) {
    box[t + 64] = x * 3;
    asm volatile("bar.arrive %0, 64;" :: "r"(barrier) : "memory");
    r.add(0u);
  } else {
    asm volatile("bar.sync %0, 64;" :: "r"(barrier) : "memory");
    r.add(box[t]);
  }
  unsigned count;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.popc.u32 %0, %1, 64, p; }"
               : "=r"(count) : "r"(3 + t / 64), "r"(x & 2) : "memory");
  r.add(count);

  __syncthreads();
  if (t % 2) { box[t] = t; __syncwarp(); r.add(box[t - 1]); }
  else       { box[t] = x; __syncwarp(); r.add(box[t + 1] + 1); }
}

// Threads that have exited no longer count.
CONFORMANCE(early_exit) {
  Results r(out);
  __shared__ unsigned box[128];
  if (threadIdx.x >= 50) return;
  box[threadIdx.x] = in[r.id()];
  r.add(__syncthreads_count(1));
  r.add(box[49 - threadIdx.x]);
}
