"""Variables that may be used before they have a value.

The optimiser is free to pick one, such as 0 or whatever another path would give, and then no run
can show the mistake. So such a program is also kept as it is with hardly any optimisation, and the
emulator tries that too.
"""

import re
from collections.abc import Callable

from labkit.compiler.declarations import bare_code
from labkit.compiler.removed_code import BARELY_OPTIMISED
from labkit.job import Binary
from labkit.ptx.dataflow import Dataflow

_DECLARED = re.compile(
    r"\b(?:float|double|half|int|unsigned|long|short|char|bool|\w+_t|[A-Z]\w*)[\s*]+(\w[^;(){}]*);"
)
_ASSIGNED = re.compile(r"(?<![\w.>])(\w+)\s*(?:\+\+|--|[-+*/|&^]?=(?!=))")


def keep_unoptimised(binary: Binary, text: str, compiled_with: Callable[[str], Binary]) -> None:
    """Fill `binary.unoptimised_ptx`, if that has such a use. `text` is the main file's code."""
    if _assigns_after_declaring(bare_code(text)):
        plain = compiled_with(BARELY_OPTIMISED)
        functions = plain.syntax.functions.values()
        if any(Dataflow(each.instructions).read_before_set for each in functions):
            binary.unoptimised_ptx = plain.ptx


def _assigns_after_declaring(code: str) -> bool:
    """It only decides whether to look."""
    declarators = (each.strip() for line in _DECLARED.findall(code) for each in line.split(","))
    return not set(declarators).isdisjoint(_ASSIGNED.findall(code))
