"""What was written for the last release works with today's package, and what any release stored."""

import ast
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
from functools import cache

import nbformat
import pytest

from labkit.cli import main, runner
from labkit.support.paths import ROOT
from labkit.topics import escha
from labkit.topics.lessons import lessons
from labkit.views.picture import BadInput
from tests.sweeps import sweep
from tests.test_doc_examples import NEEDS, examples, readers_folder, run_examples  # noqa: F401

FIRST, LAST = "f8d039b", "78276c1"
LESSONS = [path.name for path in lessons()[:12]]  # the last release's
PAGES = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in "api architecture clusters debugging escha installing measuring muh programs qk rma scaling testing".split()
    ),
]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    @cache
    def extracted(commit):
        folder = tmp_path_factory.mktemp(commit)
        parts = "labkit", "kernels", "notebooks", "docs", "README.md"
        script = 'git -C "$0" archive --output="$PWD/all.tar" "$@" && tar -xf all.tar'
        if subprocess.run(["sh", "-c", script, ROOT, commit, *parts], cwd=folder).returncode:
            pytest.skip(f"needs the commit {commit} in git's history")
        return folder

    return extracted


def run_python(package, folder, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(package)} | environment
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True, capture_output=True
    )


@pytest.fixture
def workspace(release, tmp_path, monkeypatch):
    def copied_by(commit):
        run_python(release(commit), tmp_path, "-m", "labkit", "copy").check_returncode()
        folder, page = tmp_path / "labkit-workspace", "docs/installing.md"
        assert (folder / page).read_bytes() == (release(commit) / page).read_bytes()
        assert (folder / page).read_bytes() != (ROOT / page).read_bytes()
        return folder

    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return copied_by


def add_a_line(path):
    path.write_text(mine := path.read_text("utf-8") + "// mine\n", "utf-8")
    return mine


@pytest.mark.parametrize("name", sweep(LESSONS, quick=["00_start_here.ipynb"]))
def test_its_lesson_runs_in_its_workspace(workspace, tmp_path, name):
    job = runner.NotebookJob(workspace(LAST) / "notebooks" / name, tmp_path / "out.ipynb", {})
    runner.execute(job)
    outputs = str([cell.get("outputs") for cell in nbformat.read(job.output, 4).cells])
    assert outputs.count("Not solved yet") >= 2 and "CPU emulator" in outputs


def with_its_needs(page):
    quick = page == "README.md"
    marks = [*NEEDS.get(os.path.basename(page), ()), *([] if quick else [pytest.mark.slow])]
    return pytest.param(page, marks=marks)


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize("page", [*map(with_its_needs, PAGES)])
def test_its_examples_run(release, page):
    run_examples(release(LAST) / page)


def test_no_page_of_examples_is_left_out(release):
    pages = [release(LAST) / "README.md", *sorted(release(LAST).glob("docs/*.md"))]
    assert [str(page.relative_to(release(LAST))) for page in pages if examples(page)] == PAGES


def test_every_name_that_it_showed_is_still_there(release):
    folder = release(LAST)
    shown = [page.read_text("utf-8") for page in [folder / "README.md", *folder.glob("docs/*.md")]]
    for lesson in lessons(folder / "notebooks")[: len(LESSONS)]:
        shown += [cell.source for cell in nbformat.read(lesson, 4).cells]
    text = "\n".join(shown)
    words = set(re.findall(r"\w+", text)) - {"expect"}  # there, it is what an mbarrier does
    names = set(re.findall(r"(?<![\w./-])labkit(?:\.\w+)+", text))
    for file in folder.glob("labkit/**/__init__.py"):
        package = ".".join(file.parent.relative_to(folder).parts)
        if exports := re.search(r"(?s)__all__ = (\[.*?\])", file.read_text("utf-8")):
            names |= {f"{package}.{name}" for name in words & set(ast.literal_eval(exports[1]))}
    assert {"labkit.compile", "labkit.topics.escha.gemm", "labkit.views.Explorer"} <= names
    for name in sorted(names):
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("commit", [FIRST, LAST])
def test_a_workspace_is_renewed_but_for_the_readers_edits(workspace, commit, capsys):
    folder = workspace(commit)
    names = f"notebooks/{LESSONS[0]}", "kernels/escha/strip.cuh", "docs/installing.md"
    edited = {name: add_a_line(folder / name) for name in names}
    assert main(["copy"]) == 0 and "Kept your docs/installing.md" in capsys.readouterr().out
    for shipped in [*lessons(), *ROOT.glob("kernels/*/*.cu*"), *ROOT.glob("docs/*.md")]:
        name = shipped.relative_to(ROOT).as_posix()
        assert (folder / name).read_text("utf-8") == edited.get(name, shipped.read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["gemm.cu", "strip.cuh"])
