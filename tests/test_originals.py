"""The third-party programs that the lessons explain, compiled unchanged."""

import pytest

import labkit
from labkit.support.paths import ROOT
from tests.foreign import needs_compiler


@pytest.fixture
def path(shared):
    return shared / "originals" / "test_tmem_lane_mapping.cu"


def launch(path, name):
    return labkit.compile(path, "sm_100a")[name](1, 64, (), 4096, check=True)


def test_the_first_kernel_reads_back_what_each_thread_wrote(path):
    rows = [",".join(str(4 * thread + r) for r in range(4)) for thread in range(4)]
    expected = [f"  Lane  {n} wrote ({row}), read back ({row})" for n, row in enumerate(rows)]
    assert launch(path, "test_lane_mapping").stdout.splitlines()[1:] == expected


def test_the_second_kernel_passes_with_a_warning_for_its_missing_wait(path):
    run = launch(path, "test_smem_to_tmem_roundtrip")
    values, verdict = run.stdout.splitlines()
    assert values.endswith("wrote [1,2,3,4], read [1.0,2.0,3.0,4.0]") and verdict.endswith("PASS")
    assert [(each.severity, "wait::ld" in each.message) for each in run.findings] == [
        ("warning", True)
    ]


def test_the_third_kernel_is_undefined_at_its_store(path):
    lines = path.read_text(encoding="utf-8").split("\n")
    call = 1 + next(n for n, line in enumerate(lines) if "(tmem_base + lane," in line)
    with pytest.raises(labkit.KernelError, match=f"{path.name}:{call}") as caught:
        launch(path, "test_per_lane_columns")
    (finding,) = caught.value.findings
    assert finding.kind == "divergence" and "tcgen05.st" in finding.sites[0].source


@needs_compiler
@pytest.mark.slow
def test_it_runs_from_its_own_main(path):
    program = labkit.run_program(path, arch="sm_100a", check=True)
    assert "read back (12,13,14,15)" in program.stdout and "PASS" in program.stdout
    # Both later kernels free TMEM with no wait::ld, and the program goes on past the third's store.
    found = [[(each.severity, each.kind) for each in run.findings] for run in program.runs]
    assert found == [[], [("warning", "race")], [("error", "divergence"), ("warning", "race")]]


@needs_compiler
@pytest.mark.slow
def test_the_qk_program_passes_with_our_headers(shared):
    source, options = shared / "originals" / "test_qk_mma.cu", ["-I", ROOT / "kernels"]
    program = labkit.run_program(source, arch="sm_100a", options=options)
    assert (program.returncode, program.findings) == (0, []) and "PASSED" in program.stdout
    # It passes on a cosine alone. Cutting both factors to bf16 loses at most 2**-6 of a product.
    largest_error = float(program.stdout.split("max_diff")[1].split()[0])
    assert largest_error < 64 * 0.25 * 2**-6 / 8
