"""Unchanged Triton code, against what it did on a Hopper GPU. .ci/run repeats this with Triton 3.6."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.foreign import needs_compiler, needs_extras, needs_torch
from tools import record_faulty_tests

HERE = Path(__file__).parent
ON_GPU = json.loads((HERE / "faulty_tests.json").read_text())
FINDINGS = {
    "overrun": "error [out-of-bounds]: store of 8 bytes at out[1000]",
    "streams": "error [race]",
    "unwritten": "error [uninitialized]",
    "tuned_in_place": "error [fault]: add_up updates total in place",
    "maximum": "warning [uninitialized]",
    "pipelined": "warning [uninitialized]",
}


def whole_program(test):
    for mark in (needs_compiler, needs_extras, needs_torch, pytest.mark.slow):
        test = mark(test)
    return test


def lines_marked(name):
    lines = enumerate(record_faulty_tests.SUITE.read_text().splitlines(), 1)
    return [number for number, line in lines if name in line.partition("  # ")[2].split()]


def test_a_gpu_passed_the_very_tests_that_the_readme_and_the_lesson_show():
    assert ON_GPU["published"] == record_faulty_tests.published_tests(), "record them again"
    assert ON_GPU["passed"]["test_double"] and ON_GPU["passed"]["test_twice"]


@whole_program
@pytest.mark.parametrize("options", [["--arch", "sm_90a"], ["--arch", "sm_100a", "--each-config"]])
def test_a_correct_program_prints_what_a_gpu_did(options):
    program = HERE / "programs" / "triton_tour.py"
    command = [sys.executable, "-m", "labkit", "exec", *options, program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and not re.search(r"(error|warning) \[", done.stderr), done.stderr
    recorded = json.loads(program.with_name("h100.json").read_text())["programs"]
    assert done.stdout == recorded[program.name]


@whole_program
def test_each_mistake_is_found_at_its_lines_and_its_remedy_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ["-p", "_labkit_pytest", "--labkit-arch", "sm_90a"]
    failures, printed = record_faulty_tests.failures(tmp_path, *options)
    assert failures.keys() == ON_GPU["passed"].keys(), printed
    warnings = re.findall(r"(?ms)^(warning \[.*?)^  first in \S+::(\S+)$", printed)
    said = failures | {test: text for text, test in warnings}
    for name, finding in FINDINGS.items():
        faulty, mended = f"test_{name}[faulty]", f"test_{name}[mended]"
        assert finding in said[faulty] and bool(failures[faulty]) == finding.startswith("error")
        assert all(f"test_suite.py:{line}," in said[faulty] for line in lines_marked(name))
        assert ON_GPU["passed"][mended] and not said[mended]
    assert "at out[100], but" in failures["test_twice"]

    readme = (record_faulty_tests.ROOT / "README.md").read_text("utf-8")
    shown = re.findall(r"(?s)```text\n(.*?)```", readme)[0]
    report = failures["test_double"].replace(f"{tmp_path}/", "")
    assert all(line.strip() in report for line in shown.splitlines()), report
