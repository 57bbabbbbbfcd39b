"""labkit's cuBLAS, cuBLASLt and cuRAND mean what NVIDIA's do, and are checked like kernels."""

import json
from pathlib import Path

import pytest

from labkit.support.paths import ROOT
from tests.foreign import line_marked, needs_compiler, needs_libraries, run_case

pytestmark = [needs_compiler, needs_libraries, pytest.mark.slow]
MEANINGS, MISTAKES = (
    Path(__file__).parent / "libraries" / f"{each}.cu" for each in ("meanings", "mistakes")
)


def test_they_print_what_the_real_libraries_printed():
    recording = json.loads((ROOT / "tests/data/runtime/libraries.json").read_text())
    program = run_case(MEANINGS)
    assert program.stdout.splitlines() == recording["stdout"]
    assert (program.returncode, program.errors) == (0, [])


def test_a_correct_use_has_no_finding():
    program = run_case(MISTAKES, "none")
    assert (program.stdout, program.findings) == ("5 8", [])


@pytest.mark.parametrize(
    ("mistake", "kind", "said"),
    [
        ("overrun", "out-of-bounds", "cublasSgemm reads 76 bytes"),
        ("unwritten", "uninitialized", "cublasSgemm reads"),
        ("gap", "uninitialized", "cublasSasum reads"),
        ("unnoticed", "fault", "the leading dimension of A is 3, but must be at least 4"),
        ("host", "out-of-bounds", "where none was allocated"),
        ("alpha", "out-of-bounds", "expects a pointer to host memory"),
        ("null", "out-of-bounds", "null pointer"),
        ("lacking", "unsupported", "lacks cublasStrsv"),
        ("random", "out-of-bounds", "curandGenerateUniform writes 68 bytes"),
        ("overlap", "fault", "its result overlaps an array that it multiplies"),
        ("race", "race", "cublasSgemm"),
    ],
)
def test_a_mistake_is_an_error_at_its_line(mistake, kind, said):
    (error,) = run_case(MISTAKES, mistake).errors
    assert error.kind == kind and said in error.message
    assert line_marked(MISTAKES, mistake) in [site.line for site in error.sites]
