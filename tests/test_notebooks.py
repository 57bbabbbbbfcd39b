"""Every lesson through papermill: as it ships, with its widgets worked, and with its solutions."""

import ast
import re
from collections import Counter

import nbformat
import pytest

from labkit.cli import runner
from labkit.core.launch import gpu_for
from labkit.support.paths import ROOT
from labkit.topics.lessons import CLAIMS_TAG, lessons
from tests.sweeps import sweep
from tests.typed import TYPED
from tools.canonical import canonical

LESSONS = pytest.mark.parametrize("path", lessons(), ids=lambda path: path.stem)
QUICK_LESSONS = [path for path in lessons() if path.name[:2] in ("00", "06", "08", "10")]


def work_every_control(settings):
    """A cell that gives each menu that many other settings, and each text box all that is typed."""
    return nbformat.v4.new_code_cell(f"""
import gc

from labkit.compiler import isolation
from labkit.views import Explorer

isolation.child.call = None  # a widget never compiles
TYPED = {TYPED!r}
explorers = [each for each in gc.get_objects() if type(each) is Explorer]
assert explorers
for explorer in explorers:
    for name, control in explorer.controls.items():
        original, before = control.value, explorer.picture
        values = TYPED[name] if name in TYPED else getattr(control, "options", (False, True))
        if hasattr(control, "max"):
            values = range(control.min, control.max + 1)
        for value in [each for each in values if each != original][: None if name in TYPED else {settings}]:
            control.value = value
            assert explorer.picture != before, (name, value)
        control.value = original
        assert explorer.picture == before
gc.freeze()  # or the kernel would walk all of its objects as it shuts down
""")


def execute(notebook, tmp_path, monkeypatch, **parameters):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    runner.execute(
        runner.NotebookJob(tmp_path / "lesson.ipynb", tmp_path / "out.ipynb", parameters)
    )
    cells = nbformat.read(tmp_path / "out.ipynb", as_version=4).cells
    return [output for cell in cells for output in cell.get("outputs", ())]


def printed(outputs):
    return "".join(output.get("text", "") for output in outputs)


def exercises(notebook):
    """Each is an answer cell, a cell that checks it, and a solution in Markdown."""
    return [
        n for n, cell in enumerate(notebook.cells) if "exercise" in cell.metadata.get("tags", ())
    ]


def solved(notebook):
    """Cells that give each solution and check it, as a reader would after Run All."""
    for position in exercises(notebook):
        check, solution = (cell.source for cell in notebook.cells[position + 1 : position + 3])
        answer = re.search(r"```\S+\n(.*?)```", solution, re.DOTALL)[1]
        yield from map(nbformat.v4.new_code_cell, (answer, check))


