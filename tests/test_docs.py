"""The docs' examples are run, and their links are followed."""

import os
import re
import subprocess
import sys

import nbformat
import pytest

import labkit
from labkit.support.paths import ROOT
from labkit.topics.lessons import lessons
from tools import front_picture

README, TESTING = ROOT / "README.md", ROOT / "docs" / "testing.md"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[1]


def prose(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    return "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")


def test_the_readmes_example_works_and_fails_as_it_says():
    code = example(README, "python")
    exec(code, {})
    with pytest.raises(
        labkit.KernelError, match=r"(?s)args\[0\].*kernel.cu:3.*thread \(32, 0, 0\)"
    ):
        exec(code.replace("(1, 32,", "(1, 33,"), {})


def test_the_readmes_picture_is_what_the_lab_draws():
    assert front_picture.PATH.read_text("utf-8") == front_picture.svg()


@pytest.mark.parametrize(("barrier", "said"), [("__syncthreads();", "3 passed"), ("", "3 failed")])
def test_the_recipe_for_a_kernel_catches_a_missing_barrier(barrier, said, tmp_path):
    source = example(TESTING, "cuda").replace("__syncthreads();", barrier)
    (tmp_path / "reverse.cu").write_text(source)
    (tmp_path / "test_reverse.py").write_text(example(TESTING, "python"))
    command = [sys.executable, "-m", "pytest", "--tb=line"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert said in report and ("race" in report) == (not barrier)


def test_the_recipe_for_a_notebook_writes_its_page(tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in ("size = 1", "print(size * 1001)")]
    cells[0].metadata.tags = ["parameters"]
    (tmp_path / "team").mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "team" / "ours.ipynb")
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    command = ["sh", "-c", example(TESTING, "sh")]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert "64064" in (tmp_path / "pages" / "ours.html").read_text("utf-8")


@pytest.mark.parametrize("page", [README, lessons()[0]], ids=lambda path: path.name)
def test_every_lesson_is_on_the_map(page):
    assert not [each.name for each in lessons() if each != page and each.name not in prose(page)]


@pytest.mark.parametrize(
    "page", [README, *sorted(ROOT.glob("docs/*.md")), *lessons()], ids=lambda path: path.name
)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", prose(page), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor.lower() in [each.lower().replace(" ", "-") for each in headings]
