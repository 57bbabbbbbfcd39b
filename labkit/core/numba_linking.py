"""Joining a numba kernel and the code that it calls into one module of PTX.

numba would link them into machine code, which the emulator cannot run.
"""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.core import config
from numba.cuda.cudadrv.linkable_code import CUSource, LinkableCode, PTXSource

from labkit.compiler import headers, nvrtc
from labkit.hardware.targets import Target
from labkit.ptx.files import numbered_files
from labkit.ptx.parser import parse
from labkit.results import CompileError
from labkit.support.paths import KERNELS

_GRID_SYNC = KERNELS / "common" / "numba_grid.cu"
_NUMBA = Path(dispatcher.__file__).parent
_END_OF_HEADER = ".address_size 64\n"
# A function or a variable of which each file may have its own.
_PRIVATE = re.compile(
    r"^(?:\.weak )?\.(?:func\s+(?:\([^)]*\)\s*)?|(?:global|const|shared)\b[^;=\[]*\s)"
    r"([\w$]+)(?=\s*[(\[=;])",
    re.MULTILINE,
)


def is_numbas(file: str) -> bool:
    return not {"numba", "numba_cuda"}.isdisjoint(Path(file).parts)


def linked(kernel_ptx: str, libraries: Sequence[str], kernel: Any, target: Target) -> str:
    """The libraries' definitions take the place of the kernel's declarations."""
    to_link = list(kernel.library._linking_files)
    if kernel.cooperative:
        to_link.append(LinkableCode.from_path(str(_GRID_SYNC)))
    paths = {_ptx_of(each, target): each if isinstance(each, str) else "" for each in to_link}
    file_numbers = itertools.count(len(numbered_files(kernel_ptx)) + 1)
    header, _, body = kernel_ptx.partition(_END_OF_HEADER)
    definitions, defined, taken = "", set[str](), set(_PRIVATE.findall(body))
    for number, library in enumerate([*libraries, *sorted(paths)]):
        defined |= {name for name, each in parse(library).functions.items() if each.instructions}
        path, clashing = paths.get(library, ""), taken & set(_PRIVATE.findall(library))
        taken |= set(_PRIVATE.findall(library))
        library = _renamed(library, clashing, f"${number}")
        if path.endswith(".cu") and not is_numbas(path):
            definitions += _with_lines_of(library, Path(path), next(file_numbers))
        else:
            definitions += _without_lines(library.partition(_END_OF_HEADER)[2])
    for name in sorted(defined):
        declaration = re.compile(rf"\.extern (\.func[^;]*\b{re.escape(name)}\b[^;]*;)")
        if between_libraries := declaration.search(definitions):  # it must precede the definition
            definitions = f".visible {between_libraries[1]}\n" + declaration.sub("", definitions)
        body = declaration.sub("", body)
    if kernel.cooperative:
        definitions, body = _with_grid_sync_for_each_call(definitions, body)
    return header + _END_OF_HEADER + definitions + body


def _ptx_of(path_or_code: Any, target: Target) -> str:
    code = LinkableCode.from_path_or_obj(path_or_code)
    if not isinstance(code, CUSource | PTXSource):
        raise CompileError(f"the kernel links to {code.name}, which is neither CUDA C++ nor PTX")
    text = code.data if isinstance(code.data, str) else code.data.decode()
    if isinstance(code, PTXSource):
        return text
    extra = filter(None, (config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or "").split(":"))
    folders = (_NUMBA / "memory_management", *map(Path, extra))
    files = headers.gather(Path(code.name).name, text, folders)
    return nvrtc.to_ptx(nvrtc.Source(files, str(target), ("-rdc=true",), folders))


def _renamed(code: str, names: set[str], suffix: str) -> str:
    return re.sub(r"[\w$]+", lambda word: word[0] + suffix if word[0] in names else word[0], code)


def _without_lines(code: str) -> str:
    return re.sub(r"\.section[^}]*\}|\.(loc|file)\s[^\n]*", "", code)


def _with_lines_of(library: str, path: Path, number: int) -> str:
    """It keeps the lines of that file only, under a number that the kernel does not use."""
    own = next((n for n, name in numbered_files(library) if Path(name).stem == path.stem), None)
    code = library.partition(_END_OF_HEADER)[2]
    parts = re.split(rf"\.loc\s+{own} (\d+ \d+)\n", code)  # code and places, by turns
    parts[::2] = map(_without_lines, parts[::2])
    parts[1::2] = [f".loc {number} {place}\n" for place in parts[1::2]]
    return f'.file {number} "{path.resolve()}"\n' + "".join(parts)


def _with_grid_sync_for_each_call(definitions: str, body: str) -> tuple[str, str]:
    """Each copy has the line of its call, so that a finding in the barrier can name that."""
    name, copies = "cudaCGSynchronize", list[str]()
    own_files = "|".join(number for number, file in numbered_files(body) if not is_numbas(file))
    (function,) = re.findall(rf"(?ms)^\.visible \.func[^{{]*\b{name}\(.*?^\}}", definitions)

    def call_a_copy(call: re.Match[str]) -> str:
        own_name = f"{name}{len(copies)}"
        places = re.findall(rf"\.loc\s+((?:{own_files}) \d+ \d+)", body[: call.start()])
        start = f"{{\n.loc {places[-1]}\n" if places else "{"
        copies.append(function.replace(name, own_name).replace("{", start, 1))
        return own_name

    body_with_calls = re.sub(rf"\b{name}\b", call_a_copy, body)
    return definitions.replace(function, "\n".join(copies)), body_with_calls
