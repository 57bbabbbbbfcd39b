"""A program from the cache is the one that a fresh build would give."""

import os
import shutil
from pathlib import Path

import pytest

import labkit
from labkit.foreign.build import preprocessing, tools
from tests.foreign import needs_compiler
from tests.foreign.test_building import write

pytestmark = [needs_compiler, pytest.mark.slow]

RETURNS_VALUE = "#ifndef VALUE\n#define VALUE 1\n#endif\nint main() { return VALUE; }\n"
SIGN_OF_CHAR = "int main() { volatile char c = -1; return c < 0 ? 1 : 2; }"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Otherwise these files would be too new for the preprocessor's result to be remembered.
    monkeypatch.setattr(preprocessing, "_YOUNGEST_NS", 0)


@pytest.fixture
def builds(monkeypatch):
    """The files that are compiled from now on."""
    names, run_tool = [], tools.run_tool

    def noting(command, scratch, activity, *rest):
        if activity.startswith("building "):
            names.append(activity.removeprefix("building "))
        return run_tool(command, scratch, activity, *rest)

    monkeypatch.setattr(tools, "run_tool", noting)
    return names


def status(source="main.cpp", options=""):
    return labkit.run_program(source, arch="sm_90a", options=options).returncode


@pytest.mark.parametrize("variable", ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "INCLUDES"])
def test_flags_from_the_environment(variable, monkeypatch):
    write({"main.cpp": RETURNS_VALUE})
    assert status() == 1
    monkeypatch.setenv(variable, "-DVALUE=2")
    assert status() == 2


@pytest.mark.parametrize("variable", ["CPATH", "CPLUS_INCLUDE_PATH"])
def test_a_search_path_from_the_environment(variable, monkeypatch):
    write({"main.cpp": f"#include <value.h>\n{RETURNS_VALUE}"})
    for value in (2, 3):
        write({f"{value}/value.h": f"#define VALUE {value}"})
        monkeypatch.setenv(variable, str(value))
        assert status() == value


@pytest.mark.parametrize(
    ("options", "prefix"), [("--options-file flags", "-Xcompiler "), ("-Xcompiler @flags", "")]
)
def test_an_options_file_whose_flag_changes_no_text(options, prefix):
    write({"main.cpp": SIGN_OF_CHAR})
    for flag, expected in [("-fsigned-char", 1), ("-funsigned-char", 2)]:
        write({"flags": prefix + flag})
        assert status(options=options) == expected


def test_a_new_header_that_is_found_first_or_only_asked_about():
    asks = '#if __has_include("extra.h")\n#undef VALUE\n#define VALUE 4\n#endif\n'
    write({"main.cpp": f"#include <value.h>\n{asks}{RETURNS_VALUE}"})
    for file, value in [("late/value.h", 2), ("early/value.h", 3), ("extra.h", 4)]:
        write({file: f"#define VALUE {value}"})
        assert status(options="-Iearly -Ilate") == value


def test_the_preprocessor_runs_again_only_after_a_change(monkeypatch):
    write({"main.cpp": f'#include "own.h"\n{RETURNS_VALUE}', "own.h": '#include "sub/value.h"'})
    write({"late/sub/value.h": "#define VALUE 2"})
    activities, run_tool = [], tools.run_tool
    monkeypatch.setattr(tools, "run_tool", lambda *a: activities.append(a[2]) or run_tool(*a))
    changes = [
        {},
        {"late/sub/value.h": "#define VALUE 3"},
        {"early/sub/value.h": "#define VALUE 4"},
    ]
    for value, files in enumerate([*changes, {"sub/value.h": "#define VALUE 5"}], 2):
        write(files)
        assert status(options="-Iearly -Ilate") == value
    activities.clear()
    assert status(options="-Iearly -Ilate") == 5 and "preprocessing" not in activities


