"""Which of a Triton kernel's loads have a mask and no `other`.

Its PTX cannot tell, since the compiler writes zeros there as it does for `other=0`. Its IR can.
"""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import lru_cache

from labkit.job import Binary
from labkit.ptx.syntax import Location

_LOAD = re.compile(r"= tt\.load ((?:%[^\s,]+(?:, )?)+).* loc\((#loc\d*)\)$", re.MULTILINE)
_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_POINTER_AND_MASK = 2  # operands


def mark_loads_without_other(binary: Binary, ir: str) -> None:
    """A helper's load is left out if some calls give it `other`, since all have the same place."""
    loads = list(_loads_in(ir))
    places = {place for place, operands in loads if operands == _POINTER_AND_MASK}
    places -= {place for place, operands in loads if operands > _POINTER_AND_MASK}
    places = {(line, column) for line, column in places if not _loads_block(line)}
    for function in binary.syntax.functions.values():
        for each in function.instructions:
            is_load = each.name.startswith(("ld.global", "cp.async.ca", "cp.async.cg"))
            if is_load and each.locations and (each.locations[0], each.column) in places:
                each.lacks_other = True


def _loads_in(ir: str) -> Iterator[tuple[tuple[Location, int], int]]:
    """The line and column of each, and how many operands it has."""
    aliases = dict(_ALIAS.findall(ir))
    for operands, text in _LOAD.findall(ir):
        # A named place, or one that was inlined, refers first to the place itself.
        while alias := re.search(r"#loc\d*", text):
            text = aliases[alias[0]]
        if place := re.match(r'"(.*)":(\d+):(\d+)', text):
            yield ((place[1], int(place[2])), int(place[3])), operands.count("%")


def _loads_block(line: Location) -> bool:
    """A block pointer's load has no mask in the source, and libraries count on its zeros."""
    file, number = line
    return number in _lines_with_boundary_check("".join(linecache.getlines(file)))


@lru_cache(maxsize=16)
def _lines_with_boundary_check(source: str) -> set[int]:
    lines: set[int] = set()
    if "boundary_check" in source:
        for call in (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Call)):
            if any(keyword.arg == "boundary_check" for keyword in call.keywords):
                lines.update(range(call.lineno, (call.end_lineno or call.lineno) + 1))
    return lines
