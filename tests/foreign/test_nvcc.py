"""labkit-nvcc in a project's own build, and the programs that it makes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from labkit.cli import main
from labkit.foreign.build import flags, tools
from labkit.foreign.build.command_line import CommandLine
from labkit.foreign.runtime import images
from labkit.foreign.toolkit.folder import toolkit_folder
from labkit.hardware.targets import Target
from tests.foreign import line_marked, needs_cmake, needs_compiler

pytestmark = needs_compiler
PROJECT = Path(__file__).with_name("project")
LABKIT = [sys.executable, "-m", "labkit"]
MAKEFILE = """
FLAGS = -arch=sm_80 -MMD -MP --threads 0
all: direct by_gxx

%.o: %.cu
\t$(NVCC) $(FLAGS) -dc $<
libparts.a: weights.o scale.o
\t$(NVCC) -lib -o $@ $^
libreverse.so: reverse.cu
\t$(NVCC) $(FLAGS) -shared -Xcompiler -fPIC $< -o $@
checks.o: checks.cpp
\t$(NVCC) $(FLAGS) -c $< -o $@

direct: checks.o libparts.a libreverse.so
\techo '-o $@ checks.o -L. -lparts,reverse -lcudart' > 'link flags'
\t$(NVCC) -arch=sm_80 --options-file 'link flags' -Xlinker '-rpath=$$ORIGIN'
device.o: libparts.a weights.o scale.o
\t$(NVCC) -arch=sm_80 -dlink weights.o scale.o -o $@
by_gxx: checks.o device.o libreverse.so
\tg++ -L$(CUDA_HOME)/lib64 -lcudart checks.o device.o libparts.a ./libreverse.so -s -Wl,--gc-sections -o $@

-include *.d
"""


def run(*command, **variables):
    environment = os.environ | variables
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


def succeed(*command, **variables):
    done = run(*command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def lines_of_race(printed):
    lines = {line_marked(PROJECT / "reverse.cu", each) for each in ("store", "load", "launch")}
    assert "error [race]" in printed and "tile[63]" in printed
    assert set(map(int, re.findall(r"reverse\.cu:(\d+)", printed))) == lines


@pytest.fixture(scope="module")
def copy_of_project(tmp_path_factory):
    return shutil.copytree(PROJECT, tmp_path_factory.mktemp("builds") / "a project")


@pytest.fixture
def nvcc(copy_of_project, monkeypatch):
    """The toolkit's `nvcc` is labkit-nvcc under another name."""
    monkeypatch.chdir(copy_of_project)
    return toolkit_folder() / "bin" / "nvcc"


def test_every_flag_that_takes_a_value_is_known():
    listing = subprocess.check_output([tools.nvcc(), "--help"], text=True)
    rows = re.findall(r"^(--\S+) +(.*?) *\((-\S+)\)", listing, re.MULTILINE)
    with_value = {long: short for long, value, short in rows if value}
    assert len(with_value) > 60 and with_value.items() <= flags.SHORT_NAMES.items()
    assert set(with_value.values()) <= flags.WITH_A_VALUE


def test_an_options_file_is_opened_only_for_what_labkit_must_know(tmp_path):
    (plain := tmp_path / "plain").write_text('-I"a b" -DX')
    (mixed := tmp_path / "mixed").write_text(f"-c 'a b.cu' --output-file=a.o -optf {plain}")
    line = CommandLine.read(["-optf", str(mixed), "-Xcompiler", "", "-lineinfo", "-lm"])
    assert (line.actions, line.files, line.outputs) == (["-c"], ["a b.cu"], {"-o": "a.o"})
    assert (line.common, line.libraries) == ([f"--options-file={plain}", "-lineinfo"], ["-lm"])
    mixed.write_text(f"-optf {mixed}")
    with pytest.raises(ValueError, match="includes itself"):
        CommandLine.read(["-optf", str(mixed)])


@pytest.mark.parametrize("variable", ["LABKIT_SEED", "LABKIT_KEEP_GOING"])
def test_a_bad_option_in_the_environment_is_named(variable, monkeypatch):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(SystemExit, match=f"{variable} must be .*, not 'many'"):
        main(["exec", "main.cu"])


@needs_cmake
@pytest.mark.slow
def test_cmake_and_ctest(nvcc):
    succeed(
        "cmake",
        "-B",
        "the build",
        f"-DCMAKE_CUDA_COMPILER={nvcc}",
        "-DCMAKE_CUDA_ARCHITECTURES=80;90",
    )
    succeed("cmake", "--build", "the build")
    ctest = "ctest", "--test-dir", "the build", "-j2", "--output-on-failure"
    report = run(*ctest).stdout
    assert re.findall(r"\d - (\w+) \(Failed", report) == ["race"] and "out of 3" in report
    lines_of_race(report)
    succeed(*ctest, "-R", "race", LABKIT_IGNORE="lifetime, race:reverse.cu:7")

    Path("weights.h").touch()
    again = succeed("cmake", "--build", "the build").stdout
    assert sorted(re.findall(r"Building .*/(\w+)\.c", again)) == ["checks", "reverse", "weights"]


