// cp.async and bulk copies.
#include "common/copies.cuh"
#include "common/descriptors.cuh"
#include "results.cuh"

CONFORMANCE(async_copies) {
  Results r(out);
  __shared__ uint4 rows[4][128];
  __shared__ MBarrier landed;
  const unsigned t = threadIdx.x, *mine = in + 4 * (t * 5 % 128);
  for (auto& row : rows) row[t] = make_uint4(~0u, ~0u, ~0u, ~0u);
  if (t == 0) landed.init(2 * 128);
  __syncthreads();

  async::copy(&rows[0][t], mine);
  async::commit();
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(&rows[1][t])), "l"(mine), "r"(t % 17) : "memory");
  async::commit();
  async::wait<1>();
  r.add(rows[0][t].w);
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 8, p; }"
               "cp.async.wait_all;"
               :: "r"(shared_address(&rows[2][t])), "l"(mine), "r"(t % 3) : "memory");
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;"
               "cp.async.mbarrier.arrive.shared.b64 [%2];"
               "cp.async.mbarrier.arrive.noinc.shared.b64 [%2];"
               :: "r"(shared_address(&rows[3][t].y)), "l"(mine + 1), "r"(shared_address(&landed))
               : "memory");
  landed.arrive();
  landed.wait(0);
  for (auto& row : rows) {
    const uint4 words = row[127 - t];
    r.add(make_uint2(words.x, words.y)), r.add(make_uint2(words.z, words.w));
  }
}

CONFORMANCE(bulk_copies) {
  Results r(out);
  __shared__ __align__(16) unsigned words[256];
  __shared__ MBarrier landed;
  const unsigned t = threadIdx.x;
  if (t == 0) landed.init(1);
  __syncthreads();
  if (t == 0) {
    landed.arrive_and_expect(1024);
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 1024;" :: "l"(in));
    for (int part = 0; part < 2; ++part) {
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                   " [%0], [%1], %2, [%3];"
                   :: "r"(shared_address(words + 12 * part)), "l"(in + 4 + 400 * part + 8 * blockIdx.x),
                      "r"(part ? 976 : 48), "r"(shared_address(&landed)) : "memory");
    }
  }
  landed.wait(0);
  words[2 * t] += t;
  publish_to_tensor_cores();
  __syncthreads();
  if (t == 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 1024;"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                 :: "l"(r.next), "r"(shared_address(words)) : "memory");
  }
}
