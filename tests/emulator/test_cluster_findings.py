"""Each mistake across a cluster, beside the twin that lacks only that mistake."""

import numpy as np
import pytest

from tests.emulator.helpers import failure, kernel

BEFORE = r"""#include "common/cluster.cuh"
__device__ void wait_in_cluster(MBarrier& b) {
  for (unsigned over = 0; !over;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(over) : "r"(shared_address(&b)) : "memory");
}
__device__ void publish_to(unsigned rank, MBarrier& b) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" :: "r"(cluster::address_in(rank, &b)) : "memory");
}
__device__ void multicast(void* to, const void* from, MBarrier& b, short mask) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 128, [%2], %3;" :: "r"(shared_address(to)), "l"(from), "r"(shared_address(&b)), "h"(mask) : "memory");
}
__device__ void send(unsigned rank, unsigned* to, unsigned value, MBarrier& b) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" :: "r"(cluster::address_in(rank, to)), "r"(value), "r"(cluster::address_in(rank, &b)) : "memory");
}
#define ALLOC(n) asm volatile("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], %1;" :: "r"(shared_address(words)), "r"(n) : "memory")
#define DEALLOC(n) asm volatile("tcgen05.dealloc.cta_group::2.sync.aligned.b32 %0, %1;" :: "r"(words[0]), "r"(n) : "memory")
"""
START = """__shared__ alignas(16) unsigned words[32]; __shared__ MBarrier full, empty;
const unsigned t = threadIdx.x, me = cluster::rank(), other = me ^ 1;
unsigned* theirs = cluster::pointer_in(other, words); out += 32 * blockIdx.x + t;
"""
READY = "if (t == 0) full.init(1), empty.init(2);\ncluster::sync();\n"
REFILL = f"""{READY}for (int round = 0; round < 2; ++round) {{
  if (t == 0) full.arrive_and_expect(128);
  if (t == 0 && me == 0) multicast(words, in + 32 * round, full, 3);
  full.wait(round);
  *out += words[t];
  __syncthreads();
  if (t == 0 && round == 0) cluster::arrive_in(OK ? 0 : me, empty);
  if (OK && me == 0 && round == 0) empty.wait(0);
}}
cluster::sync();"""
FLAG = """if (t == 0) full.init(32);
cluster::sync();
theirs[t] = in[t];
{arrive}
{wait}
*out = words[31 - t];
cluster::sync();"""
PUBLISH, ACQUIRE = "publish_to(other, full);", "wait_in_cluster(full);"