def test_a_header_that_only_device_code_includes():
    source = """#ifdef __CUDA_ARCH__
        #include "value.h"
        #else
        #define VALUE 0
        #endif
        __managed__ int result;
        __global__ void put() { result = VALUE; }
        int main() { put<<<1, 1>>>(), cudaDeviceSynchronize(); return result; }"""
    for value in (2, 3):
        write({"value.h": f"#define VALUE {value}"})
        assert status(source) == value


def test_a_host_compiler_that_has_changed(monkeypatch):
    real = shutil.which("gcc")
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    write({"main.cpp": SIGN_OF_CHAR})
    for flag, expected in [("-fsigned-char", 1), ("-funsigned-char", 2)]:
        write({"bin/gcc": f'#!/bin/sh\nexec {real} {flag} "$@"'})
        Path("bin/gcc").chmod(0o755)
        assert status() == expected


def test_a_file_that_the_assembler_reads():
    source = r'asm("value: .incbin \"data\""); extern char value; int main() { return value; }'
    for letter in "ab":
        write({"main.cpp": source, "data": letter * 4})
        assert status() == ord(letter)


def test_a_library_that_has_changed():
    write({"main.cpp": "int value(); int main() { return value(); }"})
    for value in (2, 3):
        write({"value.cpp": f"int value() {{ return {value}; }}"})
        tools.run_or_refuse([tools.nvcc(), "-lib", "value.cpp", "-o=libvalue.a"], Path.cwd(), "")
        assert status(options="-L. -lvalue") == value


def test_a_folder_that_is_a_link_to_another():
    write({"value.h": "#define VALUE 9"})
    for value in (2, 3):
        write({f"{value}/value.h": f"#define VALUE {value}"})
        write({f"{value}/src/main.cpp": f'#include "../value.h"\n{RETURNS_VALUE}'})
        Path("link").unlink(missing_ok=True)
        Path("link").symlink_to(f"{value}/src")
        assert status("link/main.cpp") == value


@pytest.mark.parametrize("is_changed_back", [False, True])
def test_a_header_that_is_saved_during_the_build(is_changed_back, tmp_path, monkeypatch):
    monkeypatch.setenv("LABKIT_CACHE", str(tmp_path / "cache"))
    first = "#define VALUE 2"
    write({"main.cpp": f'#include "saved.h"\n{RETURNS_VALUE}', "saved.h": first})
    run_tool = tools.run_tool

    def with_a_save(command, scratch, activity, *rest):
        if not activity.startswith("building"):
            return run_tool(command, scratch, activity, *rest)
        write({"saved.h": "#define VALUE 3"})
        result = run_tool(command, scratch, activity, *rest)
        if is_changed_back:
            write({"saved.h": first})
        return result

    with monkeypatch.context() as patch:
        patch.setattr(tools, "run_tool", with_a_save)
        assert status() == 3
    write({"saved.h": first})
    assert status() == 2


def test_every_damaged_file_is_built_again(tmp_path, monkeypatch, builds):
    monkeypatch.setenv("LABKIT_CACHE", str(tmp_path / "cache"))
    write({"main.cpp": RETURNS_VALUE})
    assert status() == 1
    files = list(filter(Path.is_file, Path("cache").rglob("*")))
    assert len(files) >= 2  # the program's and the stand-in's, and notes on their inputs
    for file in files:
        os.truncate(file, file.stat().st_size // 2)
    assert (status(), status(), builds) == (1, 1, ["main.cpp"] * 2)


def test_another_checkout_needs_no_build_unless_its_folder_is_in_the_program(monkeypatch, builds):
    source = '#include <cstdio>\n#include "own.h"\nint main() { printf(FOLDER); }'
    for folder in (Path("first").resolve(), Path("second").resolve()):
        write({folder / "main.cu": source, folder / "own.h": ""})
        monkeypatch.chdir(folder)
        for text in ("anywhere", str(folder)):
            options = [f'-DFOLDER="{text}"']
            assert labkit.run_program("main.cu", options=options).stdout == text
    assert len(builds) == 3
