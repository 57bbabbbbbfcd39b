"""`labkit exec`, `labkit.emulate()` and `pytest --labkit`, each in a process of its own."""

import re
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

from labkit import cli

# A library that needs nothing but labkit, so that these tests are of the ways in alone.
LIBRARY = '''
import labkit
from labkit.core.options import Options
from labkit.foreign.python import starting

module = labkit.compile("""
__global__ void fill(int* p) { p[threadIdx.x] = 1; if (!threadIdx.x) printf("filled\\\\n"); }
__global__ void collide(int* p) { p[0] = threadIdx.x; }
__global__ void divide(int* p) { p[threadIdx.x] = 7 / (int)threadIdx.x; }
""", arch="sm_90a")

def launch(name, threads=64):
    emulation = starting.started.emulation
    address = emulation.machine.memory.allocate("device", "p", 256).region.base
    options, parameters = Options.checked(1, threads), [address.to_bytes(8, "little")]
    emulation.launch(emulation.stream(0), name, module[name]._entry, options, parameters)
'''
LAUNCH_LINE = f"site-packages/library.py:{len(LIBRARY.splitlines())}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "library.py").write_text(LIBRARY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=":")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTEST_PLUGINS", "_labkit_pytest")


def python(*arguments, stdin="", **files):
    for name, text in files.items():
        with open(f"{name}.py", "w") as file:
            file.write(textwrap.dedent(text).lstrip())
    command = [sys.executable, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)


def labkit_exec(*arguments, **options):
    return python("-m", "labkit", "exec", "--arch", "sm_90a", *arguments, **options)


def test_a_script_goes_on_after_a_race_and_stops_at_a_fault():
    main = """
        import sys
        from library import launch
        print(__name__, sys.argv, input())
        for _ in range(2):
            launch("collide")
        launch("fill")
        launch("fill", 65)
        print("not reached")
        """
    done = labkit_exec("main.py", "--", "--seed", "x", main=main, stdin="typed\n")
    assert done.returncode == 1
    assert done.stdout.startswith("__main__ ['main.py', '--seed', 'x'] typed\nfilled\n")
    assert re.findall(r"error \[(.*?)\]", done.stderr) == ["race", "out-of-bounds"]
    assert re.search(rf"(?s)kernel.cu:3.*{LAUNCH_LINE}.*called from \S*main.py:5", done.stderr)
    assert "Traceback" not in done.stderr and "not reached" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "code", "status", "said"),
    [
        ([], "launch('divide')", 0, "warning [arithmetic]"),
        ([], "launch('collide'); sys.exit(7)", 7, "1 error: race at kernel.cu:3"),
        ([], "launch('collide'); os._exit(0)", 1, "error [race]"),
        (["--ignore", "race"], "labkit.emulate(); launch('collide')", 0, ""),
        (["--ignore", "race:main.py:3"], "launch('collide')", 0, ""),
        ([], "try: launch('fill', 65)\nexcept Exception: launch('divide')", 1, "[arithmetic]"),
        ([], "pass", 0, "launched no kernel"),
        ([], "os.abort()", 134, "ended by signal 6"),
        (["--timeout", "3"], "time.sleep(60)", 1, "time-out of 3 s"),
        ([], "labkit.emulate('sm_80')", 1, "already emulates arch='sm_90a'"),
    ],
)
def test_the_status_of_a_module(options, code, status, said):
    main = f"import os, sys, time, labkit\nfrom library import launch\n{code}"
    done = labkit_exec(*options, "-m", "main", main=main)
    assert done.returncode == status, done.stderr
    assert said in done.stderr if said else not done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_error_in_a_child_process_fails_the_command(method):
    main = f"""
        import multiprocessing
        from library import launch
        if __name__ == "__main__":
            child = multiprocessing.get_context({method!r}).Process(target=launch, args=["collide"])
            child.start()
            child.join()
        """
    done = labkit_exec("main.py", main=main)
    assert done.returncode == 1 and done.stderr.count("error [race]") == 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["absent.py"], "there is no file absent.py"),
        (["-m"], "name a module"),
        (["--arch", "h100", "-m", "x"], "arch must look like"),
        (["--backend", "gpu", "-m", "x"], "run it with python"),
        (["--ignore", "races", "-m", "x"], "the kinds are"),
    ],
)
def test_a_bad_command_is_refused(words, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["exec", *words])
    assert said in capsys.readouterr().err


SUITE = """
    import subprocess, sys, unittest
    import labkit, pytest
    from library import launch

    @pytest.fixture
    def racy():
        launch("collide")

    def test_race(): launch("collide")
    def test_same_race(): launch("collide")
    def test_fault(): launch("fill", 65)
    def test_after_a_fault(): launch("fill")
    def test_fixture(racy): pass
    def test_warning(): launch("divide")
    def test_same_warning(): launch("divide")
    def test_left_out(): assert False

    def test_caught():
        with pytest.raises(Exception):
            launch("collide")

    def test_excused():
        try: launch("collide")
        except Exception: pytest.xfail("not on this card")

    class TestOldStyle(unittest.TestCase):
        def test_skipped(self):
            try: launch("collide")
            except Exception: self.skipTest("not on this card")

    def test_child():
        subprocess.run([sys.executable, "-c", "import library; library.launch('collide')"])

    @pytest.mark.labkit_ignore("race")
    def test_marked(): labkit.emulate(seed=1); launch("collide")
    def test_after_the_mark(): launch("collide")
    """


