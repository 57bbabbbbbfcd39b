"""From files and flags to a program, by `run_program`, `labkit exec` and `%%cuda --run`."""

import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import labkit
from labkit.cli import main
from labkit.foreign.build import tools
from labkit.foreign.build.command_line import CommandLine
from labkit.magic import ProgramFailed
from tests.foreign import needs_compiler

MISTAKES = Path(__file__).with_name("mistakes.cu")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def execute(*words, **options):
    command = [sys.executable, "-m", "labkit", "exec", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_makefiles_line_is_sorted():
    words = "-O3 -I inc -gencode arch=compute_90a,code=sm_90a -o app a.cu b.cpp -lm -lineinfo c.a"
    line = CommandLine.parse(words.split())
    assert (line.files, line.libraries) == (["a.cu", "b.cpp"], ["-lm", "c.a"])
    assert line.common == ["-O3", "-I=inc", "-lineinfo"] and line.targets == [
        "-gencode=arch=compute_90a,code=sm_90a"
    ]


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("absent.cu", {}, "there is no file absent.cu"),
        (Path("notes.txt"), {}, "not a source file"),
        ([], {}, "source must be"),
        ("int main() {}", {"options": "-c"}, "-c does not apply"),
        ("int main() {}", {"options": "-I"}, "-I needs a value"),
        ("int main() {}", {"options": "-DX=$(date)"}, "gives its arguments to a shell"),
        ("int main() {}", {"arch": "hopper"}, "sm_90a"),
        ("int main() {}", {"timeout": -1}, "timeout"),
        ("int main() {}", {"trace": True, "backend": "gpu"}, "need the emulator"),
    ],
)
def test_bad_input_is_refused_with_its_cause(source, options, said):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=said):
        labkit.run_program(source, **options)


def test_with_no_compiler_one_line_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr(tools, "has_host_compiler", lambda: False)
    assert main(["exec", str(MISTAKES)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "apt install g++" in line


@needs_compiler
@pytest.mark.slow
def test_several_files_are_built_once_and_again_when_a_header_changes(monkeypatch, backend):
    write(
        {
            "my headers/factor.h": "constexpr int FACTOR = 6;",
            "the kernel.cu": """#include "factor.h"
                __global__ void scale(int* x) { *x *= FACTOR; }
                void launch(int* x) { scale<<<1, 1>>>(x); }""",
            "main.cpp": """#include <cuda_runtime.h>
                void launch(int*);
                int main() {
                    int *x, value = START;
                    cudaMalloc(&x, 4), cudaMemcpy(x, &value, 4, cudaMemcpyDefault);
                    launch(x);
                    cudaMemcpy(&value, x, 4, cudaMemcpyDefault), cudaFree(x);
                    return value;
                }""",
        }
    )
    activities, run_tool = [], tools.run_tool
    monkeypatch.setattr(tools, "run_tool", lambda *all: activities.append(all[2]) or run_tool(*all))

    def status_and_builds():
        activities.clear()
        flags = "-I'my headers' -DSTART=7"
        program = labkit.run_program(["main.cpp", "the kernel.cu"], options=flags, backend=backend)
        return program.returncode, [each for each in activities if each.startswith("building")]

    assert status_and_builds()[0] == 42
    assert status_and_builds() == (42, [])
    write({"my headers/factor.h": "constexpr int FACTOR = 5;"})
    assert status_and_builds() == (35, ["building the kernel.cu"])


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("as_text", [True, False])
def test_a_program_that_was_built_in_another_folder_still_names_its_lines(as_text, monkeypatch):
    text = "int main() {\n  int* kept;\n  cudaMalloc(&kept, 4);\n}"
    write({"first/leak.cu": text, "second/leak.cu": text})
    for folder in ("first", "../second"):
        monkeypatch.chdir(folder)
        program = labkit.run_program(text if as_text else "leak.cu", name="leak.cu", check=True)
        (leak,) = program.findings
        assert [(site.file, site.line) for site in leak.sites] == [("leak.cu", 3)]


@needs_compiler
@pytest.mark.slow
def test_device_code_calls_into_another_file(backend):
    write(
        {
            "a.cu": "__device__ int base = 40;\n__device__ int plus(int n) { return base + n; }",
            "b.cu": """#include <cstdio>
                __device__ int plus(int);
                __global__ void show() { printf("%d", plus(2)); }
                int main() { show<<<1, 1>>>(); return cudaDeviceSynchronize(); }""",
        }
    )
    program = labkit.run_program(["a.cu", "b.cu"], options="-rdc=true", backend=backend)
    assert (program.stdout, program.returncode, program.findings) == ("42", 0, [])


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("int main() {\n  nonsense;\n}", r"program\.cu\(2\): error"),
        ("__global__ void k() {}", "undefined reference to `main'"),
        ("#include <cudnn.h>\nint main() {}", "nvidia-cudnn package"),
    ],
)
def test_what_does_not_build_says_why(source, said):
    with pytest.raises(labkit.CompileError, match=said):
        labkit.run_program(source)


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "status", "said"),
    [
        ("none", 0, ""),
        ("leak", 0, "warning [lifetime]"),
        ("exit", 7, ""),
        ("race", 1, "mistakes.cu:19"),
        ("crash", 139, "error [fault]"),
        ("library", 1, "cusparseCreate"),
    ],
)
def test_exec_has_a_status_for_ci_and_leaves_the_output_to_the_program(mistake, status, said):
    done = execute("--arch", "sm_90a", MISTAKES, "--", mistake)
    assert done.returncode == status and said in done.stderr and bool(said) == bool(done.stderr)
    assert done.stdout.splitlines()[1:] in ([], ["the end"])


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--ignore", "race:mistakes.cu:19", "--schedules", "3"], 0, "ignored"),
        (["--ignore", "race:18", "--keep-going", "--seed", "-1"], 1, "error [race]"),
        (["--ignore", "races"], 2, "the kinds are"),
    ],
)
def test_exec_sets_aside_what_it_is_told_to(options, status, said):
    done = execute("--arch", "sm_90a", *options, MISTAKES, "--", "race")
    assert done.returncode == status and said in done.stderr, done.stderr


