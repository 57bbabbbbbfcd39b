"""The stand-in as a shared library, for a program to be linked with."""

from collections.abc import Iterator
from pathlib import Path

from labkit.foreign.build import linking
from labkit.foreign.build.program import Build
from labkit.foreign.runtime import calls  # noqa: F401  (importing it fills the table)
from labkit.foreign.runtime.api import EXPORTS, PER_THREAD_SUFFIXES

NAME = "libcuda.so.1"  # the driver's, so that a program that opens it by name gets this one


def link_with_stand_in(build: Build, scratch: Path) -> Path:
    text = source_of("shim.cpp", "faults.cpp", "program_faults.cpp", "lifetimes.cpp")
    return linking.with_stand_in(build, linking.shared_library(text, scratch / NAME), scratch)


def source_of(*files: str) -> str:
    """The first defines `forward`, to which each of CUDA's functions passes its arguments."""
    names = *files, "chevrons.cpp"
    first, *others = (Path(__file__).with_name(each).read_text() for each in names)
    return "\n".join([first, *_definitions(), *others])


def _definitions() -> Iterator[str]:
    for name, export in EXPORTS.items():
        declared = ", ".join(f"Argument<{size // 4}> a{n}" for n, size in enumerate(export.sizes))
        passed = "".join(f", a{n}" for n in range(len(export.sizes)))
        for each in (name, *(name + suffix for suffix in PER_THREAD_SUFFIXES)):
            yield f'extern "C" Word {each}({declared}) {{ return forward("{each}"{passed}); }}'
