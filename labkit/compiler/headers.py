"""The headers that a source can include, and the ones that it does."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from labkit.support.watching import read_source

# NVRTC has no host standard library. libcu++ offers these headers for device code.
_FROM_LIBCUDACXX = """algorithm array bit cassert cfloat climits cmath complex cstddef cstdint
    cstdlib cstring concepts functional initializer_list iterator limits numbers numeric optional
    span tuple type_traits utility""".split()
# Only host code can use these, and host code is left out; or NVRTC has their contents built in.
_EMPTY = """atomic cctype cerrno chrono cstdarg ctime deque exception filesystem fstream iomanip
    iostream list map memory mutex queue random set sstream stdexcept string string_view thread
    unordered_map unordered_set vector errno.h getopt.h stdarg.h stdbool.h stdio.h stdlib.h string.h
    sys/time.h time.h unistd.h cuda_runtime.h cuda_runtime_api.h
    device_launch_parameters.h""".split()
_MATH_CONSTANTS = {
    "INFINITY": "__builtin_huge_valf()",
    "NAN": '__builtin_nanf("")',
    "M_E": "2.718281828459045",
    "M_LN2": "0.6931471805599453",
    "M_LOG2E": "1.4426950408889634",
    "M_PI": "3.141592653589793",
    "M_SQRT2": "1.4142135623730951",
    "M_SQRT1_2": "0.7071067811865476",
}

STAND_INS = {
    **dict.fromkeys(_EMPTY, ""),
    **{
        name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
        for name in _FROM_LIBCUDACXX
    },
    **{f"{name}.h": f"#include <c{name}>\n" for name in "assert float limits stddef".split()},
    **dict.fromkeys(("stdint.h", "inttypes.h", "cinttypes"), "#include <cstdint>\n"),
    # The real one declares the driver's host functions. This is the part that kernels use.
    "cuda.h": """#pragma once
        #define CUDA_VERSION 13000
        typedef struct alignas(128) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
    """,
    "cstdio": "namespace std { using ::printf; }\n",
    "math.h": "".join(
        f"#ifndef {name}\n#define {name} {value}\n#endif\n"
        for name, value in _MATH_CONSTANTS.items()
    ),
}
STAND_INS["cmath"] += "#include <math.h>\n"

_INCLUDE = re.compile(r'(#\s*include\s*|__has_include\s*\(\s*)(["<])([^">\n]+)[">]')


@cache
def system_directories() -> list[str]:
    from cuda import pathfinder

    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cccl", "cudart"))
    return [directory for directory in found if directory]


def gather(file: str, text: str, directories: Sequence[Path]) -> dict[str, str]:
    """The main file, then each of the user's headers by its full path, which includes now name.

    The compiler is given these texts, so what the cache has hashed is just what gets compiled.
    """
    files = {file: text}
    pending = [(file, directories[0])] if directories else []
    while pending:
        including, folder = pending.pop()

        def by_full_path(include: re.Match[str], folder: Path = folder) -> str:
            directive, bracket, name = include.groups()
            if bracket == "<" and name in STAND_INS:
                return include[0]
            for directory in [folder, *directories] if bracket == '"' else directories:
                if os.path.isfile(path := (directory / name).resolve()):
                    if str(path) not in files:
                        files[str(path)] = read_source(path)
                        pending.append((str(path), path.parent))
                    return f'{directive}"{path}"'
            return include[0]

        files[including] = _INCLUDE.sub(by_full_path, files[including])
    return files


def includes_by_macro(text: str) -> bool:
    """Whether `#include SOME_MACRO` hides a header from `gather`."""
    return bool(re.search(r"#\s*include\s+\w", text))
