"""Photographs the debugger for the README, in Chromium: `python -m tools.stepper_picture`."""

import subprocess
import tempfile
from pathlib import Path

import nbformat

from labkit.support.paths import ROOT
from tests import browser

PATH = ROOT / "docs" / "debugger.png"
CELL = """from labkit.topics.clinic import CASES
CASES["missing_barrier"].debug(seed=1).run_to(5).step()"""


def open_stepper(page, server, home):
    cells, kernel = [nbformat.v4.new_code_cell(CELL)], {"name": "python3", "display_name": "Python"}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(notebook, home / "labkit-workspace/stepper.ipynb")
    page.goto(f"{server['url']}lab/tree/stepper.ipynb?reset&token={server['token']}")
    browser.run_all(page)
    return page.wait_for_selector(".labkit-stepper")


def photograph(home):
    subprocess.run([*browser.LABKIT, "copy"], cwd=home, check=True)
    with browser.serving(home) as server, browser.new_page() as page:
        widget = open_stepper(page, server, home)
        page.get_by_label("show", exact=True).select_option("row")
        page.get_by_label("who wrote").fill("3")
        page.get_by_label("who wrote").press("Enter")
        page.wait_for_selector("text=Last written by")
        widget.screenshot(path=PATH)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photograph(Path(folder))
