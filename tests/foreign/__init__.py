import shutil
from importlib.metadata import distributions
from importlib.util import find_spec
from unittest import mock

import pytest

import labkit
from labkit.foreign import scripted
from labkit.foreign.build import tools
from labkit.foreign.build.program import Build
from labkit.foreign.frontends.prepared import EXTRAS

needs_compiler = pytest.mark.skipif(not tools.has_host_compiler(), reason=tools.NO_COMPILER)
needs_extras = pytest.mark.skipif(
    any(each.objection() for each in EXTRAS.values()), reason="needs Triton and CuTe DSL"
)
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
needs_libraries = pytest.mark.skipif(
    not any(distributions(name="nvidia-cublas")), reason="needs the extra `libraries`"
)
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


_programs = {}


def run_case(source, *args, **options):
    """`run_program`, for a source that stays as it is. It is built only once."""

    def built_once(*asked):
        return _programs.setdefault(repr(asked), Build(*asked))

    with mock.patch.object(scripted, "Build", built_once):
        return labkit.run_program(source, args, **{"arch": "sm_90a", **options})


def line_marked(source, name):
    """The number of the line whose closing comment has this name."""
    lines = source.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if name in line.partition("  // ")[2].split())
