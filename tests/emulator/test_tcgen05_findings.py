"""Each mistake gets its finding under every schedule, and its repaired twin gets none."""

import numpy as np
import pytest

from tests.emulator.helpers import failure, kernel, sources
from tests.sweeps import sweep

SEEDS = range(3)
PARTS = """
using Cell = tmem::Shape32x32b<1>;
#define WARP (threadIdx.x / 32)
#define ALLOC(n) asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], " #n ";" :: "r"(shared_address(&slot)) : "memory")
#define FREE(at, n) asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, " #n ";" :: "r"(at) : "memory")
#define RELINQUISH asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;")
#define MMA(idesc, b) umma::multiply(base, tile, b, idesc, false)
#define GOOD instruction_descriptor(128, 32, 0, 0)
"""
PREAMBLE = """__shared__ unsigned slot; __shared__ MBarrier done; __shared__ alignas(128) volatile short operand[2048];
unsigned v[1] = {threadIdx.x}; const auto tile = matrix_descriptor(shared_address((void*)operand), {128, 256, 0, 0});
if (threadIdx.x == 0) done.init(1);
for (int i = threadIdx.x; i < 2048; i += blockDim.x) operand[i] = i;
publish_to_tensor_cores();
"""
ALLOCATED = "const unsigned base = tmem::allocate(32), own = tmem::own_lanes(base);\nif (WARP < 4) { unsigned first[1] = {7}; Cell::store(own, first); tmem::wait_for_stores(); } tmem::sync_block();\n"
LOAD, STORE = "Cell::load(own, v);", "Cell::store(own, v);"
WAIT_LD, WAIT_ST = "tmem::wait_for_loads();", "tmem::wait_for_stores();"
ISSUE = "if (threadIdx.x == 0) MMA(GOOD, tile);"
COMMIT = "if (threadIdx.x == 0) umma::commit(done);"
WAIT, SYNC, RELEASE = "umma::wait(done, 0);", "tmem::sync_block();", "tmem::release(base, 32);"


def build(*lines, allocated=True):
    body = PREAMBLE + ALLOCATED * allocated + "\n".join(lines) + "\nout[threadIdx.x] = v[0];"
    return kernel(body, "unsigned* out", before=PARTS)


def out():
    return (np.zeros(256, np.uint32),)


@pytest.mark.parametrize(
    ("lines", "kind", "message"),
    [
        (["ALLOC(32);"], "lifetime", "exits with 32 TMEM columns"),
        (["ALLOC(32); FREE(0, 32); FREE(0, 32);"], "lifetime", "holds: nothing"),
        (["ALLOC(64); FREE(0, 32);"], "lifetime", "holds: 64 at 0x0"),
        (["ALLOC(32); FREE(shared_address(&slot), 32);"], "lifetime", "not what tcgen05.alloc"),
        (["RELINQUISH; ALLOC(32);"], "lifetime", "gave up its right"),
        (["ALLOC(32); ALLOC(64);"], "lifetime", "may not grow"),
        (["Cell::load(0, v);"], "lifetime", "before any was allocated"),
        (["ALLOC(32); FREE(0, 32); Cell::load(0, v);"], "lifetime", "after they were freed"),
        (["ALLOC(32); Cell::load(32, v);"], "out-of-bounds", "outside the allocated columns 0-31"),
        (["ALLOC(512); Cell::load(512, v);"], "out-of-bounds", "columns 512 are outside"),
        (["ALLOC(32); Cell::load(16 << 16, v);"], "out-of-bounds", "only lanes 0-31"),
        (["ALLOC(32); tmem::Shape16x64b<1>::load(8 << 16, v);"], "unsupported", "lane offset of 8"),
        (["ALLOC(32); Cell::load(threadIdx.x / 9, v);"], "divergence", "thread 9 gives 0x1"),
        (["tmem::allocate(blockDim.x + 16);"], "limit", "not 48"),
        (["ALLOC(512); ALLOC(32);"], "deadlock", "for columns to be freed"),
    ],
)
def test_tmem_lifetime_and_addresses(lines, kind, message):
    finding = failure(build(*lines, allocated=False), 1, 32, out())
    assert finding.kind == kind and message in str(finding)


