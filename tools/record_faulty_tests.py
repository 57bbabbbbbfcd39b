"""How tests with mistakes in them end on a real card, which hides most mistakes. It needs Hopper.

python -m tools.record_faulty_tests FOLDER writes faulty_tests.json, for tests/foreign/python.
It runs the README's test, lesson 10's and triton_suite.py, and uses nothing of labkit.
"""

import ast
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tools.record_python_programs import PROGRAMS, about

ROOT = Path(__file__).parents[1]
SUITE = PROGRAMS.with_name("triton_suite.py")


def published_tests():
    """The source of each test that our pages say a GPU passes, by the name of a file for it."""
    readme = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"))[0]
    lesson = json.loads((ROOT / "notebooks" / "10_your_own_code.ipynb").read_text("utf-8"))
    cells = ("".join(each["source"]) for each in lesson["cells"])
    cell = next(each for each in cells if "def test_twice" in each)
    if_pytorch_is_here = ast.parse(cell).body[-1]
    definitions = [each for each in if_pytorch_is_here.body if not isinstance(each, ast.Try)]
    return {"test_double.py": readme, "test_twice.py": "\n".join(map(ast.unparse, definitions))}


def failures(folder, *options):
    """Runs the three files there. Each test has the text of its failure, which is empty if it passed."""
    files = published_tests() | {"test_suite.py": SUITE.read_text()}
    for name, source in files.items():
        Path(folder, name).write_text(source)
    command = [sys.executable, "-m", "pytest", "--junitxml", "report.xml", *options]
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, timeout=600)
    cases = ElementTree.parse(Path(folder, "report.xml")).iter("testcase")
    texts = {case.get("name"): "".join(each.text or "" for each in case) for case in cases}
    return texts, printed.stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        texts, printed = failures(scratch)
    print(printed)
    recording = {
        "version": 1,
        "about": about(),
        "published": published_tests(),
        "passed": {name: not text for name, text in texts.items()},
    }
    Path(sys.argv[1], "faulty_tests.json").write_text(json.dumps(recording, indent=1) + "\n")