@needs_compiler
@pytest.mark.slow
def test_exec_passes_on_the_input_and_what_follows_two_dashes():
    source = """#include <cstdio>
        int main(int count, char** words) { while (--count) puts(*++words); putchar(getchar()); }"""
    write({"echo.cpp": source})
    done = execute("echo.cpp", "--", "--help", "--arch", "a b", "--", input="!")
    assert (done.returncode, done.stdout) == (0, "--help\n--arch\na b\n--\n!")


@pytest.fixture
def shell():
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "labkit")
    return shell


@needs_compiler
@pytest.mark.slow
def test_a_cell_runs_its_main_and_fails_if_that_does(shell, capsys):
    cell = """#include <cstdio>
        __global__ void fill(int* x) { x[threadIdx.x] = N; }
        int main(int count, char** words) {
            int* x;
            cudaMallocManaged(&x, 4), fill<<<1, count - 1>>>(x), cudaDeviceSynchronize();
            printf("%d %s\\n", *x, words[1]), cudaFree(x);
        }"""
    shell.run_cell_magic("cuda", '--run -D N=5 --options="-O2 -w" --trace fill -- "a b"', cell)
    assert capsys.readouterr().out.startswith("5 a b\nprogram.cu ran on CPU emulator")
    assert len(shell.user_ns["program"].runs[0].trace) == 1
    line = "overrun --run -D N=5 {} -- two threads"
    with pytest.raises(ProgramFailed, match="1 finding"):
        shell.run_cell_magic("cuda", line.format(""), cell)
    shell.run_cell_magic("cuda", line.format("--may-fail"), cell)
    assert shell.user_ns["overrun"].errors[0].sites[0].line == 3  # the %%cuda line is the first


def test_a_cell_that_may_fail_goes_on_with_no_compiler(shell, monkeypatch, capsys):
    monkeypatch.setattr(tools, "has_host_compiler", lambda: False)
    shell.user_ns["program"] = "an earlier result"
    shell.run_cell_magic("cuda", "--run --may-fail", "int main() {}")
    assert "apt install g++" in capsys.readouterr().out and shell.user_ns["program"] is None


@pytest.mark.parametrize("line", ["--trace k", "--seed 0", "-- argument"])
def test_a_programs_options_need_run(shell, line):
    with pytest.raises(UsageError, match="without --run"):
        shell.run_cell_magic("cuda", line, "__global__ void k() {}")
