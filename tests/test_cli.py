import nbformat
import pytest
from nbformat.sign import NotebookNotary

from labkit import gpu
from labkit.cli import doctor, jupyter_command, main
from labkit.paths import ROOT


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


def test_doctor_says_where_each_part_will_run(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "version", lambda name: "1.0")
    assert main(["doctor"]) == 0
    report = {line[:28].strip(): line[28:] for line in capsys.readouterr().out.splitlines()}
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
