"""The stand-in as a shared library, for a program to be linked with."""

import re
from collections.abc import Iterable
from pathlib import Path

from labkit.foreign.build import linking
from labkit.foreign.runtime import calls  # noqa: F401  (importing it fills the table)
from labkit.foreign.runtime.api import EXPORTS, PER_THREAD_SUFFIXES, plain_name

NAME = "libcuda.so.1"  # the driver's, so that a program that opens it by name gets this one


def for_whole_program(scratch: Path) -> Path:
    text = source_of("shim.cpp", "faults.cpp", "program_faults.cpp", "lifetimes.cpp")
    return linking.shared_library(text, scratch / NAME)


def source_of(*files: str, functions: Iterable[str] | None = None) -> str:
    """The first defines `forward`, to which each of CUDA's functions passes its arguments."""
    names = *files, "chevrons.cpp"
    first, *others = (Path(__file__).with_name(each).read_text() for each in names)
    if functions is None:
        functions = (name + suffix for name in EXPORTS for suffix in ("", *PER_THREAD_SUFFIXES))
    own = set(re.findall(r'extern "C" \w+ (\w+)', "".join(others)))
    return "\n".join([first, *(_definition(f) for f in functions if f not in own), *others])


def _definition(name: str) -> str:
    """A function that the stand-in lacks is forwarded too, and is then refused by name."""
    export = EXPORTS.get(name) or EXPORTS.get(plain_name(name))
    sizes = export.sizes if export else []
    declared = ", ".join(f"Argument<{size // 4}> a{n}" for n, size in enumerate(sizes))
    passed = "".join(f", a{n}" for n in range(len(sizes)))
    return f'extern "C" Word {name}({declared}) {{ return forward("{name}"{passed}); }}'
