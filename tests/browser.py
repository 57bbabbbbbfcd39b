"""JupyterLab in Chromium, worked as a reader would work it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.typed import TYPED

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LABKIT = [sys.executable, "-m", "labkit"]
NOTEBOOK = "jupyterapp.shell.currentWidget"
CONTROLS = ".labkit-explorer > :not(.widget-html)"
# Sets `answered` to the seconds from the reader's action to the frame after the picture changed.
WATCH = """cell => {
  const picture = () => cell.querySelector(".labkit-explorer .labkit")?.innerHTML, before = picture();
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
# The texts in a cell's outputs that are displayed under 11 pixels high.
SMALL_TEXTS = """cell => [...cell.querySelectorAll(".jp-OutputArea-output *")].filter(it => {
  const hasText = [...it.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim());
  if (!hasText || !it.getClientRects().length) return false;
  const {a, b} = it.getScreenCTM?.() ?? {a: 1, b: 0};
  return parseFloat(getComputedStyle(it).fontSize) * Math.hypot(a, b) < 10.99;
}).map(it => it.textContent)"""


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(home, *arguments):
    """What Jupyter says of itself, once `labkit lab` is running in `home`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--no-browser", f"--port={port}", "--expose-app-in-browser"]
    command = [*LABKIT, "lab", *arguments, *options, "--LabApp.extension_manager=readonly"]
    folders = {f"JUPYTER_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    with subprocess.Popen(command, cwd=home, env=os.environ | folders) as process:
        try:
            deadline = time.monotonic() + 120
            # Jupyter writes its files a moment before it listens.
            while not (list(home.glob("RUNTIME/jpserver-*-open.html")) and _is_listening(port)):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield json.loads(next(home.glob("RUNTIME/jpserver-*.json")).read_text())
        finally:
            process.terminate()


@contextmanager
def new_page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM or "chromium")
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.route(re.compile(r"^https?://(?!localhost:|127\.0\.0\.1:)"), lambda it: it.abort())
        page.on("dialog", lambda leave_the_page: leave_the_page.accept())
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def command(page, name, **arguments):
    page.evaluate(
        "async ([name, args]) => void await jupyterapp.commands.execute(name, args)",
        [name, arguments],
    )


def wait_for_kernel(page):
    kernel = f"window.{NOTEBOOK.replace('.', '?.')}?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status == 'idle'")


def run_all(page):
    wait_for_kernel(page)
    command(page, "notebook:run-all-cells")


def save(page):
    page.evaluate(f"{NOTEBOOK}.context.save()")


def cell(page, number):
    page.evaluate(f"{NOTEBOOK}.content.scrollToItem({number}, 'end')")
    return page.evaluate_handle(f"{NOTEBOOK}.content.widgets[{number}].node").as_element()


def outputs(page):
    """Each with its cell's number. Every cell must have run, and none have complained."""
    cells = page.evaluate(f"{NOTEBOOK}.model.toJSON().cells")
    found = [(n, output) for n, cell in enumerate(cells) for output in cell.get("outputs", ())]
    assert not [o for _, o in found if o["output_type"] == "error" or o.get("name") == "stderr"]
    assert all(cell.get("execution_count", 1) for cell in cells), "a cell has not run"
    return found


def _actions(control):
    """One that changes the control, and one that puts it back."""
    if menu := control.query_selector("select"):
        now, count = menu.evaluate("menu => [menu.selectedIndex, menu.length]")
        return [lambda n=n: menu.select_option(index=n % count) for n in (now + 1, now)]
    if box := control.query_selector("input[type=checkbox]"):
        return [box.click, box.click]
    if handle := control.query_selector(".noUi-handle"):
        keys = ["ArrowRight", "ArrowLeft"]
        if handle.get_attribute("aria-valuenow") == handle.get_attribute("aria-valuemax"):
            keys.reverse()
        return [lambda key=key: handle.press(key) for key in keys]
    field = control.query_selector("input")
    name = control.query_selector("label").text_content().replace(" ", "_")
    texts = TYPED[name][0], field.input_value()
    return [lambda text=text: (field.fill(text), field.press("Enter")) for text in texts]


def work_every_control(page, cell):
    """The seconds that each change took to show. One that never shows times out."""
    seconds = []
    # JupyterLab lays a cell out only when it is near, so the first scroll can miss.
    cell.wait_for_selector(CONTROLS, state="attached").evaluate("it => it.scrollIntoView()")
    for control in cell.query_selector_all(CONTROLS):
        control.wait_for_element_state("stable")
        for act in _actions(control):
            cell.evaluate(WATCH)
            act()
            seconds.append(page.wait_for_function("window.answered").json_value())
            assert not cell.evaluate(SMALL_TEXTS)
            assert "Drawing that failed" not in cell.inner_text()
    return seconds
