"""Give names the meaning that they have for nvcc, where NVRTC finds none or two."""

import re
from collections.abc import Collection

from labkit.compiler import headers
from labkit.compiler.declarations import MACRO
from labkit.compiler.diagnostics import Diagnostic
from labkit.compiler.draft import Draft
from labkit.compiler.stand_ins import definition_of


def supply(draft: Draft, error: Diagnostic, has_host_headers: bool) -> bool:
    """Returns whether there was anything to do about this error."""
    if clash := re.match(r'more than one instance of overloaded function "(\w+)"', error.message):
        return "cuda::std::" in error.text and _qualify(draft, error, clash[1])
    names = re.findall(r'"(\w+)" is undefined', error.message)
    if error.is_about_an_unknown_name:
        names += re.findall(r"\bstd::\w+", error.text)
    if error.message.startswith("#error") and "__linux__" in draft.files[error.file]:
        names.append("__linux__")
    lines = [definition_of(name, has_host_headers) for name in names]
    return sum(map(draft.prepend, filter(None, lines))) > 0


def stand_in_for(draft: Draft, host_headers: Collection[str]) -> None:
    """Include what these would have, where the compiler's errors would not say what is missing."""
    text = "".join(draft.files.values())
    for name in sorted(set(re.findall(r"\b__(?:half|nv_bfloat16)", text))):
        draft.prepend(definition_of(name, has_host_headers=True))
    if "cub/cub.cuh" in host_headers:  # `BlockReduce` is in cub/block/block_reduce.cuh
        for name in sorted(set(re.findall(r"\b(?:Block|Warp)(?:[A-Z][a-z]+)+\b", text))):
            words = re.findall("[A-Z][a-z]+", name)
            if headers.is_installed(header := f"cub/{words[0]}/{'_'.join(words)}.cuh".lower()):
                draft.prepend(f"#include <{header}>")


def _qualify(draft: Draft, error: Diagnostic, name: str) -> bool:
    """After `using namespace std`, libcu++'s `sqrt` clashes with the one that is built in."""
    call = re.compile(rf"(?<![\w:.]){name}\b")
    position = error.position_in(draft.files[error.file])
    places = [(error.file, position)]
    if not call.match(draft.files[error.file], position):  # then a macro made the call
        places = [
            (file, use.start())
            for file, text in draft.files.items()
            for macro in MACRO.finditer(text)
            for use in call.finditer(text, *macro.span(2))
        ]
    for file, place in places:
        draft.replace(file, place, place, "::")
    return bool(places)
