import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.sign import NotebookNotary

from labkit import gpu
from labkit.cli import doctor, jupyter_command, main, runner
from labkit.support.paths import NOTEBOOKS, ROOT
from labkit.topics import lessons


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))


def write(name, *sources):
    parameters = nbformat.v4.new_code_cell("n = 1\nword = ''", metadata={"tags": ["parameters"]})
    cells = [parameters, *map(nbformat.v4.new_code_cell, sources)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), name)
    return name


def executed(name):
    return nbformat.read(f"executed/{name}", as_version=4)


def test_run_passes_parameters_and_writes_a_trusted_copy():
    notebook = write("a.ipynb", "print(n + 1, word)")
    assert main(["run", notebook, "-p", "n", "0x10", "-p", "word", "16x64b"]) == 0
    copy = executed(notebook)
    assert copy.cells[-1].outputs[0].text == "17 16x64b\n"
    assert len(copy.cells) == 3 and NotebookNotary().check_signature(copy)
    assert not nbformat.read(notebook, as_version=4).cells[-1].outputs


def test_a_pair_of_numbers_does_not_arrive_as_text():
    notebook = write("a.ipynb", "print(sum(n))")
    assert main(["run", notebook, "-p", "n", "(4096, 4)"]) == 0
    assert executed(notebook).cells[-1].outputs[0].text == "4100\n"


def test_a_bad_parameter_gets_one_sentence_before_anything_else_runs(capsys):
    assert main(["run", str(lessons.lessons()[1]), "-p", "repeat", "3"]) == 1
    sentence = "The parameter `repeat` must be 1, 2 or 4, but it is 3."
    assert capsys.readouterr().err.endswith(f"]\n{sentence}\n")  # after the progress bar
    cells = executed("01_tmem_lane_mapping.ipynb").cells
    (output,) = [each for cell in cells for each in cell.get("outputs", ())]
    assert output.traceback == [f"BadParameter: {sentence}"]


def test_a_failure_is_reported_and_the_other_notebooks_still_run(capsys):
    assert main(["run", write("bad.ipynb", "1 / 0"), write("good.ipynb", "print('ran')")]) == 1
    output = capsys.readouterr()
    assert "bad: FAILED" in output.out and "good: passed" in output.out
    assert "ZeroDivisionError" in output.err and "ZeroDivisionError" in str(executed("bad.ipynb"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            [
                "import ipywidgets\nw = ipywidgets.interact(lambda x: 1 / x, x=0)",
                "w.widget.children[0].value = 1",
            ],
            "ZeroDivisionError",
        ),
        (["import os; os._exit(1)"], "died"),
        (["import time; time.sleep(600)"], "timed out"),
    ],
    ids=["a widget swallows an exception", "the kernel dies", "a cell hangs"],
)
def test_what_papermill_could_miss_fails_the_run(cells, message, capsys):
    timeout = "2" if message == "timed out" else "600"
    assert main(["run", write("a.ipynb", *cells), "--cell-timeout", timeout]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "01_tmem_lane_mapping"),
        (["a.ipynb", "-p", "m", "1"], "no parameter m; there are: n, word"),
        (["a.ipynb", "--output-dir", "."], "would be overwritten"),
        (["text.ipynb"], "not a notebook"),
        (["list.ipynb"], "not a notebook"),
        (["a.ipynb", "--cell-timeout", "0"], "positive"),
    ],
)
def test_bad_arguments_stop_it_before_anything_runs(arguments, message, capsys, tmp_path):
    write("a.ipynb")
    (tmp_path / "text.ipynb").write_text("hello")
    (tmp_path / "list.ipynb").write_text("[]")
    with pytest.raises(SystemExit) as caught:
        main(["run", *arguments])
    assert caught.value.code == 2 and message in capsys.readouterr().err
    assert not (tmp_path / "executed").exists()


