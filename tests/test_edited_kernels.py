"""An edit to a file in `kernels/` takes effect without a restart."""

import shutil
import subprocess
import sys
from itertools import chain

import pytest

from labkit.support.paths import KERNELS, WORKSPACE_MARKER
from labkit.support.watching import kept_until_edited, read_source

EDIT_BETWEEN_TWO_USES = """
import sys
from pathlib import Path
import labkit

for use, file in zip(sys.argv[1::2], sys.argv[2::2]):
    exec("from labkit.topics import " + use.partition(".")[0])
    eval(use)
    text = (path := Path("kernels", file)).read_text()
    path.write_text("#error edited by the reader\\n" + text)
    try:
        eval(use)
    except labkit.CompileError as error:
        if "edited by the reader" in str(error):
            print(file)
    path.write_text(text)
"""
USES = {
    "tmem.probe('32x32b')": "common/tmem.cuh",
    "qk.scores(*qk.one_query_case())": "qk/scores.cu",
    "clinic.CASES['missing_guard'].examine()": "clinic/missing_guard.cu",
    "escha.kernels.module('decode.cu')": "escha/trellis.cuh",
}
WITH_CUB = {"muh.fit(muh.select('for_each'))": "muh/elementwise.cuh"}


@pytest.mark.parametrize("uses", [USES, pytest.param(WITH_CUB, marks=pytest.mark.slow)])
def test_a_topic_runs_the_file_as_it_is_now(uses, tmp_path):
    shutil.copytree(KERNELS, tmp_path / "kernels")
    (tmp_path / WORKSPACE_MARKER).write_text('{"format_version": 1, "files": {}}')
    command = [sys.executable, "-c", EDIT_BETWEEN_TWO_USES, *chain(*uses.items())]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == [*uses.values()]


def test_a_result_is_kept_until_a_file_behind_it_changes(tmp_path):
    path = tmp_path / "kernel.cu"
    path.write_text("one")
    inner = kept_until_edited(lambda: read_source(path))
    outer = kept_until_edited(lambda: [inner()])
    inner()
    assert outer() is outer()
    path.write_text("three")
    assert outer() == ["three"]
