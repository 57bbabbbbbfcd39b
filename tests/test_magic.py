import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import labkit


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "labkit")
    return shell


def test_a_cell_becomes_a_module(shell):
    shell.run_cell_magic(
        "cuda", "mine --arch sm_80 -D N=4 -DON", "__global__ void k(int* o) { *o = N + ON; }"
    )
    shell.run_cell_magic("cuda", "", "__global__ void other() {}")
    out = np.zeros(1, np.int32)
    shell.user_ns["mine"]["k"](1, 1, (out,))
    assert (out[0], shell.user_ns["mine"].arch, list(shell.user_ns["module"])) == (
        5,
        "sm_80",
        ["other"],
    )


def test_errors_count_lines_as_the_editor_does(shell):
    with pytest.raises(labkit.CompileError, match=r"broken\.cu\(3\)"):
        shell.run_cell_magic("cuda", "broken", "__global__ void k() {\n  nonsense;\n}")
    with pytest.raises(UsageError, match="name of a variable"):
        shell.run_cell_magic("cuda", "a-b", "x")