def test_an_edited_kernel_that_no_longer_fits_says_how_to_get_the_new_one(workspace, file):
    program = """import numpy as np
from labkit.topics.escha import layer, random_code
layer.Linear(random_code(4, (8, 8)), np.ones(128), np.ones(128), 128, 128, "mul1")(np.ones(128))"""
    folder = workspace(FIRST)
    add_a_line(edited := folder / "kernels/escha" / file)
    assert main(["copy"]) == 0
    error = run_python(ROOT, folder, "-c", program).stderr
    assert f"You edited an earlier release's kernels/escha/{file}, which may no longer fit" in error
    assert f"rename yours and run `labkit copy {folder}`" in error

    edited.rename(edited.with_stem("mine"))
    assert main(["copy", str(folder)]) == 0
    assert run_python(ROOT, folder, "-c", program).returncode == 0


@pytest.mark.parametrize(("commit", "mean"), [(FIRST, "1.74"), (LAST, "2.01")])
def test_an_escha_recording_still_opens(release, commit, mean):
    path = release(commit) / "labkit/topics/escha/data/h100_speed.json"
    recording = json.loads(path.read_text("utf-8"))
    assert re.search(rf"{mean} \(\S+\) with M up to 16", escha.speed.table(recording))
    assert ("another run" in escha.speed.summary(recording)) == (commit == FIRST)
    assert escha.plot_speed(recording).axes and escha.plot_steps(recording).axes


@pytest.mark.parametrize("commit", sweep([FIRST, LAST], quick=[LAST]))
def test_a_program_works_beside_an_old_cache(release, tmp_path, commit):
    program = """import numpy as np, labkit
module, out = labkit.compile("__global__ void k(int* out) { *out = 7; }"), np.zeros(1, np.int32)
module["k"](1, 1, (out,), check=True)
print(out[0])"""
    for package in (release(commit), ROOT):
        result = run_python(package, tmp_path, "-c", program, LABKIT_CACHE=str(tmp_path))
        assert result.stdout.split() == ["7"], result.stderr


@pytest.mark.parametrize("topic", ["clusters", "escha", "muh", "probes", "qk", "rma"])
def test_the_last_releases_recordings_are_read_and_damaged_ones_refused(release, topic, tmp_path):
    speed = importlib.import_module(f"labkit.topics.{topic}.speed")
    path = release(LAST) / f"labkit/topics/{topic}/data/h100_speed.json"
    recording = speed.read(path)
    assert recording["format_version"] == speed.FORMAT.version
    assert speed.table(recording).startswith("Recorded on NVIDIA H100")

    speed.FORMAT.write(recording, tmp_path / "again.json")
    assert speed.read(tmp_path / "again.json") == recording
    name, kind = next(iter(speed.FORMAT.fields.items()))
    speed.FORMAT.write(recording | {name: [1] if kind is list else {"x": 1}}, tmp_path / "bad.json")
    with pytest.raises(BadInput, match=r"bad\.json cannot be read as a recording"):
        speed.read(tmp_path / "bad.json")
