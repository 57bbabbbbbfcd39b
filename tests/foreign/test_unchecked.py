"""Ways for a program to return 0 though its kernels did not run, or ran in another process."""

import subprocess
from pathlib import Path

import pytest

import labkit
from labkit.foreign.build import tools
from tests.foreign import line_marked, needs_compiler, run_case

pytestmark = [needs_compiler, pytest.mark.slow]
UNNOTICED, CHILDREN = (Path(__file__).with_name(name) for name in ("unnoticed.cu", "children.cu"))
LOST = """plain synchronized cleared overwritten thread other_thread call passed_on driver copy
    graph capture""".split()
HANDLED = """fetched fetched_later peeked call_checked call_fetched passed_on_checked driver_checked
    no_work capture_checked""".split()


def run(source, *args, **options):
    program = run_case(source, *args, timeout=60, **options)
    assert program.returncode == 0
    return program


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", LOST)
def test_refused_work_that_the_program_does_not_notice_is_an_error(name, level):
    (error,) = run(UNNOTICED, name, options=level).errors
    assert (error.kind, error.sites[0].line) == ("fault", line_marked(UNNOTICED, name))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", HANDLED)
def test_a_refusal_that_the_program_handles_is_no_error(name, level):
    program = run(UNNOTICED, name, options=level)
    assert program.runs and not program.errors


def test_thrust_does_not_hide_a_refused_launch_by_clearing_its_error():
    source = """#include <thrust/device_vector.h>
        __global__ void one(int* value) { *value = 1; }
        int main() {
            thrust::device_vector<int> values(1);
            one<<<1, 2048>>>(values.data().get());
            return values[0] + cudaGetLastError();
        }"""
    (error,) = run(source).errors
    assert error.sites[0].line == 5 and "2048" in error.message


@pytest.mark.parametrize(
    "name", "thread fork grandchild several closed_files exec fork_and_exec shell orphan".split()
)
def test_a_kernel_is_checked_in_whichever_process_launches_it(name):
    right, wrong = run(CHILDREN, name), run(CHILDREN, name, "overrun")
    assert (right.stdout, right.findings) == ("777" if name == "several" else "7", [])
    (error,) = wrong.errors
    assert (error.kind, error.sites[0].line) == ("out-of-bounds", line_marked(CHILDREN, "overrun"))


def test_a_child_that_is_forked_after_cuda_began_cannot_use_it():
    program = run(CHILDREN, "late")
    assert program.stdout == "0" and "forked after" in program.errors[0].message
    assert program.errors[0].sites[0].line == line_marked(CHILDREN, "late")


@pytest.mark.parametrize(
    ("name", "said"),
    [("late_and_idle", []), ("death_test", []), ("crash", ["signal 6"]), ("sleeper", ["outlived"])],
)
def test_how_a_child_ends_is_at_most_a_warning(name, said):
    program = run(CHILDREN, name)
    assert program.stdout == "7" and not program.errors
    for finding, words in zip(program.findings, said, strict=True):
        assert words in finding.message


def test_a_program_that_launches_nothing_is_told_so():
    (note,) = run(CHILDREN, "none").notes
    assert "none was checked" in note and not run(CHILDREN, "here").notes


def test_a_child_that_was_built_for_a_gpu_is_not_passed_over(tmp_path):
    other, nvcc = tmp_path / "other", Path(tools.nvcc())
    subprocess.run([nvcc, f"-L{nvcc.parents[1]}/lib", CHILDREN, "-o", other], check=True)
    program = labkit.run_program(CHILDREN, ["other", f"{other} here"], arch="sm_90a")
    assert [each.kind for each in program.errors] == ["unsupported"]
    assert str(other) in program.errors[0].message


def test_which_calls_make_a_later_fork_too_late(backend):
    """The expected errors are those that an H100 gave."""
    source = """#include <cstdio>
#include <sys/wait.h>
#include <unistd.h>
int main() {
  for (int first = 0; first < 6; ++first) {
    if (fork()) { wait(nullptr); continue; }
    int n; void* p;
    if (first == 1) cudaRuntimeGetVersion(&n);
    if (first == 2) cudaGetErrorString(cudaErrorInvalidValue);
    if (first == 3) cudaGetLastError();
    if (first == 4) cudaDriverGetVersion(&n);
    if (first == 5) cudaGetDeviceCount(&n);
    if (fork()) { wait(nullptr); _exit(0); }
    printf("%d", cudaMalloc(&p, 4)), fflush(stdout), _exit(0);
  }
}"""
    assert labkit.run_program(source, arch="sm_90a", backend=backend).stdout == "003333"
