"""Managed and pinned memory starts unwritten, though the host can write it unseen."""

from pathlib import Path

import pytest

from tests.foreign import line_marked, needs_compiler, run_case

pytestmark = [
    needs_compiler,
    pytest.mark.slow,
    pytest.mark.parametrize("kind", ["managed", "pinned"]),
]
SOURCE = Path(__file__).with_name("unwritten.cu")


def run(*args):
    return run_case(SOURCE, *args, options="-w")


@pytest.mark.parametrize(
    "name", "nothing total all_but_one half_of_the_bytes one_byte second_launch staged".split()
)
def test_a_sum_of_what_nobody_wrote_is_an_error(kind, name):
    (error,) = run(kind, name).findings
    assert (error.kind, error.severity) == ("uninitialized", "error")
    assert error.sites[0].line == line_marked(SOURCE, "sum")


def test_an_unwritten_value_that_is_only_moved_is_a_warning(kind):
    (warning,) = run(kind, "moved").findings
    assert (warning.kind, warning.severity) == ("uninitialized", "warning")


@pytest.mark.parametrize(
    "name", "unread_rest by_a_kernel by_cuda by_the_system odd_values equal_bytes padding".split()
)
def test_what_was_written_is_clean_whoever_wrote_it_and_whatever_the_value(kind, name):
    program = run(kind, name)
    # Two cases get their values by reading unwritten memory on the host.
    host_reads = kind == "managed" and name in ("odd_values", "equal_bytes")
    assert program.runs and program.returncode == 0
    assert [each.message[:15] for each in program.findings] == ["host code reads"] * host_reads