def refused(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    return caught.value.code == 2 and "would be overwritten" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.ipynb", "a.html"])
@pytest.mark.parametrize("content", ["a notebook", "the same notebook", "text"])
def test_run_keeps_a_file_of_the_users_own(name, content, capsys):
    Path("executed").mkdir()
    source, own = write("a.ipynb", "theirs = 1"), Path("executed", name)
    write(own, "theirs = 1" if content == "the same notebook" else "mine = 1")
    if content == "text":
        own.write_bytes(b"\xff a week of work")
    before = own.read_bytes()
    assert refused(capsys, "run", source, "--html")
    assert own.read_bytes() == before and os.listdir("executed") == [name]


@pytest.mark.slow
def test_run_replaces_its_own_files_until_they_are_edited(capsys):
    command, page = ["run", "a.ipynb", "--html", "-p", "n", "2"], Path("executed/a.html")
    write("a.ipynb", "1 / 0")
    assert main(command) == 1
    write("a.ipynb", "print('second')")
    assert main(command) == 0
    copy = executed("a.ipynb")
    assert "second" in page.read_text() and "second" in str(copy)

    page.write_text(page.read_text().replace("second", "my own words"))
    assert refused(capsys, *command)
    page.unlink()
    del copy.metadata["labkit_run"]  # as the last release left it
    nbformat.write(copy, "executed/a.ipynb")
    assert main(command[:2]) == 0
    copy = executed("a.ipynb")
    copy.cells.append(nbformat.v4.new_markdown_cell("What I make of this."))
    nbformat.write(copy, "executed/a.ipynb")
    assert refused(capsys, *command)


@pytest.mark.parametrize("command", [("verify", "--report"), ("bench", "qk", "--record")])
def test_a_report_or_recording_keeps_a_file_of_the_users_own(command, capsys):
    Path("notes.txt").write_text("a week of work")
    assert refused(capsys, *command, "notes.txt")


def test_a_recording_may_be_renewed_by_its_own_benchmark(capsys, monkeypatch):
    monkeypatch.setattr("labkit.cli.speed.gpu.report", lambda subject, file: 0)
    recording = shutil.copy(ROOT / "labkit/topics/qk/data/h100_speed.json", ".")
    assert main(["bench", "qk", "--record", recording]) == 0
    assert refused(capsys, "bench", "muh", "--record", recording)


def test_doctor_says_where_each_part_will_run(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "version", lambda name: "1.0")
    assert main(["doctor"]) == 0
    report = {line[:44].strip(): line[44:] for line in capsys.readouterr().out.splitlines()}
    assert report["compiler"].startswith("NVRTC 13.0") and "ran a test kernel" in report["emulator"]
    assert report["traced pictures"] == "CPU emulator"
    on_hopper = getattr(gpu.device(), "arch", None) == "sm_90a"
    assert report["wgmma path"] == (str(gpu.device()) if on_hopper else "CPU emulator")


def test_doctor_fails_when_something_is_broken(capsys, monkeypatch):
    monkeypatch.setenv("LABKIT_BACKEND", "tpu")
    assert main(["doctor"]) == 1
    assert "PROBLEM: ValueError: LABKIT_BACKEND" in capsys.readouterr().out


def test_lab_serves_the_project_unless_told_another_place():
    assert f"--ServerApp.root_dir={ROOT}" in jupyter_command(["--port", "9999"])
    assert not any(str(ROOT) in text for text in jupyter_command(["--notebook-dir=x"])[1:])


@pytest.mark.parametrize(
    ("name", "root", "address"),
    [
        ("my #1.ipynb", ".", "my%20%231.ipynb"),
        (NOTEBOOKS / "02_umma_qk_gemm.ipynb", ROOT, "notebooks/02_umma_qk_gemm.ipynb"),
    ],
)
def test_lab_opens_the_notebook_that_it_is_given(name, root, address):
    write("my #1.ipynb")
    assert jupyter_command(["--port", "9999", os.path.relpath(name)])[-4:] == [
        "--port",
        "9999",
        f"--ServerApp.root_dir={Path(root).resolve()}",
        f"--LabApp.default_url=/lab/tree/{address}",
    ]


@pytest.mark.parametrize("arguments", [["absent/"], ["--no-browser", "absent.ipynb"]])
def test_lab_refuses_a_path_that_is_not_there(arguments, capsys):
    with pytest.raises(SystemExit):
        main(["lab", *arguments])
    assert "there is no file or folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "passed_on"),
    [
        ("", "lab"),
        ("my.ipynb --port 1", "lab my.ipynb --port 1"),
        ("notebooks/", "lab notebooks/"),
        ("run my.ipynb", "run my.ipynb"),
    ],
)
def test_the_script_tells_a_path_from_a_command(arguments, passed_on, tmp_path):
    (tmp_path / "uv").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "uv").chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    said = subprocess.check_output([ROOT / "lab", *arguments.split()], env=path, text=True)
    assert said == f"run --project {ROOT} labkit {passed_on}\n"