def test_an_allocation_waits_for_another_warp_to_free():
    both = build(
        "ALLOC(512); Cell::store(tmem::own_lanes(0), v);", WAIT_ST, "FREE(0, 512);", allocated=False
    )
    assert not both(1, 64, out(), check=True).findings


# (threads, the faulty lines, the repaired lines, the two lines that the finding names)
MISSING_WAITS = {
    "no commit": (128, [ISSUE, SYNC, LOAD], [ISSUE, COMMIT, WAIT, LOAD], [LOAD, ISSUE]),
    "no wait": (128, [ISSUE, COMMIT, SYNC, LOAD], [ISSUE, COMMIT, WAIT, SYNC, LOAD], [LOAD, ISSUE]),
    "only one warp waits": (
        128,
        [ISSUE, COMMIT, f"if (WARP == 0) {WAIT}", LOAD],
        [ISSUE, COMMIT, f"if (WARP == 0) {WAIT}", SYNC, LOAD],
        [LOAD, ISSUE],
    ),
    "another thread commits": (
        128,
        [ISSUE, SYNC, COMMIT.replace("== 0", "== 1"), WAIT, LOAD],
        [ISSUE, SYNC, COMMIT, WAIT, LOAD],
        [LOAD, ISSUE],
    ),
    "the commit comes first": (
        128,
        [COMMIT, ISSUE, WAIT, SYNC, LOAD],
        [ISSUE, COMMIT, WAIT, LOAD],
        [LOAD, ISSUE],
    ),
    "the wrong parity": (
        128,
        [ISSUE, COMMIT, SYNC, WAIT.replace("0", "1"), LOAD],
        [ISSUE, COMMIT, SYNC, WAIT, LOAD],
        [LOAD, ISSUE],
    ),
    "freed under an MMA": (128, [ISSUE], [ISSUE, COMMIT, WAIT], [RELEASE, ISSUE]),
    "an operand is overwritten": (
        128,
        [ISSUE, COMMIT, SYNC, "operand[9] = 0;", WAIT],
        [ISSUE, COMMIT, WAIT, "operand[9] = 0;"],
        ["operand[9] = 0;", ISSUE],
    ),
    "no wait for a store": (128, [STORE, SYNC, LOAD], [STORE, WAIT_ST, LOAD], [LOAD, STORE]),
    "a load is overwritten by another warp": (
        256,
        [f"if (WARP == 0) {LOAD}", SYNC, f"if (WARP == 4) {STORE}", WAIT_ST],
        [f"if (WARP == 0) {LOAD}", WAIT_LD, SYNC, f"if (WARP == 4) {STORE}", WAIT_ST],
        [f"if (WARP == 4) {STORE}", f"if (WARP == 0) {LOAD}"],
    ),
}


@pytest.mark.parametrize("seed", sweep(SEEDS, quick=SEEDS[:2]))
@pytest.mark.parametrize("name", MISSING_WAITS)
def test_a_missing_wait(name, seed):
    threads, faulty, repaired, named = MISSING_WAITS[name]
    finding = failure(build(*faulty, WAIT_LD, RELEASE), 2, threads, out(), seed=seed)
    assert (finding.kind, sorted(sources(finding))) == ("race", sorted(named))
    assert not build(*repaired, WAIT_LD, RELEASE)(2, threads, out(), check=True, seed=seed).findings


def test_a_flag_passes_on_what_its_writer_has_waited_for():
    flagged = build(
        "operand[0] = 0;", SYNC, STORE.replace("Cell", "if (WARP == 0) Cell"), WAIT_ST,
        "if (WARP == 0) { __threadfence_block(); operand[0] = 1; }",
        f"if (WARP == 4) {{ while (!operand[0]) {{}} __threadfence_block(); {LOAD} }}", WAIT_LD, RELEASE,
    )  # fmt: skip
    (result,) = out()
    assert not flagged(1, 256, (result,), check=True).findings
    assert result[128:160].tolist() == list(range(32))


