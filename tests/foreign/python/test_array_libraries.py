"""numba.cuda, CuPy and CuTe DSL on the emulated device: the mistakes that are found in them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.foreign import needs_compiler, needs_extras, needs_torch

pytestmark = needs_compiler
MISTAKES = Path(__file__).with_name("mistakes")


def other_output(name):
    """What the program prints besides one line for each case, which must say that it is right."""
    program = MISTAKES / name
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and not re.search(r"warning \[|Numba\w+:", done.stderr), done.stderr
    lines = done.stdout.splitlines()
    others = [line for line in lines if not line.endswith(" is right")]
    assert len(lines) - len(others) == program.read_text().count("@found"), done.stdout
    return others


def test_numba():
    line = (MISTAKES / "with_numba.py").read_text().partition("x[i] += 1")[0].count("\n") + 1
    assert other_output("with_numba.py") == [f"the debugger stands at {line}"]


def test_cupy():
    lacking = "cupy.ElementwiseKernel", "cupy.fuse", "cupyx.scipy", "ndarray.dump"
    refusals = [f"labkit's emulation of CuPy lacks {name}" for name in lacking]
    assert other_output("with_cupy.py") == ["benchmark [[nan]] [2.]", *refusals]


@pytest.mark.slow
@needs_extras
@needs_torch
def test_cute_dsl_on_torch_tensors():
    added = [2.0, 3.0, 3.0, 4.0, 4.0, 5.0, 6.0, 7.0]
    assert other_output("with_cute.py") == [f"benchmark nan {added}"]