# The kind of finding, some of its words, and a kernel that is right if OK is true.
MISTAKES = {
    "a race": (
        "race",
        "",
        "cluster::sync();\ntheirs[t] = in[t];\nif (OK) cluster::sync(); else __syncthreads();\n*out = words[t];\ncluster::sync();",
    ),
    "a relaxed barrier": (
        "race",
        "",
        'words[t] = in[t];\nif (OK) cluster::sync(); else asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");\n*out = theirs[t];\ncluster::sync();',
    ),
    "a store between the barrier's halves": (
        "race",
        "",
        'if (OK) words[t] = in[t];\nasm volatile("barrier.cluster.arrive;" ::: "memory");\nif (!OK) words[t] = in[t];\nasm volatile("barrier.cluster.wait;" ::: "memory");\n*out = theirs[t];\ncluster::sync();',
    ),
    "a block that has not started": (
        "lifetime",
        "may not have started",
        "if (OK) cluster::sync();\ntheirs[t] = in[t];\ncluster::sync();\n*out = words[t];",
    ),
    "a block that has exited": (
        "lifetime",
        "exit",
        "words[t] = in[t];\ncluster::sync();\n*out = theirs[t];\nif (OK) cluster::sync();",
    ),
    "an exit before the bytes have come": (
        "lifetime",
        "exit",
        f"{READY}if (t == 0) full.arrive_and_expect(128);\nsend(other, words + t, in[t], full);\nif (OK || me) {{ wait_in_cluster(full); *out = words[t]; }}",
    ),
    "a rank past the cluster": (
        "out-of-bounds",
        "names rank 2, but the cluster has 2 blocks",
        "words[t] = in[t];\ncluster::sync();\n*out = *cluster::pointer_in(OK ? other : me + 1, words + t);\ncluster::sync();",
    ),
    "a mask past the cluster": (
        "out-of-bounds",
        "the mask 0x7",
        f"{READY}if (t == 0) full.arrive_and_expect(128);\nif (t == 0 && me == 0) multicast(words, in, full, OK ? 3 : 7);\nfull.wait(0);\n*out = words[t];\ncluster::sync();",
    ),
    "a peer's address in a plain shared load": (
        "out-of-bounds",
        "only the thread's own block",
        'words[t] = in[t];\ncluster::sync();\nconst unsigned at = cluster::address_in(other, words + t);\nif (OK) asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(*out) : "r"(at)); else asm volatile("ld.shared.u32 %0, [%1];" : "=r"(*out) : "r"(at));\ncluster::sync();',
    ),
    "an arrival of .cta scope": (
        "race",
        ".cta",
        FLAG.format(
            arrive=f"if (OK) {PUBLISH} else cluster::arrive_in(other, full);", wait=ACQUIRE
        ),
    ),
    "a wait of .cta scope": (
        "race",
        ".cta",
        FLAG.format(arrive=PUBLISH, wait=f"if (OK) {ACQUIRE} else full.wait(0);"),
    ),
    "a multicast into a buffer that is being read": ("race", "each of them has said", REFILL),
    "a multicast that leaves a block out": (
        "deadlock",
        "",
        f"{READY}if (t == 0) full.arrive_and_expect(128);\nif (t == 0 && me == 0) multicast(words, in, full, OK ? 3 : 2);\nfull.wait(0);\n*out = words[t];\ncluster::sync();",
    ),
    "a pair that asks for different columns": (
        "divergence",
        "a pair disagrees",
        "const unsigned n = OK || me ? 64 : 32;\ncluster::sync();\nALLOC(n);\ncluster::sync();\n*out = in[t];\nDEALLOC(n);",
    ),
    "a pair of which one block allocates": (
        "deadlock",
        "",
        "cluster::sync();\nif (OK || me) ALLOC(32);\ncluster::sync();\n*out = in[t];\nif (OK || me) DEALLOC(32);",
    ),
    "a pair that frees on either side of a barrier": (
        "deadlock",
        "",
        "cluster::sync();\nALLOC(32);\n__syncthreads();\n*out = in[t];\nif (!OK && me) DEALLOC(32);\ncluster::sync();\nif (OK || !me) DEALLOC(32);",
    ),
}


def built(name, is_right):
    before = f"{BEFORE}constexpr bool OK = {int(is_right)};"
    return kernel(START + MISTAKES[name][2], "const unsigned* in, unsigned* out", before=before)


def arguments():
    return np.arange(1, 65, dtype=np.uint32), np.zeros((4, 32), np.uint32)


@pytest.mark.parametrize("name", MISTAKES)
def test_the_mistake_is_found_whatever_the_order(name):
    kind, words, _ = MISTAKES[name]
    faulty = built(name, False)
    for seed in range(3):
        finding = failure(faulty, 4, 32, arguments(), cluster=2, seed=seed)
        assert finding.kind == kind and words in str(finding), finding


@pytest.mark.parametrize("name", MISTAKES)
def test_its_twin_is_clean(name):
    twin = built(name, True)
    for seed in range(3):
        given, out = arguments()
        assert not twin(4, 32, (given, out), cluster=2, seed=seed, check=True, trace=True).findings
        expected = given[:32] + given[32:] * (MISTAKES[name][2] is REFILL)
        assert (np.sort(out) == expected).all()


def test_a_pair_needs_an_even_cluster():
    finding = failure(
        built("a pair of which one block allocates", True), 3, 32, arguments(), cluster=3
    )
    assert finding.kind == "limit" and "needs a pair" in finding.message
