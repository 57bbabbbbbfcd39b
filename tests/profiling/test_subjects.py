"""What can be profiled: a kernel, a run, a function and a whole program."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import labkit
from labkit.cli import main
from labkit.recordings import cards

SOURCE = """__global__ void scale(const float* in, float* out, int step) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * in[i * step];
}
__global__ void late_blocks_add(int* total) {
  if (blockIdx.x >= gridDim.x / 4 * 3) atomicAdd(&total[threadIdx.x], 1);
}
__global__ void first_block_adds(int* total) {
  if (blockIdx.x == 0) for (int n = 0; n < 100; ++n) atomicAdd(total, n);
}
__global__ void last_block_waits(int* done) {
  if (blockIdx.x + 1 < gridDim.x) atomicAdd(done, 1);
  else while (*(volatile int*)done < blockIdx.x) {}
}
__global__ void in_turn(volatile int* turn) {
  while (*turn != blockIdx.x) {}
  *turn = blockIdx.x + 1;
}"""
PROGRAM = f"""{SOURCE}
int main() {{
  float *in, *out;
  cudaMalloc(&in, 8 * 512 * 4), cudaMalloc(&out, 512 * 4), cudaMemset(in, 0, 8 * 512 * 4);
  for (int step : {{1, 8, 2, 2, 2, 2}}) scale<<<2, 256>>>(in, out, step);
  printf("done\\n");
  return cudaDeviceSynchronize();
}}"""


@pytest.fixture(scope="module")
def module():
    return labkit.compile(SOURCE, "sm_90a")


def arrays(threads, step=1):
    return np.ones(threads * step, np.float32), np.zeros(threads, np.float32), step


def test_a_large_grid_is_sampled_and_the_arrays_stay_as_they_are(module, backend):
    args = arrays(2**22, step=2)
    profile = labkit.profile(module["scale"], 2**14, 256, args, backend=backend)
    assert not args[1].any() and profile.blocks_run < profile.blocks / 50
    assert f"ran {profile.blocks_run} of 16,384 blocks" in repr(profile)
    counts, warps = profile.lines[3].counts, 2**22 / 32
    assert (counts.global_requests, counts.sectors) == (2 * warps, (8 + 4) * warps)
    assert (counts.dram_read_bytes, counts.dram_write_bytes) == (2**25, 2**24)
    assert profile.bound == "DRAM" and (profile.measured is None) == (backend == "emulator")
    if profile.measured:
        assert profile.seconds == pytest.approx(profile.measured.median, rel=0.5)


def test_the_sample_comes_from_all_over_the_grid(module, backend):
    total = np.zeros(32, np.int32)
    profile = labkit.profile(
        module["late_blocks_add"], 40_000, 32, (total,), blocks=40, backend=backend
    )
    assert profile.counts.atomics == 10_000 * 32 and not total.any()


def test_the_ends_of_a_sampled_grid_are_looked_at(module):
    def profile(name, *args):
        return labkit.profile(module[name], 4001, 1, args, blocks=8, backend="emulator")

    with pytest.raises(labkit.KernelError, match=r"block \(4000, 0, 0\)"):
        profile("scale", *arrays(4000))
    total = np.zeros(1, np.int32)
    assert "may be far too low" in repr(profile("first_block_adds", total))
    waiting = profile("last_block_waits", total)
    assert not waiting.notes and waiting.counts.atomics == pytest.approx(4000, abs=1)


def test_a_recording_with_one_time_for_launches_is_refused(module):
    damaged = cards.recorded("H100")
    damaged["tables"]["launch"]["blocks of 32 threads"] = {"1": 1.0}
    with pytest.raises(ValueError, match="damaged: 'launch'"):
        labkit.profile(module["scale"], 1, 32, arrays(32), card=damaged)


def test_blocks_that_wait_for_earlier_ones_get_them(module, backend):
    turn = np.zeros(1, np.int32)
    profile = labkit.profile(module["in_turn"], 100, 1, (turn,), blocks=8, backend=backend)
    assert profile.blocks_run == 8 and turn == 0


def test_a_run_a_traced_run_and_a_function_give_the_kernels_profile(module):
    kernel, args = module["scale"], arrays(512, step=8)
    expected = labkit.profile(kernel, 2, 256, args, backend="emulator").counts
    for subject in (
        kernel(2, 256, args, check=True),
        kernel(2, 256, arrays(512, step=8), trace=True),
        lambda: kernel(2, 256, args),
    ):
        assert labkit.profile(subject).counts == expected
    both = labkit.profile(lambda: [kernel(2, 256, args), kernel(1, 256, args)])
    assert [each.blocks for each in both] == [2, 1] and "not measurements" in repr(both)
    assert pickle.loads(pickle.dumps(kernel(2, 256, args, check=True))).kernel == "scale"


def test_a_bad_address_in_the_sample_is_an_error_and_later_launches_run(module):
    with pytest.raises(labkit.KernelError, match="out-of-bounds"):
        labkit.profile(module["scale"], 4, 256, arrays(512))
    args = arrays(32)
    module["scale"](1, 32, args)
    assert (args[1] == 2).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda kernel: labkit.profile(kernel), "needs its launch"),
        (lambda kernel: labkit.profile("scale"), "not a str"),
        (lambda kernel: labkit.profile(lambda: None), "launched no kernel"),
        (lambda kernel: labkit.profile(lambda: None, 1, 32), "only a kernel takes"),
        (lambda kernel: labkit.profile(kernel, 1, 32, arrays(32), card="a100"), "not 'a100'"),
        (lambda kernel: labkit.profile(kernel, 1, 32, arrays(32), blocks=0), "blocks"),
        (lambda kernel: labkit.profile(kernel, 1, 2048, arrays(32)), "1,?024"),
        (lambda kernel: labkit.profile(kernel(1, 32, arrays(32), check=True)), "is gone"),
    ],
)
def test_what_cannot_be_profiled_is_refused_with_the_cause(module, call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call(module["scale"])


@pytest.mark.slow
def test_a_whole_program_and_each_of_its_launches(tmp_path, capfd):
    (path := tmp_path / "steps.cu").write_text("#include <cstdio>\n#include <vector>\n" + PROGRAM)
    program = labkit.run_program(path, arch="sm_90a")
    capfd.readouterr()
    profiles = labkit.profile(program)
    assert [each.counts.sectors / 16 - 4 for each in profiles] == [4, 32, 8, 8]
    assert sum(each.launches for each in profiles) == 6
    assert labkit.profile(program.runs[1]).counts == profiles[1].counts
    assert capfd.readouterr().out == ""

    assert main(["exec", "--profile", "--card", "h200", str(path)]) == 0
    output = capfd.readouterr()
    (row,) = (line for line in output.err.splitlines() if line.startswith("scale  "))
    assert output.out == "done\n" and "H200" in output.err and " 6 " in row


@pytest.mark.slow
@pytest.mark.skipif(bool(labkit.gpu.device()), reason="the GPU chooses the target")
def test_a_triton_kernel_with_no_target_is_compiled_for_the_card():
    triton = pytest.importorskip("triton")

    @triton.jit
    def add_one(x):  # for Blackwell, this becomes an instruction that adds two floats at once
        places = x + triton.language.arange(0, 512)
        triton.language.store(places, triton.language.load(places) + 1)

    kernel, x = labkit.from_triton(add_one), np.zeros(512, np.float32)
    profile = labkit.profile(lambda: kernel[(1,)](x))
    assert profile.card.name == "H100" and profile.seconds and not profile.notes
    assert "sm_90a" in kernel.module.ptx
    kernel[(1,)](x)
    assert "sm_100a" in kernel.module.ptx and (x == 1).all()


@pytest.mark.slow
def test_a_triton_program_gets_a_row_and_advice_at_its_own_line(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "columns.py").write_text("""import numpy, labkit, triton, triton.language as tl
@triton.jit
def column(matrix, out, step):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + rows, tl.load(matrix + rows * step))
matrix, out = numpy.ones(2**20, "f4"), numpy.zeros(2**15, "f4")
labkit.from_triton(column)[(256,)](matrix, out, 32)
print(out.sum())""")
    command = [sys.executable, "-m", "labkit", "exec", "--profile", "columns.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "32768.0\n"), done.stderr
    assert "Estimates for the H100" in done.stderr and "columns.py:5: A request" in done.stderr
