"""Every fenced block in the README and the docs is found and run, a page at a time, in order.

A page's Python blocks share their variables. A block that follows a line ending in `name.ext`:
is saved under that name. A Python file so saved is run by pytest, unless a command of the page
names it. A block that calls `labkit.emulate` gets a process of its own.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
import yaml

import labkit
from labkit.support.paths import ROOT
from tests.foreign import needs_cmake, needs_compiler, needs_extras, needs_torch

README, TESTING = ROOT / "README.md", ROOT / "docs" / "testing.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
CANNOT_RUN_HERE = {
    "./lab": "it installs an environment, and serves until it is stopped",
    "./lab exec mine.cu": "the file is the reader's. docs/programs.md runs one of its own",
    "pytest --labkit test_double.py": "it is meant to fail. test_triton_programs.py runs it",
    "./lab test": "it is what runs this test",
    "ssh -L 8888:localhost:8888 MACHINE": "it needs another machine",
    "labkit lab --no-browser --port 8888": "test_browser.py runs it, on a free port",
}
NEEDS = {
    "builds.md": [needs_compiler, needs_cmake, pytest.mark.slow],
    "muh.md": [pytest.mark.slow],
    "programs.md": [needs_compiler, pytest.mark.slow],
    "python.md": [needs_compiler, needs_extras, needs_torch, pytest.mark.slow],
    "scaling.md": [pytest.mark.slow],
    "streams.md": [needs_compiler, pytest.mark.slow],
    "testing.md": [needs_compiler, needs_extras, needs_torch, pytest.mark.slow],
}


@dataclass
class Example:
    file: str
    language: str
    code: str

    @property
    def commands(self):
        lines = self.code.replace("\\\n", "").splitlines()
        return [command for line in lines if (command := line.partition(" #")[0].strip())]


def examples(page):
    text = page.read_text("utf-8")
    found = re.findall(r"(?ms)(?:`([\w-]+\.\w+)`[^`.\n]*:\n\n)?^```(\w*)\n(.*?)^```$", text)
    assert 2 * len(found) == text.count("```"), f"{page.name} has a fence that was not understood"
    return [Example(*each) for each in found]


def pytest_report(file):
    command = [sys.executable, "-m", "pytest", "--tb=line", file]
    return subprocess.run(command, capture_output=True, text=True)


def run_examples(page):
    variables, blocks = {}, examples(page)
    commands = [line for each in blocks if each.language == "sh" for line in each.commands]
    for example in blocks:
        run(example, variables, commands)


def run(example, variables, commands):
    if example.file:
        Path(example.file).write_text(example.code)
    match example.language:
        case "python" if example.file and any(example.file in each for each in commands):
            pass
        case "python" if "labkit.emulate(" in example.code:
            subprocess.run([sys.executable, "-c", example.code], check=True)
        case "python" if example.file:
            report = pytest_report(example.file)
            assert report.returncode == 0, report.stdout
        case "python":
            exec(example.code, variables)
        case "cuda":
            labkit.compile(re.sub("^%%cuda.*", "", example.code))
        case "sh":
            for command in example.commands:
                if command not in CANNOT_RUN_HERE:
                    subprocess.run(
                        ["sh", "-c", re.sub(r"^\./lab ", "labkit ", command)], check=True
                    )
        case "yaml":
            assert yaml.safe_load(example.code)["jobs"]
        case language:
            assert language == "text", (
                "a block is python, cuda, sh or yaml, or else text for output"
            )


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """It has what the pages assume: a checkpoint, and a team's notebook."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "_labkit_pytest")
    shutil.copy(ROOT / "tests/data/escha/escha_linear.safetensors", "model.safetensors")
    cells = [nbformat.v4.new_code_cell(code) for code in ("size = 1", "assert size == 64")]
    cells[0].metadata.tags = ["parameters"]
    Path("team").mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "team/ours.ipynb")


def with_its_needs(page):
    return pytest.param(page, id=page.name, marks=NEEDS.get(page.name, ()))


@pytest.mark.parametrize("page", [*map(with_its_needs, filter(examples, PAGES))])
def test_every_example_runs(page, readers_folder):
    run_examples(page)


def test_only_commands_that_the_pages_have_are_excused():
    shown = {command for page in PAGES for each in examples(page) for command in each.commands}
    assert CANNOT_RUN_HERE.keys() <= shown


def test_the_readmes_example_fails_as_it_says():
    code = next(each.code for each in examples(README) if "labkit.compile" in each.code)
    with pytest.raises(
        labkit.KernelError, match=r"(?s)values\[32\].*kernel.cu:3.*thread \(32, 0, 0\)"
    ):
        exec(code.replace("(1, 32,", "(1, 33,"), {})


def test_the_recipe_for_a_kernel_catches_a_missing_barrier(readers_folder):
    for example in examples(TESTING):
        if example.file:
            Path(example.file).write_text(example.code.replace("__syncthreads();", ""))
    report = pytest_report("test_reverse.py").stdout
    assert "3 failed" in report and "race" in report