def test_other_notebooks_beside_the_lessons_do_not_matter(tmp_path, monkeypatch):
    folder = shutil.copytree(NOTEBOOKS, tmp_path / "notebooks")
    write(folder / "Untitled.ipynb")
    shutil.copy(folder / "00_start_here.ipynb", folder / "00_start_here-Copy1.ipynb")
    (folder / "00_half.ipynb").write_bytes(b"{\xff")
    (folder / "03_escha_decode.ipynb").write_text("<<<<<<< a merge went wrong")
    (folder / "04_muh_policies.ipynb").unlink()
    found = lessons.lessons(folder)
    monkeypatch.setattr(runner, "NOTEBOOKS", folder)
    monkeypatch.setattr(lessons, "lessons", lambda: found)
    (job,) = runner.plan(["00"], {}, Path("executed"))
    assert job.source == folder / "00_start_here.ipynb"
    table = lessons.draw_machine().body
    assert table.count("missing or damaged") == 2 and "wgmma path" in table
    assert "Untitled" not in table and "Copy1" not in table


def test_ctrl_c_ends_a_run_quietly_and_takes_its_kernel_along():
    stubborn = """import os, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.kill(os.getppid(), signal.SIGINT)
time.sleep(600)"""
    names = write("a.ipynb", "import os; print(os.getpid())", stubborn), write("b.ipynb")
    command = [sys.executable, "-m", "labkit", "run", *names]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 130 and result.stderr.endswith("labkit run: interrupted\n")
    assert "Traceback" not in result.stderr and not Path("executed/b.ipynb").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(executed("a.ipynb").cells[1].outputs[0].text), 0)


def test_ctrl_c_ends_any_other_command_quietly(monkeypatch, capsys, interrupt_after):
    monkeypatch.setattr(doctor, "_compiler", lambda: [time.sleep(0.01) for _ in range(6000)])
    interrupt_after(0.1)
    assert main(["doctor"]) == 130 and "interrupted" in capsys.readouterr().err


@pytest.mark.slow
def test_an_output_widget_does_not_make_a_cell_wait_for_its_time_out():
    changes = [f"w.widget.children[0].value = {n}" for n in range(60)]
    widget = "import ipywidgets\nw = ipywidgets.interact(lambda x: print(x), x=(0, 99))"
    assert main(["run", write("a.ipynb", widget, *changes), "--cell-timeout", "60"]) == 0
    assert all(cell.metadata.papermill.duration < 60 for cell in executed("a.ipynb").cells)


def test_a_page_has_the_pictures_and_needs_nothing_else(tmp_path):
    widget = """from labkit.views import Explorer
from labkit.views.picture import Picture
Explorer(lambda x: Picture("<script>", f"<svg id='drawn{x}'></svg>"), x=[7, 8])"""
    chart = "from labkit.views.charts import new_figure\nnew_figure(1, 1, (1, 1))[0]"
    notebook = nbformat.read(write("a.ipynb", widget, chart), as_version=4)
    notebook.cells.append(nbformat.v4.new_markdown_cell("[next](b.ipynb)"))
    nbformat.write(notebook, "a.ipynb")
    assert main(["run", "a.ipynb", write("b.ipynb", "1 / 0"), "--html"]) == 1
    page, failed = ((tmp_path / "executed" / f"{name}.html").read_text("utf-8") for name in "ab")
    assert '<svg id="drawn7">' in page and "data:image/png" in page and 'href="b.html"' in page
    assert "<script" not in page and "x: 7" in page
    assert "ZeroDivisionError" in failed


@pytest.mark.slow
def test_two_notebooks_at_once_share_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LABKIT_CACHE", str(tmp_path / "cache"))
    work = """import numpy as np, labkit, pathlib, time
pathlib.Path(word).touch()
while not (pathlib.Path("a").exists() and pathlib.Path("b").exists()):
    time.sleep(0.01)
for k in range(8):
    out = np.zeros(1, np.int32)
    labkit.compile("__global__ void f(int* o, int n) { *o = K * n; }", defines={"K": k})["f"](1, 1, (out, n))
    assert out[0] == k * n"""
    command = [sys.executable, "-m", "labkit", "run", "--cell-timeout", "120"]
    runs = [
        subprocess.Popen([*command, write(f"{w}.ipynb", work), "-p", "word", w, "-p", "n", n])
        for w, n in ("a3", "b5")
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert [path.suffix for path in tmp_path.glob("cache/v*/*")] == [".zip"] * 8


@pytest.mark.parametrize(
    ("platform", "advice"), [("darwin", "Linux container"), ("linux", "Reinstall")]
)
def test_with_no_compiler_the_error_says_what_to_do(platform, advice):
    program = f"""import sys
sys.modules["cuda"] = sys.modules["cupy"] = None
import labkit
sys.platform = {platform!r}
ptx = ".version 8.0\\n.target sm_80\\n"
for attempt in (lambda: labkit.compile(""), lambda: labkit.load_ptx(ptx), lambda: labkit.from_numba(0)):
    try:
        attempt()
    except labkit.CompileError as error:
        print(error)"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert len(lines) == 3 and all("NVRTC" in line and advice in line for line in lines)
