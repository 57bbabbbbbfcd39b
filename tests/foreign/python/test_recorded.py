"""Unchanged Python programs print what they did on a GPU, which `h100.json` names.

`tools/record_python_programs.py` records them. Triton's program is run by its own tests.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.foreign import needs_compiler, needs_extras, needs_torch

PROGRAMS = Path(__file__).with_name("programs")
RECORDED = json.loads((PROGRAMS / "h100.json").read_text())["programs"]
QUICK = ("bindings_driver", "cupy_arrays")
REFUSED_CALL = re.compile(
    r"warning \[fault\]: (cu(?!GetProc)\w+|the launch) fails"
)  # which some provoke


def case(name):
    marks = [needs_compiler] if name.startswith(QUICK) else [needs_compiler, pytest.mark.slow]
    if name.startswith(("torch_", "mixed_")):
        marks += [needs_torch, needs_extras]
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", [case(each) for each in RECORDED if "triton_" not in each])
def test_a_program_prints_what_it_did_on_a_gpu(name):
    command = [sys.executable, "-m", "labkit", "exec", "--arch", "sm_90a", PROGRAMS / name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    assert "warning [" not in REFUSED_CALL.sub("", done.stderr), done.stderr
    assert done.stdout == RECORDED[name]
