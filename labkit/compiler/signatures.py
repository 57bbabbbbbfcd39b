"""A kernel's name and parameter types, read back from its mangled C++ name."""

import ctypes
import re
from dataclasses import dataclass

from labkit.compiler.nvrtc import signature_expression
from labkit.job import Binary


@dataclass(frozen=True)
class Signature:
    name: str  # with namespaces and template arguments
    types: tuple[str, ...] | None  # None where the PTX did not come from C++


def signature_of(binary: Binary, entry: str) -> Signature:
    if probe := binary.symbols.get(signature_expression(entry)):
        function_type = _demangle(probe).removesuffix(">()").partition("<")[2]
        return Signature(entry, _split(function_type)[1])
    declaration = _demangle(entry) if entry.startswith("_Z") else ""
    if not declaration:
        return Signature(entry, None)
    name, types = _split(declaration)
    return Signature(re.sub(r"^void |\(anonymous namespace\)::", "", name), types)


def _split(declaration: str) -> tuple[str, tuple[str, ...]]:
    """`f<1>(int, pair<int, int>)` as its name and its parameter types."""
    types, depth, end = [], 0, len(declaration) - 1
    for position in reversed(range(len(declaration))):
        character = declaration[position]
        depth += (character in ")>") - (character in "(<")
        if depth == 0 or (depth == 1 and character == ","):
            types.append(declaration[position + 1 : end].strip())
            end = position
        if depth == 0:
            break
    return declaration[:end], tuple(filter(None, reversed(types)))


def _demangle(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    text = ctypes.c_char_p(demangle(symbol.encode(), None, None, ctypes.byref(ctypes.c_int())))
    declaration = (text.value or b"").decode()
    ctypes.CDLL(None).free(text)
    return declaration
