"""Two of CUTLASS's examples, unchanged, from NVIDIA's package. They check their own results."""

from importlib.metadata import distributions

import pytest

import labkit
from tests.foreign import needs_compiler

pytestmark = [needs_compiler, pytest.mark.slow]


def installed(package, folder):
    for found in distributions(name=package):
        return found.locate_file(folder)
    pytest.skip(f"needs {package}, which `./lab test --all` installs")


@pytest.mark.parametrize(
    ("example", "arch"),
    [
        ("48_hopper_warp_specialized_gemm/48_hopper_warp_specialized_gemm.cu", "sm_90a"),
        ("72_blackwell_narrow_precision_gemm/72a_blackwell_nvfp4_bf16_gemm.cu", "sm_100a"),
    ],
    ids=["48", "72a"],
)
def test_it_passes_its_own_check_with_no_finding(example, arch):
    root = installed("nvidia-cutlass", "cutlass_library/source")
    folders = [root / each for each in ("include", "tools/util/include", "examples/common")]
    folders.append(installed("nvidia-curand", "nvidia/cu13/include"))
    flags = ["-std=c++17", "--expt-relaxed-constexpr", *(f"-I{each}" for each in folders)]
    sizes = "--m=256 --n=256 --k=256 --iterations=1"
    program = labkit.run_program(
        root / "examples" / example, sizes, arch=arch, options=flags, check=True
    )
    assert "Disposition: Passed" in program.stdout
    assert (program.returncode, program.findings) == (0, [])
