"""Device code that a program loads, or compiles, as it runs."""

import subprocess
from pathlib import Path

import pytest

from labkit.foreign.build import tools
from tests.foreign import needs_compiler, run_case

pytestmark = [needs_compiler, pytest.mark.slow]
LOADER = Path(__file__).with_name("loader.cu")
FILL = """extern "C" __global__ void fill(int* numbers) {
    numbers[threadIdx.x] = __CUDA_ARCH__ + threadIdx.x;
}"""
THREE_TARGETS = [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (75, 86, 100)]


def load(code, threads=4):
    return run_case(LOADER, code, threads, options="-lnvrtc -lcuda")


@pytest.fixture
def compiled(tmp_path):
    def compiled(*flags):
        (source := tmp_path / "fill.cu").write_text(FILL)
        subprocess.run([tools.nvcc(), *flags, source, "-o", tmp_path / "code"], check=True)
        return tmp_path / "code"

    return compiled


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        (["-ptx", "-arch=sm_80"], "803"),
        (["-fatbin", "-arch=sm_90a", "--no-compress"], "903"),
        (["-cubin", "-arch=sm_90a", "-lineinfo"], "903"),
        (["-fatbin", *THREE_TARGETS], "863"),  # the newest that an H100 can run
    ],
)
def test_a_file_is_run(compiled, flags, printed):
    program = load(compiled(*flags))
    assert (program.stdout, program.findings) == (printed, [])


def test_a_finding_names_the_source_of_the_loaded_code(compiled):
    (error,) = load(compiled("-fatbin", "-arch=sm_90", "-lineinfo"), threads=5).errors
    assert error.kind == "out-of-bounds" and error.sites[0].source.startswith("numbers[")


@pytest.mark.parametrize("kind", ["-cubin", "-fatbin"])
def test_machine_code_alone_is_unsupported(compiled, kind):
    (error,) = load(compiled(kind, "-gencode=arch=compute_90,code=sm_90")).errors
    assert error.kind == "unsupported" and "PTX" in error.message


def test_nvrtc_is_the_real_one():
    program = load(FILL)
    assert (program.stdout, program.findings) == ("753", [])