@pytest.mark.parametrize("seed", SEEDS)
def test_freeing_with_no_barrier_while_other_warps_load(seed):
    finding = failure(
        build(LOAD, WAIT_LD, "if (WARP == 0) FREE(base, 32);"), 1, 128, out(), seed=seed
    )
    assert finding.kind in ("race", "lifetime") and LOAD in sources(finding)


def test_what_hardware_tolerates_is_a_warning_with_the_right_values():
    (result,) = out()
    run = build(STORE, WAIT_ST, "Cell::load(base, v);", RELEASE)(1, 128, (result,), check=True)
    assert result[:128].tolist() == list(range(128))
    assert [(each.kind, each.severity) for each in run.findings] == [
        ("out-of-bounds", "warning"),
        ("race", "warning"),
    ]
    assert "names lane 0, but warp 1 can reach only lanes 32-63" in run.findings[0].message
    assert "tcgen05.wait::ld" in run.findings[1].message


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("MMA(instruction_descriptor(96, 32, 0, 0), tile)", "descriptor", "not 96 and 32"),
        ("MMA(GOOD | 4 << 7, tile)", "descriptor", "no type code 5 for A"),
        ("MMA(GOOD & ~(1 << 4), tile)", "descriptor", "bf16 x bf16 to f16"),
        ("MMA(GOOD | 4, tile)", "descriptor", "bit 2 must be set for tcgen05.mma.sp"),
        ("MMA(GOOD, tile | 3ull << 61)", "descriptor", "swizzle code 3"),
        ("MMA(GOOD, tile | 1ull << 61)", "descriptor", "32-byte atoms"),
        ("MMA(GOOD, tile | 1ull << 52)", "descriptor", "bit 52"),
        ("MMA(GOOD, tile | 1024ull << 32)", "out-of-bounds", "element [8, 0]"),
        ("MMA(instruction_descriptor(128, 40, 0, 0), tile)", "out-of-bounds", "columns 32-39"),
    ],
)
def test_bad_descriptors(call, kind, message):
    finding = failure(build(f"if (threadIdx.x == 0) {call};"), 1, 32, out())
    assert finding.kind == kind and message in finding.message


WGMMA = """
__shared__ volatile short operand[1024];
const auto tile = matrix_descriptor(shared_address((void*)operand), {128, 256, 0, 0});
float d[32] = {}, e[32] = {};
for (int i = threadIdx.x; i < 1024; i += 128) operand[i] = i;
publish_to_tensor_cores(); __syncthreads(); out += threadIdx.x;
#define COMMIT asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT(n) asm volatile("wgmma.wait_group.sync.aligned " #n ";" : EACH_32("+f", d), EACH_32("+f", e) :: "memory")
wgmma::begin();
wgmma::multiply<0, 0>(d, tile, tile);
"""


@pytest.mark.parametrize(
    ("rest", "is_race"),
    [
        ("COMMIT; WAIT(0); *out = d[3];", False),
        ("COMMIT; *out = d[3];", True),
        ("WAIT(0); *out = d[3];", True),
        ("COMMIT; wgmma::multiply<0, 0>(e, tile, tile); COMMIT; WAIT(1); *out = d[3];", False),
        ("COMMIT; wgmma::multiply<0, 0>(e, tile, tile); COMMIT; WAIT(1); *out = e[3];", True),
        (
            "for (int i = *out; i < 3; ++i) wgmma::multiply<0, 0>(d, tile, tile); COMMIT; WAIT(0); *out = d[3];",
            False,
        ),
        ("COMMIT; operand[0] = 1; WAIT(0);", True),
        ("COMMIT; WAIT(0); operand[0] = 1;", False),
    ],
)
def test_wgmma_is_not_finished_until_its_group_is_waited_for(rest, is_race):
    multiply, args = kernel(WGMMA + rest, "float* out", "sm_90a"), (np.zeros(128, np.float32),)
    if is_race:
        finding = failure(multiply, 1, 128, args)
        assert finding.kind == "race" and "wgmma::multiply" in sources(finding)[1]
    else:
        assert not multiply(1, 128, args, check=True).findings
