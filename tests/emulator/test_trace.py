import numpy as np
import pytest

import labkit
from labkit.emulator.records import log

SOURCE = r"""__global__ void reverse(const int2* in, int* out, int stride) {
  __shared__ int staged[1024];
  const int2 pair = in[blockIdx.x * 32 + threadIdx.x];
  staged[threadIdx.x * stride] = pair.x + pair.y;
  __syncthreads();
  out[blockIdx.x * 32 + threadIdx.x] = staged[(31 - threadIdx.x) * stride];
}
__global__ void powers(int* out) {
  int x = 1;
  #pragma unroll 1
  for (int i = 0; i < threadIdx.x; ++i)
    x *= 3;
  out[threadIdx.x] = x;
}
__global__ void matrix(unsigned* out) {
  __shared__ uint4 rows[8]; rows[threadIdx.x % 8] = {}; __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
               : "=r"(out[threadIdx.x]) : "r"(unsigned(__cvta_generic_to_shared(rows + threadIdx.x % 8))));
}"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_100a")


def reverse(module, stride=1, grid=3, **options):
    args = (np.arange(6 * 64, dtype=np.int32), np.zeros(6 * 32, np.int32), stride)
    return module["reverse"](grid, 32, args, **options)


def test_each_access_is_a_row(module):
    trace = reverse(module, trace=True).trace
    assert len(trace) == 3 * 32 * 5
    mine = trace.where(block=1, thread=5)
    assert mine.line.tolist() == [3, 3, 4, 6, 6]
    assert mine.space.tolist() == ["global", "global", "shared", "shared", "global"]
    assert mine.access.tolist() == ["load", "load", "store", "load", "store"]
    assert mine.buffer.tolist() == ["args[0]", "args[0]", "", "", "args[1]"]
    assert mine.address.tolist() == [296, 300, 0x400 + 20, 0x400 + 104, 148]
    assert mine.value.tolist() == [74, 75, 149, 233, 233]
    assert (
        mine.register[3] == mine.register[4] and f"{{{', '.join(mine.register[:2])}}}" in module.ptx
    )


def test_a_snapshot_of_shared_memory_for_the_blocks_that_were_named(module):
    trace = reverse(module, grid=(3, 2), trace=[2, (1, 1)]).trace
    assert set(trace.block) == {2, 4}
    assert trace.shared(2)[0x400:].view(np.int32)[:3].tolist() == [257, 261, 265]
    with pytest.raises(ValueError, match="block 0 is not in this trace"):
        trace.shared(0)
    with pytest.raises(ValueError, match="did not use TMEM"):
        trace.tmem(2)
    with pytest.raises(AttributeError, match="no column 'warp'"):
        trace.where(warp=0)


def test_no_trace_unless_asked(module):
    assert reverse(module, check=True).trace is None


def test_a_registers_values_at_each_visit_of_a_line(module):
    trace = module["powers"](1, 4, (np.zeros(4, np.int32),), trace=True).trace
    (values,) = trace.registers(line=12).values()
    assert values.tolist() == [[None, 3, 3, 3], [None, None, 9, 9], [None, None, None, 27]]


def test_ldmatrix_is_traced_to_the_thread_that_receives_each_element(module):
    trace = module["matrix"](1, 32, (np.zeros(32, np.uint32),), trace=True).trace
    assert trace.where(space="shared", access="load", thread=6).address.tolist() == [
        0x400 + 66,
        0x400 + 82,
    ]


@pytest.mark.parametrize(("stride", "passes"), [(1, 1), (2, 2), (3, 1), (8, 8), (32, 32)])
def test_counters_by_line(module, stride, passes):
    counters = reverse(module, stride, check=True).counters
    assert (counters[4].shared_requests, counters[4].bank_conflicts) == (3, 3 * (passes - 1))
    assert (counters["kernel.cu", 3].global_requests, counters[3].sectors) == (3, 3 * 8)
    with pytest.raises(KeyError, match="counted lines"):
        counters[5]


def test_a_trace_past_its_limit_keeps_the_first_blocks_whole_and_says_so(module, monkeypatch):
    whole = reverse(module, grid=6, trace=True).trace
    monkeypatch.setattr(log, "MAX_TRACE_BYTES", 150_000)
    run = reverse(module, grid=6, trace=True)
    kept = len(set(run.trace.block))
    assert 1 <= kept < 6 and run.trace.left_out == f"the blocks from {kept} on"
    for name, column in whole.where(whole.block < kept).columns.items():
        assert np.array_equal(run.trace.columns[name], column)
    assert [(each.kind, each.severity) for each in run.findings] == [("limit", "warning")]
    assert run.trace.left_out in run.findings[0].message and run.trace.left_out in repr(run.trace)
    assert run.counters[3].global_requests == 6


def test_one_block_past_the_limit_keeps_its_first_steps(module, monkeypatch):
    monkeypatch.setattr(log, "MAX_TRACE_BYTES", 30_000)
    out = np.zeros(20, np.int32)
    trace = module["powers"](1, 20, (out,), trace=True).trace
    assert out.tolist() == [3**n for n in range(20)]
    assert "after the launch's first" in trace.left_out
    (values,) = trace.registers(line=12).values()
    assert 0 < len(values) < 19 and values[:, 19].tolist() == [
        3**n for n in range(1, len(values) + 1)
    ]
