import pytest
from IPython.core.interactiveshell import InteractiveShell

from labkit import emulator
from labkit.compiler import isolation
from labkit.foreign.programs import Program

LAUNCH = 'module["k"](1, 1, (), check=True)'


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "labkit")
    shell.run_cell("%%cuda\n__global__ void k() {}")
    return shell


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("owner", "function", "cell", "ending"),
    [
        (emulator.Execution, "__init__", f"x = 1\n{LAUNCH}", f"this line:\n    {LAUNCH}"),
        (isolation.child, "call", "%%cuda other\n__global__ void interrupted() {}", "finished."),
        (Program, "run", "%%cuda --run --may-fail\nint main() {}", "finished."),
    ],
    ids=["launch", "compile", "program"],
)
def test_an_interrupt_fails_the_cell_with_none_of_labkits_frames(
    owner, function, cell, ending, shell, monkeypatch, capsys
):
    monkeypatch.setattr(owner, function, interrupt)
    assert isinstance(shell.run_cell(cell).error_in_exec, KeyboardInterrupt)
    shown = capsys.readouterr().out.strip()
    assert shown.startswith("KeyboardInterrupt: the cell was stopped") and shown.endswith(ending)
    assert ".py" not in shown


def test_an_interrupt_in_the_readers_own_code_keeps_its_traceback(shell, capsys):
    shell.run_cell("def mine():\n    raise KeyboardInterrupt\nmine()")
    assert "Traceback" in capsys.readouterr().out