@pytest.mark.parametrize(
    "workers", [[], pytest.param(["-p", "xdist", "-n", "2"], marks=pytest.mark.slow)]
)
def test_an_error_fails_only_the_test_that_caused_it(workers):
    options = ["--labkit-arch", "sm_90a", "-k", "not left_out", "--junitxml", "report.xml"]
    done = python("-m", "pytest", *options, *workers, test_all=SUITE)
    cases = list(ElementTree.parse("report.xml").iter("testcase"))
    texts = {case.get("name"): "".join(each.text for each in case) for case in cases}
    kinds = {name[5:]: re.findall(r"error \[(.*?)\]", text) for name, text in texts.items()}
    failing = "race same_race fixture caught excused skipped child after_the_mark"
    racy = {name: ["race"] for name in failing.split()}
    clean = {name: [] for name in "after_a_fault warning same_warning marked".split()}
    assert kinds == racy | clean | {"fault": ["out-of-bounds"]}
    assert "8 failed, 4 passed" in done.stdout and "emulation.py" not in done.stdout
    assert done.stdout.count("warning [arithmetic]") == 1
    assert "12 launches checked for sm_90a, and 1 finding set aside" in done.stdout


@pytest.mark.slow
def test_settings_choose_the_target_and_set_findings_aside(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nlabkit_arch = sm_90a\nlabkit_ignore = race")
    done = python("-m", "pytest", "--labkit", "-k", "race", test_all=SUITE)
    assert done.returncode == 0 and "2 launches checked for sm_90a" in done.stdout
    done = python("-m", "pytest", "--labkit-seed", "x")
    assert done.returncode == 4 and "seed must be a number" in done.stderr


@pytest.mark.slow
def test_the_options_of_labkit_exec_hold_in_the_pytest_that_it_starts():
    done = labkit_exec("--ignore", "race", "-m", "pytest", "--labkit", "-k", "race", test_all=SUITE)
    assert done.returncode == 0 and "2 findings set aside" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "status"), [("collide", 1), ("divide", 0)])
def test_an_error_that_could_not_be_raised_fails_a_script_that_calls_emulate(kernel, status):
    main = f"""
        import subprocess, sys, labkit
        labkit.emulate("sm_90a")
        subprocess.run([sys.executable, "-c", "import library; library.launch('{kernel}')"])
        print("the end")
        """
    done = python("main.py", main=main)
    assert (done.returncode, done.stdout) == (status, "the end\n")


@pytest.mark.slow
def test_being_too_late_names_the_library_that_the_program_imported():
    done = python("-c", "import numba.cuda, labkit; labkit.emulate()")
    assert "numba.cuda was imported before labkit could take it over" in done.stderr


def test_without_its_option_the_plugin_imports_nothing():
    test = """
        import sys, pytest
        @pytest.mark.labkit_ignore("race")
        def test_it():
            assert "labkit" not in sys.modules
        """
    assert python("-m", "pytest", "--strict-markers", test_it=test).returncode == 0


@pytest.mark.slow
def test_a_front_end_waits_for_its_library_and_says_when_it_is_too_late():
    main = """
        import os, sys, types
        finders = list(sys.meta_path)
        import labkit
        assert sys.meta_path == finders and "LABKIT_EMULATION" not in os.environ
        from labkit.foreign.python import libraries

        def install(emulation):
            print("installed, with", [name for name in vars(sys.modules["gpus"]) if name == "ran"])

        sys.modules["labkit.foreign.python.ours"] = types.SimpleNamespace(install=install)
        libraries.FRONT_ENDS += [libraries.FrontEnd("gpus", "ours", each) for each in (False, True)]
        if sys.argv[1:]:
            import gpus
        print(labkit.emulate("sm_80", 2))
        import gpus
        """
    lines = python("main.py", main=main, gpus="ran = True").stdout.splitlines()
    assert "2 devices: NVIDIA A100" in lines[0]
    assert lines[1:] == ["installed, with []", "installed, with ['ran']"]
    said = python("main.py", "early").stderr
    assert "gpus was imported before labkit could take it over, so restart" in said


@pytest.mark.slow
def test_a_cell_raises_each_time_and_the_debugger_opens_its_launch():
    main = """
        from IPython.core.interactiveshell import InteractiveShell
        for cell in [
            "import labkit; emulation = labkit.emulate('sm_90a'); from library import launch",
            "launch('collide')",
            "launch('collide')",
            "launch('fill', 65)",
            "print('stands at', labkit.debug().line)",
            "launch('divide'); print('warned at', labkit.debug(emulation.findings[0]).line)",
            "labkit.emulate('sm_90a'); launch('fill')",
            "print('the next cell')",
        ]:
            InteractiveShell.instance().run_cell(cell)
        """
    shown = python("main.py", main=main).stdout
    assert re.findall(r"error \[(.*?)\]", shown) == ["race", "race", "out-of-bounds"]
    assert "called from Cell In[1], line 1" in shown
    assert shown.endswith("stands at 2\nwarned at 4\nfilled\nthe next cell\n")
