// Clusters: their registers and addresses, and each way in which one block reaches another.
#include "common/cluster.cuh"
#include "common/descriptors.cuh"
#include "results.cuh"

#define SPECIAL(name) { unsigned value; asm("mov.u32 %0, %%" name ";" : "=r"(value)); r.add(value); }
#define EACH_AXIS(name) SPECIAL(name ".x") SPECIAL(name ".y") SPECIAL(name ".z")
#define TRUTH(instruction, ...)                                                         \
  {                                                                                     \
    unsigned value;                                                                     \
    asm volatile("{ .reg .pred p;" instruction "; selp.u32 %0, 1, 0, p; }" : "=r"(value) : __VA_ARGS__); \
    r.add(value);                                                                       \
  }

__device__ void describe_cluster(unsigned long long* out) {
  Results r(out);
  __shared__ unsigned variable;
  EACH_AXIS("clusterid") EACH_AXIS("nclusterid") EACH_AXIS("cluster_ctaid") EACH_AXIS("cluster_nctaid")
  SPECIAL("cluster_ctarank") SPECIAL("cluster_nctarank")
  TRUTH("mov.pred p, %%is_explicit_cluster")

  const unsigned own = shared_address(&variable), peer = threadIdx.x % cluster::size();
  const unsigned* pointer = cluster::pointer_in(peer, &variable);
  r.add(own >> 24), r.add(cluster::address_in(peer, &variable) - own), r.add(pointer - &variable);
  unsigned rank;
  asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(rank) : "r"(cluster::address_in(peer, &variable)));
  r.add(rank);
  asm("getctarank.u64 %0, %1;" : "=r"(rank) : "l"(pointer));
  r.add(rank);
  TRUTH("isspacep.shared p, %1", "l"(pointer))
  TRUTH("isspacep.shared::cluster p, %1", "l"(pointer))
  TRUTH("isspacep.shared::cluster p, %1", "l"(out))
  unsigned long long wide;
  asm("cvta.to.shared::cluster.u64 %0, %1;" : "=l"(wide) : "l"(pointer));
  r.add(unsigned(wide) - own);
}

CONFORMANCE(cluster_of_one) { describe_cluster(out); }
CONFORMANCE(cluster_by_launch) { describe_cluster(out); }
__cluster_dims__(2, 3, 1) CONFORMANCE(cluster_by_directive) { describe_cluster(out); }

__cluster_dims__(4) CONFORMANCE(distributed_memory) {
  Results r(out);
  __shared__ uint4 rows[64];
  __shared__ unsigned inbox[64], totals[4];
  const unsigned t = threadIdx.x, me = cluster::rank(), peer = (me + t) % 4;
  rows[t] = reinterpret_cast<const uint4*>(in)[64 * me + t];
  if (t < 4) totals[t] = blockIdx.x;
  cluster::sync();

  uint2 pair;
  asm volatile("ld.shared::cluster.v2.u32 {%0, %1}, [%2 + 8];"
               : "=r"(pair.x), "=r"(pair.y) : "r"(cluster::address_in(peer, rows + 63 - t)));
  r.add(pair), r.add(cluster::pointer_in(peer, rows)[t / 2].y);
  asm volatile("st.shared::cluster.u32 [%0], %1;"
               :: "r"(cluster::address_in(peer, inbox + t)), "r"(r.id()) : "memory");
  asm volatile("red.relaxed.cluster.shared::cluster.add.u32 [%0], %1;"
               :: "r"(cluster::address_in(peer, totals)), "r"(pair.x) : "memory");
  atomicMax(cluster::pointer_in(peer, totals + 1), pair.y);
  atomicXor(cluster::pointer_in(3, totals + 2), pair.y);

  // The halves of the barrier, with work between them, and some threads that exit for good.
  asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
  r.add(rows[t].x);
  asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
  r.add(inbox[t]), r.add(totals[t % 4]);
  if (t >= 32 && me % 2) return;
  r.add(*cluster::pointer_in(peer, inbox + t));
  cluster::sync();
}

// Waits for data that ordinary stores brought from another block.
__device__ void wait_for_cluster(MBarrier& barrier) {
  const Patience patience;
  for (unsigned over = 0; !over; patience.trap_if_spent()) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;"
                 "  selp.u32 %0, 1, 0, p; }" : "=r"(over) : "r"(shared_address(&barrier)) : "memory");
  }
}

#define SEND(operation, to, value, ...)                                                          \
  asm volatile(operation " [%0], " value ", [%1];"                                               \
               :: "r"(cluster::address_in(next, to)), "r"(cluster::address_in(next, &sent)), __VA_ARGS__ : "memory")
