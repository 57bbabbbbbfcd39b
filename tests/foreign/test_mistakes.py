"""What only a whole program can get wrong, and how it can end."""

import re
import time
from pathlib import Path

import pytest

from labkit import gpu, views
from labkit.results import Device
from tests.foreign import line_marked, needs_compiler, run_case

pytestmark = [needs_compiler, pytest.mark.slow]
SOURCE = Path(__file__).with_name("mistakes.cu")


def run(mistake, **options):
    return run_case(SOURCE, mistake, **options)


@pytest.mark.parametrize(
    ("mistake", "severity", "kind", "said", "goes_on"),
    [
        ("freed_in_kernel", "error", "lifetime", "of in until that was freed", True),
        ("freed_in_copy", "error", "lifetime", "cudaMemcpy .* which was freed", True),
        ("freed_on_host", "error", "lifetime", "byte 12 of pinned, which was freed", False),
        ("double_free", "error", "lifetime", "a second time", True),
        ("long_copy", "error", "out-of-bounds", "512 bytes .* has 256", True),
        ("long_fill", "error", "out-of-bounds", "256 bytes at byte 4", True),
        ("swapped_copy", "error", "out-of-bounds", "none was allocated", True),
        ("host_pointer", "error", "out-of-bounds", "a host pointer", True),
        ("device_pointer", "error", "out-of-bounds", "byte 20 of in, which is device", False),
        ("unwritten", "error", "uninitialized", "in\\[0\\] is read before", True),
        ("race", "error", "race", "another block", True),
        ("leak", "warning", "lifetime", "leaks 256 bytes", True),
        ("big_block", "warning", "fault", "2048", True),
        ("crash", "error", "fault", "signal 11", False),
        ("abort", "error", "fault", "signal 6", False),
        ("library", "error", "unsupported", "lacks cusparseCreate", False),
        ("lacking", "error", "unsupported", "lacks cudaFreeMipmappedArray", False),
    ],
)
def test_it_is_found_at_its_line(mistake, severity, kind, said, goes_on):
    program = run(mistake)
    finding = program.findings[0]
    assert (finding.severity, finding.kind) == (severity, kind) and re.search(said, finding.message)
    assert (finding.sites[0].file, finding.sites[0].line) == (
        str(SOURCE),
        line_marked(SOURCE, mistake),
    )
    assert program.stdout.endswith("the end\n") == goes_on == (program.returncode == 0)


@pytest.mark.parametrize("mistake", ["none", "unused"])
def test_a_right_program_has_no_finding_even_if_it_reads_garbage_that_it_never_uses(mistake):
    program = run(mistake)
    assert (program.returncode, program.findings, len(program.runs)) == (0, [], 1)


def test_a_launch_that_keeps_going_is_not_a_fault_for_the_calls_after_it():
    stopped, went_on = run("host_pointer"), run("host_pointer", keep_going=True)
    assert stopped.runs[0].ended_early and not went_on.runs[0].ended_early
    assert [(each.kind, each.count) for each in went_on.errors] == [("out-of-bounds", 64)]


def test_a_finding_on_the_host_can_be_ignored_and_is_still_counted():
    program = run("long_copy", ignore=f"out-of-bounds:{line_marked(SOURCE, 'long_copy')}")
    assert not program.findings and "1 ignored" in repr(program)


@pytest.mark.parametrize("backend_name", [None, "auto"])
def test_a_program_is_checked_on_a_machine_that_has_a_gpu(backend_name, monkeypatch):
    monkeypatch.setattr(gpu, "device", lambda: Device("NVIDIA H100", "sm_90a", emulated=False))
    program = run("race", backend=backend_name)
    assert program.checked and [each.kind for each in program.errors] == ["race"]


def test_a_launch_that_runs_out_of_time_names_the_programs_own_time_out():
    (finding,) = run("long_kernel", timeout=3).errors
    assert finding.kind == "limit" and "time-out of 3 s" in finding.message
    assert finding.sites[-1].note == "launches count"


def test_its_own_status_is_kept():
    assert run("exit").returncode == 7


def test_a_kernel_that_would_hang_is_a_finding():
    assert [each.kind for each in run("endless_kernel").findings] == ["deadlock"]


def survivors(printed):
    def is_alive(process):
        status = Path(f"/proc/{process}/status")
        return status.exists() and "zombie" not in status.read_text()

    processes = re.findall(r"process (\d+)", printed)
    assert len(processes) == 2  # the program, and one that it started
    deadline = time.monotonic() + 10
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, processes))


def test_a_time_out_leaves_no_process():
    program = run("endless_host", timeout=3)
    assert [each.kind for each in program.errors] == ["limit"] and not survivors(program.stdout)


def test_ctrl_c_leaves_no_process_and_what_was_printed_has_been_shown(interrupt_after, capsys):
    run("none")
    capsys.readouterr()
    interrupt_after(4)
    with pytest.raises(KeyboardInterrupt):
        run("endless_host")
    assert not survivors(capsys.readouterr().out)


def test_a_chosen_launch_is_traced_and_drawn():
    program = run("race", trace="twice")
    assert [(each.kernel, each.trace is not None) for each in program.runs] == [
        ("all_write", False),
        ("twice", True),
    ]
    stores = program.runs[1].trace.where(access="store", buffer="out")
    assert sorted(zip(stores.thread, stores.address, strict=True)) == [
        (t, 4 * t) for t in range(64)
    ]
    assert views.draw_accesses(program).title == "twice: who touches what"
    assert "on the host: launches all_write" in views.explain(program).body


def test_a_picture_of_several_launches_asks_which_and_a_wrong_name_is_told():
    program = run("race", trace="thrice")
    assert "of: all_write, twice" in program.notes[0]
    with pytest.raises(ValueError, match="made 2 launches: trace just one"):
        views.draw_accesses(program)


def test_the_timeline_of_a_program_runs_its_failed_launch_again():
    assert views.draw_timeline(run("race")).title == "all_write: who waits for whom"
