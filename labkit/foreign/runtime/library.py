"""The stand-in as a shared library, for a program to be linked with."""

import re
from collections.abc import Iterable
from pathlib import Path

from labkit.foreign.build import linking
from labkit.foreign.runtime import calls, references  # noqa: F401  (they fill the table)
from labkit.foreign.runtime.api import EXPORTS, PER_THREAD_SUFFIXES, plain_name

NAME = "libcuda.so.1"  # the driver's, so that a program that opens it by name gets this one
_FLOATS = {"f": "float", "d": "double"}  # by layout. These are passed in registers of their own


def for_whole_program(scratch: Path) -> Path:
    text = source_of("shim.cpp", "faults.cpp", "program_faults.cpp", "lifetimes.cpp")
    return linking.shared_library(text, scratch / NAME)


def source_of(*files: str, functions: Iterable[str] | None = None) -> str:
    """The first defines `forward`, to which each of CUDA's functions passes its arguments."""
    names = *files, "chevrons.cpp"
    first, *others = (Path(__file__).with_name(each).read_text() for each in names)
    if functions is None:
        of_cuda = [name for name in EXPORTS if not name.startswith(("cublas", "curand"))]
        functions = [*EXPORTS, *(name + each for name in of_cuda for each in PER_THREAD_SUFFIXES)]
    own = set(re.findall(r'extern "C" \w+ (\w+)', "".join(others)))
    return "\n".join([first, *(_definition(f) for f in functions if f not in own), *others])


def _definition(name: str) -> str:
    """A function that the stand-in lacks is forwarded too, and is then refused by name."""
    export = EXPORTS.get(name) or EXPORTS.get(plain_name(name))
    types = []
    if export:
        for (kind, layout), size in zip(export.parameters, export.sizes, strict=True):
            types.append(_FLOATS[layout] if kind is float else f"Argument<{size // 4}>")
    declared = ", ".join(f"{each} a{n}" for n, each in enumerate(types))
    passed = "".join(f", a{n}" for n in range(len(types)))
    return f'extern "C" Word {name}({declared}) {{ return forward("{name}"{passed}); }}'