#define COUNTED ".shared::cluster.mbarrier::complete_tx::bytes"
#define REDUCE(form, n) SEND("red.async.relaxed.cluster" COUNTED "." form, totals + n, "%2", "r"(mine[n]))

__cluster_dims__(3) CONFORMANCE(remote_mbarriers) {
  Results r(out);
  __shared__ uint4 rows[32];
  __shared__ unsigned long long wide[32], wide_total;
  __shared__ unsigned words[32], totals[8];
  __shared__ MBarrier stored, sent;
  const unsigned t = threadIdx.x, next = (cluster::rank() + 1) % 3, *mine = in + r.id();
  if (t < 8) totals[t] = in[900 + t] % 16;
  if (t == 0) wide_total = 5, stored.init(2 * 32), sent.init(1);
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  cluster::sync();

  *cluster::pointer_in(next, words + t) = mine[0];
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0], 2;"
               :: "r"(cluster::address_in(next, &stored)) : "memory");
  wait_for_cluster(stored);
  r.add(words[31 - t]);

  // The bytes may come before they are expected, because an arrival is still due.
  const unsigned long long both = mine[1] + (1ull * mine[2] << 32);
  SEND("st.async" COUNTED ".v4.b32", rows + t, "{%2, %3, %4, %5}", EACH_4("r", mine));
  SEND("st.async.weak" COUNTED ".u64", wide + t, "%2", "l"(both));
  SEND("red.async.relaxed.cluster" COUNTED ".add.u64", &wide_total, "%2", "l"(both));
  REDUCE("add.s32", 0); REDUCE("min.s32", 1); REDUCE("max.u32", 2); REDUCE("xor.b32", 3);
  REDUCE("or.b32", 4); REDUCE("and.b32", 5);
  SEND("red.async.relaxed.cluster" COUNTED ".inc.u32", totals + 6, "%2", "r"(20));
  SEND("red.async.relaxed.cluster" COUNTED ".dec.u32", totals + 7, "%2", "r"(20));
  __syncwarp();
  if (t == 0) {
    asm volatile("mbarrier.expect_tx.relaxed.cluster.shared::cluster.b64 [%0], 1000;"
                 "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], 1000;"
                 "mbarrier.arrive.expect_tx.release.cluster.shared::cluster.b64 _, [%0], 2048;"
                 :: "r"(cluster::address_in(next, &sent)) : "memory");
  }
  wait_for_cluster(sent);
  r.add(rows[31 - t].x), r.add(rows[31 - t].w), r.add(wide[31 - t]), r.add(wide_total), r.add(totals[t % 8]);
  cluster::sync();
}

// Each block sends a row to all but the block before it, by multicast. That one gets it second hand.
__cluster_dims__(2, 2) CONFORMANCE(cluster_copies) {
  Results r(out);
  __shared__ __align__(16) unsigned rows[4][32];
  __shared__ MBarrier multicast, passed_on;
  const unsigned t = threadIdx.x, me = cluster::rank(), before = (me + 3) % 4;
  if (t == 0) multicast.init(1), passed_on.init(1);
  cluster::sync();
  if (t == 0) {
    multicast.arrive_and_expect(3 * 128), passed_on.arrive_and_expect(128);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1], 128, [%2], %3;"
                 :: "r"(shared_address(rows[me])), "l"(in + r.id()), "r"(shared_address(&multicast)),
                    "h"(short(15 ^ 1 << before)) : "memory");
  }
  multicast.wait(0);
  if (t == 0) {
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];"
                 :: "r"(cluster::address_in(before, rows[me])), "r"(shared_address(rows[me])),
                    "r"(cluster::address_in(before, &passed_on)) : "memory");
  }
  passed_on.wait(0);
  for (auto& row : rows) r.add(row[t]);
  cluster::sync();
}

CONFORMANCE(wide_registers) {
  Results r(out);
  __shared__ uint4 cells[32];
  const unsigned long long* mine = reinterpret_cast<const unsigned long long*>(in) + 4 * r.id();
  unsigned long long w[4];
  asm volatile("{ .reg .b128 a, b, old, now;"
               "  ld.global.b128 a, [%4]; ld.global.b128 b, [%4 + 16]; st.shared.b128 [%5], a;"
               "  atom.shared.exch.b128 old, [%5], b; mov.b128 {%0, %1}, old;"
               "  .reg .pred odd; setp.ne.u32 odd, %6, 0; @odd mov.b128 b, {%1, %0};"
               "  atom.shared.cas.b128 old, [%5], b, a; ld.shared.b128 now, [%5]; mov.b128 {%2, %3}, now; }"
               : EACH_4("=l", w) : "l"(mine), "r"(shared_address(cells + threadIdx.x)), "r"(threadIdx.x % 2)
               : "memory");
  for (auto word : w) r.add(word);
}
