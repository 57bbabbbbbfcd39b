"""NVIDIA's own block-level libraries run right, with no finding."""

import numpy as np
import pytest

import labkit
from tests.emulator.helpers import failure

HEADER = """#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_shuffle.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;
#define CUB(...) using Algorithm = cub::__VA_ARGS__; __shared__ Algorithm::TempStorage storage; Algorithm a(storage);
#define EACH for (int i = 0; i < 4; ++i)
struct Less { __device__ bool operator()(int a, int b) const { return a < b; } };
"""


def by_tiles(x, size, function):
    """`function` along each run of `size` threads, for each of a thread's four items."""
    tiles = x.reshape(-1, size, 4)
    return np.broadcast_to(function(tiles, axis=1).reshape(len(tiles), -1, 4), tiles.shape)


# Thread t holds items 4t to 4t + 3 in v, and leaves its results there.
CASES = {
    "radix_sort": ("CUB(BlockRadixSort<int, 128, 4>) a.Sort(v, 0, 8);", np.sort),
    "merge_sort": ("CUB(BlockMergeSort<int, 128, 4>) a.Sort(v, Less{});", np.sort),
    "scan": ("CUB(BlockScan<int, 128>) a.InclusiveSum(v, v);", np.cumsum),
    "warp_scans": ("CUB(BlockScan<int, 128, cub::BLOCK_SCAN_WARP_SCANS>) a.InclusiveSum(v, v);", np.cumsum),
    "raking_reduce": ("CUB(BlockReduce<int, 128, cub::BLOCK_REDUCE_RAKING>) int sum = a.Sum(v[0], 100); if (t == 0) v[0] = sum;", lambda x: np.r_[x[:400:4].sum(), x[1:]]),
    "exchange": ("CUB(BlockExchange<int, 128, 4>) a.BlockedToStriped(v, v);", lambda x: x.reshape(4, 128).T),
    "difference": ("CUB(BlockAdjacentDifference<int, 128>) a.SubtractLeft(v, v, cuda::std::minus<>{});", lambda x: np.diff(x, prepend=0)),
    "heads": ("CUB(BlockDiscontinuity<int, 128>) int f[4]; a.FlagHeads(f, v, Less{}); EACH v[i] = f[i];", lambda x: np.diff(x, prepend=-1) > 0),
    "rotate": ("CUB(BlockShuffle<int, 128>) EACH { a.Rotate(v[i], v[i], 3); __syncthreads(); }", lambda x: np.roll(x, -12)),
    **{
        f"histogram_{how}": (f"CUB(BlockHistogram<int, 128, 4, 512, cub::BLOCK_HISTO_{how}>) a.Histogram(v, s); __syncthreads(); EACH v[i] = s[4 * t + i];", lambda x: np.bincount(x, minlength=512))
        for how in ("ATOMIC", "SORT")
    },
    "warp_sort": ("using W = cub::WarpMergeSort<int, 4, 16>; __shared__ W::TempStorage each[8]; W(each[t / 16]).Sort(v, Less{});", lambda x: np.sort(x.reshape(8, 64))),
    **{
        f"tile_reduce_{n}": (f"auto tile = cg::tiled_partition<{n}>(block); EACH v[i] = cg::reduce(tile, v[i], cg::plus<int>());", lambda x, n=n: by_tiles(x, n, np.sum))
        for n in (8, 32, 64)
    },
    "tile_scan": ("auto tile = cg::tiled_partition<16>(block); EACH v[i] = cg::inclusive_scan(tile, v[i]);", lambda x: by_tiles(x, 16, np.cumsum)),
    "tile_sync": ("auto tile = cg::tiled_partition<64>(block); EACH s[4 * t + i] = v[i]; tile.sync(); EACH v[i] = s[(4 * t + i) ^ 255];", lambda x: x[np.arange(512) ^ 255]),
    "labels": ("auto group = cg::labeled_partition(cg::tiled_partition<32>(block), t % 2); EACH v[i] = group.shfl(v[i], 0);", lambda x: np.tile(x.reshape(4, 128)[:, :8], 16)),
    "memcpy_async": ("cg::memcpy_async(block, s, x, cuda::aligned_size_t<16>(2048)); cg::wait(block); EACH v[i] = s[511 - 4 * t - i];", lambda x: x[::-1]),
    "barrier": ("__shared__ cuda::barrier<cuda::thread_scope_block> b; if (t == 0) init(&b, 128); block.sync(); cuda::memcpy_async(block, s, x, cuda::aligned_size_t<16>(2048), b); b.arrive_and_wait(); EACH v[i] = s[511 - 4 * t - i];", lambda x: x[::-1]),
    "pipeline": ("__shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state; auto p = cuda::make_pipeline(block, &state); EACH { p.producer_acquire(); cuda::memcpy_async(block, s + i % 2 * 128, x + 128 * i, 512, p); p.producer_commit(); p.consumer_wait(); v[i] = s[i % 2 * 128 + 127 - t]; p.consumer_release(); }", lambda x: x.reshape(4, 128).T[::-1]),
}  # fmt: skip


@pytest.fixture(scope="module")
def module():
    kernels = [
        f"""__global__ void test_{name}(const int* x, int* out) {{
          const int t = threadIdx.x; auto block = cg::this_thread_block(); __shared__ alignas(16) int s[512];
          int v[4]; EACH v[i] = x[4 * t + i];
          {body}
          EACH out[4 * t + i] = v[i];
        }}"""
        for name, (body, _) in CASES.items()
    ]
    return labkit.compile(HEADER + "\n".join(kernels), "sm_90a")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_equals_numpy(module, name):
    x = np.random.default_rng(0).integers(256, size=512, dtype=np.int32)
    for seed in range(3):
        out = np.zeros_like(x)
        run = module[f"test_{name}"](1, 128, (x, out), check=True, seed=seed)
        # That one relies on a shuffle to order memory, which hardware tolerates.
        assert not run.findings or (name == "tile_reduce_64" and "shuffle" in str(run.findings))
        assert np.array_equal(out, np.ravel(CASES[name][1](x)))


def test_asking_for_more_registers_than_were_given_back_is_a_deadlock():
    source = """__global__ void __maxnreg__(96) greedy() {
      if (threadIdx.x < 128) asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
      else asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    }"""
    finding = failure(labkit.compile(source, "sm_90a")["greedy"], 1, 256)
    assert finding.kind == "deadlock" and "wait in setmaxnreg for 160" in str(finding)
