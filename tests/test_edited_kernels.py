"""An edit to a file in `kernels/` takes effect without a restart."""

import shutil
import subprocess
import sys

import pytest

from labkit.support.paths import KERNELS, WORKSPACE_MARKER
from labkit.support.watching import kept_until_edited, read_source

EDIT_BETWEEN_TWO_USES = """
import sys
from pathlib import Path
import labkit

use, path = sys.argv[1], Path("kernels") / sys.argv[2]
exec("from labkit.topics import " + use.partition(".")[0])
eval(use)
path.write_text("#error edited by the reader\\n" + path.read_text())
try:
    eval(use)
except labkit.CompileError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("use", "file"),
    [
        ("tmem.probe('32x32b')", "common/tmem.cuh"),
        ("qk.scores(*qk.one_query_case())", "qk/scores.cu"),
        ("clinic.CASES['missing_guard'].examine()", "clinic/missing_guard.cu"),
        ("escha.kernels.module('decode.cu')", "escha/trellis.cuh"),
        ("muh.fit(muh.select('for_each'))", "muh/elementwise.cuh"),
    ],
)
def test_a_topic_runs_the_file_as_it_is_now(use, file, tmp_path):
    shutil.copytree(KERNELS, tmp_path / "kernels")
    (tmp_path / WORKSPACE_MARKER).write_text('{"format_version": 1, "files": {}}')
    command = [sys.executable, "-c", EDIT_BETWEEN_TWO_USES, use, file]
    assert "edited by the reader" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_a_result_is_kept_until_a_file_behind_it_changes(tmp_path):
    path = tmp_path / "kernel.cu"
    path.write_text("one")
    inner = kept_until_edited(lambda: read_source(path))
    outer = kept_until_edited(lambda: [inner()])
    inner()
    assert outer() is outer()
    path.write_text("three")
    assert outer() == ["three"]