@pytest.mark.slow
def test_make(nvcc, tmp_path):
    Path("Makefile").write_text(MAKEFILE)
    make = "make", f"NVCC={nvcc}", f"CUDA_HOME={nvcc.parents[1]}"
    succeed(*make)
    succeed(*make, "--question")
    assert run(*make, "--question", "--what-if=weights.h", "weights.o").returncode == 1
    succeed(*make, "--question", "--what-if=weights.h", "scale.o")

    assert succeed("./by_gxx", "scale").stderr == ""
    moved = tmp_path / "moved"
    shutil.copy("direct", moved), shutil.copy("libreverse.so", tmp_path)
    failed = run(moved, "race")
    assert failed.returncode == 1
    lines_of_race(failed.stderr)
    succeed(*LABKIT, "exec", "--arch", "sm_90a", "direct", "--", "scale")
    too_old = run("./direct", "scale", LABKIT_ARCH="sm_75")
    assert too_old.returncode == 1 and "scale.cu was built for sm_80" in too_old.stderr
    assert "build it with nvcc" in run("./direct", "scale", LABKIT_BACKEND="gpu").stderr


@pytest.mark.slow
def test_a_library_that_is_opened_later(nvcc):
    Path("opener.cpp").write_text("""#include <cstdio>
        #include <dlfcn.h>
        int main() {
            puts("begun"), fflush(stdout);
            void* library = dlopen("./plugin.so", RTLD_NOW);
            int (*allocate)(int**, size_t), *values;
            (void*&)allocate = dlsym(library, "cudaMallocManaged");
            ((int (*)(int**, size_t, int))allocate)(&values, 256, 1);
            for (int n = 0; n < 64; n++) values[n] = n;
            ((void (*)(int*, bool))dlsym(library, "_Z7reversePib"))(values, false);
        }""")
    succeed(nvcc, "-arch=sm_80", "-shared", "-Xcompiler", "-fPIC", "reverse.cu", "-o", "plugin.so")
    succeed("g++", "opener.cpp", "-ldl", "-o", "opener")
    alone = run("./opener")
    assert (alone.returncode, alone.stdout) == (1, "begun\n") and "labkit exec" in alone.stderr
    lines_of_race(run(*LABKIT, "exec", "./opener").stderr)


@pytest.mark.slow
def test_a_program_that_nvidias_compiler_built(nvcc):
    Path("other.cu").write_text("""#include <cstdio>
        __global__ void greet() { printf("hello"); }
        int main(int count, char**) {
            greet<<<1, 1>>>(), cudaDeviceSynchronize();
            if (count > 1) cudaFreeArray(nullptr);
        }""")
    real = tools.nvcc(), "-arch=sm_80", f"-L{tools.toolkit()}/lib"
    succeed(*real, "-c", "other.cu")
    succeed(*real, "other.o", "-o", "static")
    refused = run(*LABKIT, "exec", "static")
    assert refused.returncode == 1 and "Build it with labkit-nvcc" in refused.stderr
    succeed(*real, "other.o", "-cudart=none", "-l:libcudart.so.13", "-o", "dynamic")
    stopped = run(*LABKIT, "exec", "dynamic", "free")
    assert stopped.stdout == "hello" and "lacks cudaFreeArray" in stopped.stderr


@pytest.mark.slow
def test_a_program_that_was_built_for_a_newer_card_can_be_profiled(nvcc):
    Path("newer.cu").write_text("__global__ void idle() {}\nint main() { idle<<<1, 1>>>(); }")
    succeed(nvcc, "-arch=sm_100a", "newer.cu", "-o", "newer")
    report = succeed(*LABKIT, "exec", "--profile", "newer").stderr
    assert "Estimates for the H100" in report and "was made for sm_100a" in report


@pytest.mark.slow
def test_a_fat_binary_has_ptx_for_each_target(nvcc):
    targets = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in (80, 120)]
    succeed(nvcc, "-t2", "-fatbin", *targets, "reverse.cu")
    image = Path("reverse.fatbin").read_bytes()
    assert [images.assembled(image, Target(n)).ptx_target.capability for n in (90, 120)] == [
        80,
        120,
    ]


@pytest.mark.slow
def test_what_does_not_build_says_why_and_leaves_nothing(nvcc):
    Path("bad.cu").write_text("int main() {\n  nonsense;\n}")
    for words, said in [
        ("-c bad.cu", "bad.cu(2): error"),
        ("-c absent.cu", "there is no file absent.cu"),
        ("-c --nonsense scale.cu -o bad.o", "Unknown option '--nonsense'"),
    ]:
        done = run(nvcc, *words.split())
        assert done.returncode == 1 and said in done.stderr and not Path("bad.o").exists()
