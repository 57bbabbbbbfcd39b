import numpy as np
import pytest

import labkit
from labkit.views import draw_banks
from tools import record_counters as counters


@pytest.mark.parametrize("kind", sorted({each[:3] for each in counters.PATTERNS}), ids=str)
def test_the_counters_equal_ncus(kind):
    recorded = counters.recorded()
    for pattern in (each for each in counters.PATTERNS if each[:3] == kind):
        (line,) = counters.launch(pattern, check=True).counters.values()
        name = "sectors" if pattern[0] == "global" else "bank_conflicts"
        assert getattr(line, name) == recorded[counters.key(pattern)][name], pattern


MERGED = """__global__ void k(const float* in, float* out) {
  __shared__ float tile[1024];
  for (int i = 0; i < 32; ++i) tile[32 * i + threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  const float *quad = tile + 4 * threadIdx.x, *wide = tile + 8 * threadIdx.x;
  out[threadIdx.x] = quad[0] + quad[1] + quad[2] + quad[3];
  __syncthreads();
  out[32 + threadIdx.x] = wide[0] + wide[1] + wide[2] + wide[3];
  __syncthreads();
  out[64 + threadIdx.x] = wide[0] + wide[4];
}"""


def test_accesses_that_ptxas_merges_count_as_the_one_that_it_makes():
    module = labkit.compile(MERGED, "sm_90a")
    assert (module.ptx.count("ld.shared.f32"), module.sass.count("LDS.128")) == (10, 2)
    run = module["k"](1, 32, (np.ones(32, np.float32), np.zeros(96, np.float32)), trace=True)
    found = [(run.counters[n].shared_requests, run.counters[n].bank_conflicts) for n in (6, 8, 10)]
    # Eight threads with 16 bytes each fill the banks once, or twice if they are 32 bytes apart.
    assert found == [(1, 0), (1, 4), (2, 14)]
    titles = [draw_banks(run, line).title for line in (6, 8, 10)]
    assert [title.split()[2] for title in titles] == ["0", "4", "7"]
