"""JupyterLab in Chromium: each lesson is run, and each control is worked, as a reader would."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from labkit.topics.lessons import lessons
from tests.typed import TYPED

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("LABKIT_REQUIRE_BROWSER")), reason="needs chromium on PATH"
)
LABKIT = [sys.executable, "-m", "labkit"]
NOTEBOOK = "jupyterapp.shell.currentWidget"
CONTROLS = ".widget-box > *"
# Sets `answered` to the seconds from the reader's action to the frame after the picture changed.
WATCH = """cell => {
  const picture = () => cell.querySelector(".labkit")?.innerHTML, before = picture();
  let acted;
  for (const type of ["change", "keydown"]) {
    cell.addEventListener(type, () => acted ??= performance.now(), {capture: true, once: true});
  }
  window.answered = null;
  new MutationObserver((_, observer) => {
    if (!picture() || picture() == before) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => answered = (performance.now() - acted) / 1000));
  }).observe(cell, {childList: true, subtree: true});
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """What Jupyter says of itself, once `labkit lab` is serving a copy of the lessons."""
    home = tmp_path_factory.mktemp("jupyter")
    subprocess.run([*LABKIT, "copy"], cwd=home, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [
        "--no-browser",
        f"--port={port}",
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    folders = {f"JUPYTER_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [*LABKIT, "lab", *options]
    with subprocess.Popen(command, cwd=home, env=os.environ | folders) as process:
        try:
            deadline = time.monotonic() + 120
            while not list(home.glob("RUNTIME/jpserver-*-open.html")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield json.loads(next(home.glob("RUNTIME/jpserver-*.json")).read_text())
        finally:
            process.terminate()


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM or "chromium")
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.route(re.compile(r"^https?://(?!localhost:|127\.0\.0\.1:)"), lambda it: it.abort())
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def test_it_listens_on_loopback_and_wants_its_token(server):
    assert server["hostname"] in ("localhost", "127.0.0.1") and len(server["token"]) >= 32
    with pytest.raises(HTTPError, match="403"):
        build_opener(ProxyHandler({})).open(server["url"] + "api/contents")


def actions(control):
    """One that changes the control, and one that puts it back."""
    if menu := control.query_selector("select"):
        now, count = menu.evaluate("menu => [menu.selectedIndex, menu.length]")
        return [lambda n=n: menu.select_option(index=n % count) for n in (now + 1, now)]
    if box := control.query_selector("input[type=checkbox]"):
        return [box.click, box.click]
    if handle := control.query_selector(".noUi-handle"):
        return [lambda key=key: handle.press(key) for key in ("ArrowRight", "ArrowLeft")]
    field = control.query_selector("input")
    name = control.query_selector("label").text_content().replace(" ", "_")
    texts = TYPED[name][0], field.input_value()
    return [lambda text=text: (field.fill(text), field.press("Enter")) for text in texts]


def outputs(page):
    cells = page.evaluate(f"{NOTEBOOK}.model.toJSON().cells")
    found = [(n, output) for n, cell in enumerate(cells) for output in cell.get("outputs", ())]
    assert not [o for _, o in found if o["output_type"] == "error" or o.get("name") == "stderr"]
    assert all(cell.get("execution_count", 1) for cell in cells), "a cell has not run"
    return found


@pytest.mark.parametrize("lesson", [path.stem for path in lessons()])
def test_it_runs_and_every_control_changes_its_picture(server, page, lesson, record_property):
    page.goto(f"{server['url']}lab/tree/notebooks/{lesson}.ipynb?reset&token={server['token']}")
    kernel = f"window.{NOTEBOOK.replace('.', '?.')}?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status == 'idle'")
    page.evaluate(
        "void jupyterapp.commands.execute('notebook:run-all-cells').finally(() => window.ran = 1)"
    )
    page.wait_for_function("window.ran", timeout=600_000, polling=500)

    seconds = []
    for number in [n for n, output in outputs(page) if "(controls)" in str(output.get("data"))]:
        page.evaluate(f"{NOTEBOOK}.content.scrollToItem({number}, 'end')")
        cell = page.evaluate_handle(f"{NOTEBOOK}.content.widgets[{number}].node").as_element()
        # JupyterLab lays a cell out only when it is near, so the first scroll can miss.
        cell.wait_for_selector(CONTROLS, state="attached").evaluate("it => it.scrollIntoView()")
        for control in cell.query_selector_all(CONTROLS):
            control.wait_for_element_state("stable")
            for act in actions(control):
                cell.evaluate(WATCH)
                act()
                seconds.append(page.wait_for_function("window.answered").json_value())
    assert seconds and outputs(page)
    assert not re.search("Error displaying widget|Loading widget", page.inner_text("body"))
    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    record_property("widget seconds", sorted(seconds))
