"""Mistakes with graphs and events for which CUDA has no error, and what the stand-in lacks."""

from pathlib import Path

import pytest

from tests.foreign import line_marked, needs_compiler, run_case

pytestmark = [needs_compiler, pytest.mark.slow]
SOURCE = Path(__file__).with_name("graph_mistakes.cu")


@pytest.mark.parametrize(
    ("case", "severity", "kind", "said"),
    [
        ("dead_stack", "error", "lifetime", "reads host memory"),
        ("dead_heap", "error", "lifetime", "writes host memory"),
        ("before_launch", "error", "lifetime", "graphs_own"),
        ("escaped_fill", "warning", "race", "the graph leaves it out"),
        ("escaped_launch", "warning", "race", "the graph leaves it out"),
        ("early_time", "warning", "race", "has not waited"),
        ("edge_data", "error", "unsupported", "edges with data"),
        ("two_contexts", "error", "unsupported", "two contexts"),
        ("looked_up", "error", "unsupported", "lacks cuArrayCreate"),
    ],
)
def test_it_is_found_at_its_line(case, severity, kind, said):
    (finding,) = run_case(SOURCE, case, options="-O2").findings
    assert (finding.severity, finding.kind) == (severity, kind) and said in finding.message
    assert finding.sites[0].line == line_marked(SOURCE, case)


@pytest.mark.parametrize("case", ["living_buffers", "replaced_buffer", "unrelated_work"])
def test_a_right_program_has_no_finding(case):
    program = run_case(SOURCE, case, options="-O2")
    assert (program.stdout, program.findings) == (f"== {case}\n", [])
