"""`cluster=`, `cooperative=` and struct arguments, on both back ends."""

import numpy as np
import pytest
from numba import cuda

import labkit

SOURCE = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include "common/copies.cuh"
namespace cg = cooperative_groups;

__device__ void rotate(int* out) {
  __shared__ int mine;
  const auto cluster = cg::this_cluster();
  const int block = blockIdx.x + gridDim.x * blockIdx.y;
  if (threadIdx.x == 0) mine = block;
  cluster.sync();
  if (threadIdx.x == 0) out[block] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}
__global__ void any(int* out) { rotate(out); }
__global__ void __cluster_dims__(2) fixed(int* out) { rotate(out); }
__global__ void __cluster_dims__() insists(int* out) { rotate(out); }
__global__ void __launch_bounds__(32, 1, 2) small(int* out) { rotate(out); }
__global__ void __block_size__((32, 1, 1), (3, 1, 1)) counted(int* out) { rotate(out); }

__global__ void normalise(float* x, float* total) {
  const auto grid = cg::this_grid();
  atomicAdd(total, x[grid.thread_rank()]);
  grid.sync();
  x[grid.thread_rank()] /= *total;
}

struct Inner { char tag; double scale; };
struct Parameters { short rows; const float* from[2]; Inner inner; CUtensorMap map; float* to; bool flag; };
__global__ void use(const __grid_constant__ Parameters p) {
  __shared__ alignas(128) float tile[8];
  __shared__ MBarrier landed;
  landed.init(1), landed.arrive_and_expect(32);
  tma::load(tile, p.map, 0, p.rows, landed);
  landed.wait(0);
  for (int i = 0; i < 8; ++i) p.to[i] = (p.from[0][i] + tile[i]) * p.inner.scale + p.inner.tag + p.flag + !p.from[1];
}"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_90a")


@pytest.mark.parametrize(
    ("name", "grid", "cluster", "expected"),
    [
        ("any", 3, None, [0, 1, 2]),
        ("any", 6, 3, [1, 2, 0, 4, 5, 3]),
        ("any", (4, 2), (2, 2), [1, 4, 3, 6, 5, 0, 7, 2]),
        ("any", 16, 16, [*range(1, 16), 0]),
        ("fixed", 4, None, [1, 0, 3, 2]),
        ("fixed", 2, (2, 1), [1, 0]),
        ("insists", 2, 2, [1, 0]),
        ("counted", 2, None, [1, 2, 0, 4, 5, 3]),
    ],
)
def test_a_block_reads_its_neighbour(module, backend, name, grid, cluster, expected):
    out = np.full(len(expected), -1, np.int32)
    run = module[name](grid, 32, (out,), cluster=cluster, backend=backend)
    assert out.tolist() == expected and not run.findings


def test_more_clusters_than_are_resident_take_turns(module):
    out = np.zeros(3 * 200, np.int32)
    module["any"](len(out), 32, (out,), cluster=3, check=True, seed=2)
    assert np.array_equal(out, np.roll(np.arange(600).reshape(-1, 3), -1, axis=1).ravel())


@pytest.mark.parametrize(
    ("name", "grid", "cluster", "words"),
    [
        ("any", 5, 2, "does not divide the grid"),
        ("any", 32, 32, "limit of 16"),
        ("any", 2, 0, "at least 1"),
        ("fixed", 4, 4, r"requires a cluster of \(2, 1, 1\)"),
        ("fixed", 3, None, "does not divide the grid"),
        ("insists", 2, None, "must be launched with cluster="),
        ("small", 4, 4, "this kernel's limit of 2"),
    ],
)
def test_a_bad_cluster_is_refused(module, backend, name, grid, cluster, words):
    with pytest.raises(ValueError, match=words):
        module[name](grid, 32, (np.zeros(32, np.int32),), cluster=cluster, backend=backend)


def test_a_chip_with_no_clusters_says_so():
    with pytest.raises(ValueError, match="sm_80 has no clusters"):
        labkit.compile("__global__ void k() {}", "sm_80")["k"](2, 1, (), cluster=2, check=True)


def test_a_trace_says_whose_memory_was_read(module):
    run = module["any"](4, 32, (np.zeros(4, np.int32),), cluster=2, trace=True)
    rows = run.trace.where(space="shared", access="load")
    assert dict(zip(rows.block.tolist(), rows.owner.tolist(), strict=True)) == {
        0: 1,
        1: 0,
        2: 3,
        3: 2,
    }


def test_a_whole_grid_meets(module, backend):
    """It has more threads than the emulator otherwise keeps resident."""
    x, total = np.ones(64 * 256, np.float32), np.zeros(1, np.float32)
    run = module["normalise"](64, 256, (x, total), cooperative=True, backend=backend)
    assert (x == 2**-14).all() and not run.findings


def test_a_grid_that_could_not_be_resident_is_refused(module, backend):
    args = np.ones(1, np.float32), np.zeros(1, np.float32)
    with pytest.raises(ValueError, match="265 blocks cannot be resident: the 132 SMs"):
        module["normalise"](265, 1024, args, cooperative=True, backend=backend)


def test_a_grid_barrier_needs_a_cooperative_launch(module):
    with pytest.raises(labkit.KernelError, match="cooperative=True"):
        module["normalise"](2, 32, (np.ones(64, "f4"), np.zeros(1, "f4")), check=True)


@cuda.jit
def shift(rows):
    grid, i = cuda.cg.this_grid(), cuda.grid(1)
    for row in range(1, len(rows)):
        rows[row, i] = rows[row - 1, (i + 100) % rows.shape[1]] + 1
        grid.sync()


def test_a_numba_grid_meets(backend):
    rows = np.tile(np.arange(384, dtype=np.int32), (4, 1))
    run = labkit.from_numba(shift)(6, 64, (rows,), cooperative=True, backend=backend)
    assert np.array_equal(rows[3], np.roll(np.arange(384), -300) + 3) and not run.findings


def parameters(**changes):
    matrix = np.arange(32, dtype=np.float32).reshape(4, 8)
    fields = {
        "rows": np.int16(2),
        "source": [np.full(8, 100, np.float32), None],
        "inner": labkit.struct(tag=np.int8(7), scale=np.float64(0.5)),
        "map": labkit.tensor_map(matrix, (1, 8)),
        "to": np.zeros(8, np.float32),
        "flag": True,
    }
    return fields | changes


def test_a_struct_holds_arrays_and_a_tensor_map(module, backend):
    fields = parameters()
    assert not module["use"](1, 1, (labkit.struct(**fields),), backend=backend).findings
    assert np.array_equal(fields["to"], (100 + np.arange(16, 24)) / 2 + 9)


@pytest.mark.slow
def test_a_finding_names_the_structs_field(module):
    with pytest.raises(labkit.KernelError, match=r"args\[0\]\.to"):
        module["use"](1, 1, (labkit.struct(**parameters(to=np.zeros(7, "f4"))),), check=True)


def test_a_struct_that_does_not_match_is_refused(module):
    with pytest.raises(TypeError, match="the field rows is a int"):
        labkit.struct(**parameters(rows=2))
    with pytest.raises(TypeError, match="384"):
        module["use"](1, 1, (labkit.struct(rows=np.int16(2)),))


def test_a_module_lists_what_the_emulator_lacks_before_any_launch(module):
    lacking = labkit.compile(
        """__global__ void k(cudaTextureObject_t t, float* x) {
          if (x[0] > 1) x[1] = tex1Dfetch<float>(t, 0);
        }""",
        "sm_90a",
    )
    (line,) = lacking.unsupported
    assert "tex" in line and "2" in line and module.unsupported == []
