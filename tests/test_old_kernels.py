"""An error that involves a kernel of an earlier release says so, and how to get the new one."""

import json
import re
import subprocess
import sys

import pytest

from labkit.cli import main
from labkit.support.workspaces import digest, read_record, write_record
from tests.sweeps import sweep

PROGRAM = """
import json, sys
import numpy as np
import labkit
from labkit.topics import clinic, clusters, escha, muh, probes, qk, rma, scaling, tmem
from labkit.views import show_source

def put():
    with rma.Heap(2, backend="emulator") as heap:
        rma.put(heap.allocate((4, 4)), heap.allocate((4, 4)), pe=1)

def failure(use):
    try:
        eval(use)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

print(json.dumps([failure(use) for use in sys.argv[1:]]))
"""
DECODE = "escha.run_decode(escha.random_code(2))"
BROKEN = r"\A", "#error it does not fit\n"
# A use, its file, how the reader's version of that differs, and the error that follows.
MISFITS = {
    "tmem": ("tmem.probe('32x32b')", "common/tmem.cuh", BROKEN, "CompileError"),
    "qk": ("qk.scores(*qk.one_query_case())", "qk/scores.cu", BROKEN, "CompileError"),
    "clinic": (
        "clinic.CASES['missing_guard'].examine()",
        "clinic/missing_guard.cu",
        BROKEN,
        "CompileError",
    ),
    "clusters": (
        "clusters.kernels._compiled(clusters.kernels.PAIR, 'sm_100a', ())",
        "clusters/pair.cu",
        BROKEN,
        "CompileError",
    ),
    "scaling": (
        "scaling.quantize(np.ones((1, 64)), 'nvfp4')",
        "scaling/quantize.cu",
        BROKEN,
        "CompileError",
    ),
    "probes": ("probes.instruction('add.u32')", "probes/chain.cu", BROKEN, "Refused"),
    "muh": ("muh.fit(muh.select('for_each'))", "muh/elementwise.cuh", BROKEN, "CompileError"),
    "rma": (
        "put()",
        "rma/transfer.cu",
        (r"(?s)(void.*? transfer\(.*?\{)", r"\1 __trap();"),
        "KernelError",
    ),
    "name": (DECODE, "escha/decode.cu", (r"void decode\(", "void unpack("), "KeyError"),
    "parameters": (
        DECODE,
        "escha/decode.cu",
        (r"void decode\(", "void decode(int more, "),
        "TypeError",
    ),
    "fault": (
        DECODE,
        "escha/decode.cu",
        (r"(?s)(void decode\(.*?\{)", r"\1 __trap();"),
        "KernelError",
    ),
    "edit": (
        "clinic.CASES['missing_guard'].repaired.source",
        "clinic/missing_guard.cu",
        (r"(?s).*", ""),
        "BadEdit",
    ),
    "excerpt": (
        "show_source(escha.SOURCES / 'lessons.cu', 'void plain_gemm')",
        "escha/lessons.cu",
        ("void plain_gemm", "void plain"),
        "ValueError",
    ),
}


@pytest.fixture
def workspace(tmp_path):
    assert main(["copy", str(tmp_path)]) == 0
    return tmp_path


def failures(workspace, *uses):
    command = [sys.executable, "-c", PROGRAM, *uses]
    return json.loads(subprocess.check_output(command, cwd=workspace).splitlines()[-1])


def change(workspace, file, pattern, replacement):
    path = workspace / "kernels" / file
    path.write_text(re.sub(pattern, replacement, path.read_text("utf-8"), count=1), "utf-8")


def record(workspace, file, digest_when_copied):
    write_record(workspace, read_record(workspace) | {f"kernels/{file}": digest_when_copied})


@pytest.mark.parametrize("case", sweep(MISFITS, quick=["clinic"]))
def test_only_an_edit_of_an_earlier_release_is_blamed(workspace, case):
    use, file, difference, error = MISFITS[case]
    change(workspace, file, *difference)
    (own_mistake,) = failures(workspace, use)
    assert own_mistake.startswith(error) and "labkit copy" not in own_mistake

    record(workspace, file, "an earlier release's")
    misfit, unrelated = failures(workspace, use, "labkit.compile('#error mine')")
    assert misfit.startswith(error) and misfit.count("labkit copy") == 1
    assert f"You edited an earlier release's kernels/{file}, which may no longer fit" in misfit
    assert f"rename yours and run `labkit copy {workspace}`" in misfit
    assert "mine" in unrelated and "labkit copy" not in unrelated


@pytest.mark.slow
def test_a_workspace_that_was_not_renewed_is_told_to_be(workspace):
    change(workspace, "escha/decode.cu", *BROKEN)
    record(workspace, "escha/decode.cu", digest(workspace / "kernels/escha/decode.cu"))
    for file in ("escha/wide.cu", "probes/latency.cu"):
        (workspace / "kernels" / file).unlink()
    uses = DECODE, "escha.wide.module()", "probes.Stopwatch().compile('latency.cu')"
    old, no_file, no_header = failures(workspace, *uses)
    assert "This workspace has an earlier release's kernels/escha/decode.cu" in old
    assert no_file.startswith("FileNotFoundError") and "has no kernels/escha/wide.cu" in no_file
    assert "has no kernels/probes/latency.cu" in no_header
    assert all(f"Run `labkit copy {workspace}`" in each for each in (old, no_file, no_header))

    assert main(["copy", str(workspace)]) == 0
    assert failures(workspace, *uses) == [None] * 3