@pytest.mark.parametrize("path", sweep(lessons(), QUICK_LESSONS), ids=lambda path: path.stem)
def test_it_runs_its_solutions_are_right_and_every_widget_answers(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += [*solved(notebook), work_every_control(settings=3)]
    outputs = execute(notebook, tmp_path, monkeypatch)
    assert printed(outputs).count("Not solved yet") == len(exercises(notebook)) >= 2
    assert printed(outputs).count("Correct.") == len(exercises(notebook))
    assert not [output.text for output in outputs if output.get("name") == "stderr"]

    # An executed copy has no kernel, so each explorer must have left its picture and no widget.
    data = [output.get("data", {}) for output in outputs]
    stills = [each for each in data if each.get("text/plain") == "(an explorer)"]
    assert stills and all(re.search("<svg|<table", each["text/html"]) for each in stills)
    assert all(each.keys() == {"text/plain", "text/html"} for each in stills)

    archs = {part["arch"] for part in notebook.metadata.labkit.launches if not part["traced"]}
    assert "CPU emulator" in str(outputs)
    used_a_gpu = bool(re.search("(?<!Recorded )on NVIDIA", printed(outputs)))
    assert used_a_gpu == any(gpu_for(arch, "auto") for arch in archs)


@pytest.mark.slow
@LESSONS
def test_other_parameters_work(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += [*solved(notebook), work_every_control(settings=8)]
    parameters = {
        "00": {"length": 1000},
        "01": {"shape": "16x32bx2", "repeat": 4},
        "02": {"queries": 3, "keys": 65, "head_size": 64, "descriptor": 0x8000402000010040},
        "03": {
            "checkpoint": str(ROOT / "tests/data/escha/escha_linear.safetensors"),
            "prefix": "k3",
        },
        "04": {"algorithm": "for_each", "threads": [64], "items": [3]},
        "05": {"pes": 3},
        "06": {"seed": 2},
        "07": {"queries": 3, "keys": 132, "head_size": 128, "seed": -1},
        "08": {"queries": 3, "keys": 65, "seed": -1},
        "09": {
            "find": "lane 9 column 3 tile 70",
            "matrix_shape": [4096, 14336],
            "weights_file": str(ROOT / "labkit/topics/escha/data/minilm_slice.npy"),
        },
        "10": {"programs": 7},
        "11": {
            "ptx": "ld.shared.u32 x, [x]",
            "recording": str(ROOT / "tests/data/probes/h100_again.json"),
        },
        "12": {"elements": 1000},
        "13": {"card": "h200"},
    }[path.name[:2]]
    outputs = execute(notebook, tmp_path, monkeypatch, **parameters)
    assert printed(outputs).count("Correct.") == len(exercises(notebook))


def test_your_own_code_says_what_is_missing_and_goes_on(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "notebooks/10_your_own_code.ipynb", as_version=4)
    bare = """from labkit.foreign.build import tools
from labkit.foreign.frontends import prepared
tools.has_host_compiler, prepared.version = lambda: False, lambda package: ''"""
    notebook.cells.insert(0, nbformat.v4.new_code_cell(bare))
    said = printed(execute(notebook, tmp_path, monkeypatch))
    assert "apt install g++" in said and "pip install 'triton" in said


def test_a_finding_in_a_numba_cell_is_placed_by_the_cells_number(tmp_path, monkeypatch):
    code = """import labkit, labkit.views, numba.cuda, numpy
def overrun(x): x[1] = 0
try: labkit.from_numba(numba.cuda.jit(overrun))(1, 1, (numpy.zeros(1),), check=True)
except labkit.KernelError as error: print(labkit.views.explain(error).body)"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    assert re.search(r"Cell In\[\d\], line 2", printed(execute(notebook, tmp_path, monkeypatch)))


def test_an_exception_in_an_explorer_fails_the_notebook(tmp_path, monkeypatch):
    source = """from labkit.views import Explorer
from labkit.views.picture import Picture
kept = Explorer(lambda x: Picture(str(1 / x)), x=[1, 0])"""
    cells = [nbformat.v4.new_code_cell(source), work_every_control(settings=1)]
    with pytest.raises(Exception, match="ZeroDivisionError"):
        execute(nbformat.v4.new_notebook(cells=cells), tmp_path, monkeypatch)


@LESSONS
def test_it_is_committed_in_canonical_form(path):
    text = path.read_text(encoding="utf-8")
    assert text == canonical(text), "run: uv run python -m tools.canonical"


def names_bound(node):
    """At a cell's top level. Functions and comprehensions have names of their own."""
    if isinstance(node, ast.FunctionDef):
        return {node.name}
    if isinstance(node, ast.Import):  # a second one binds the same module again
        return set()
    if isinstance(node, ast.alias):
        return {node.asname or node.name}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    children = () if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return set().union(*map(names_bound, children))


@LESSONS
def test_no_two_cells_bind_the_same_name(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    as_python = (re.sub(r"(?s)^%%cuda (\w+).*", r"\1 = 0", cell) for cell in cells)
    trees = (ast.parse(re.sub("(?m)^%.*", "", cell)) for cell in as_python)
    cells_binding = Counter(name for tree in trees for name in names_bound(tree))
    assert [name for name, count in cells_binding.items() if count > 1] == []


@LESSONS
def test_its_asserts_are_folded_and_its_parameters_are_checked_first(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert cells[0].metadata.tags == ["parameters"]
    assert re.search(r"\.check_\w*parameters\(", cells[1].source)
    for cell in cells:
        holds_claims = CLAIMS_TAG in cell.metadata.get("tags", ())
        assert cell.source.startswith("# Self-test:") == holds_claims, cell.source
        shows_a_test = "def test_" in cell.source
        has_assert = re.search(r"(?m)^\s*assert ", cell.source)
        assert holds_claims or shows_a_test or not has_assert, cell.source
