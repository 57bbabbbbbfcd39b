"""A sum that is never given a first value.

The optimiser may pick one, such as 0, and then no run can show the mistake. So a suspect is
compiled again with hardly any optimisation, and the mistake is looked for there.
"""

import re
from collections.abc import Iterator

from labkit.compiler.declarations import bare_code
from labkit.ptx.dataflow import Dataflow, Flow
from labkit.ptx.syntax import Function, Instruction, Register

UNSET = "this uses a variable that is never given a first value"
_DECLARED = re.compile(r"\b(?:float|double|int|unsigned|long|short|\w+_t|[A-Z]\w*)\s+([\w\s,]+);")


def may_have_unset_sum(text: str) -> bool:
    """Whether one that is declared with no value is updated. It only decides whether to look."""
    code = bare_code(text)
    declared = {name for names in _DECLARED.findall(code) for name in re.findall(r"\w+", names)}
    updated = re.findall(r"(?<![\w.>])(\w+)\s*(?:\+\+|--|[-+*/|&^]=|=[^=;][^;]*\b\1\b)", code)
    return not declared.isdisjoint(updated)


def unset_uses(function: Function) -> Iterator[Instruction]:
    """The computations on a value that no path has set, if such a result is then stored."""
    dataflow, is_set = Dataflow(function.instructions), set[Register]()

    def can_be_set(flow: Flow) -> bool:
        choices = flow.if_true + flow.if_false
        return flow.effect == "escapes" or (
            is_set.issuperset(flow.reads) and (len(choices) < 2 or not is_set.isdisjoint(choices))
        )

    while fresh := {r for f in dataflow.flows if can_be_set(f) for r in f.writes} - is_set:
        is_set |= fresh
    pairs = zip(function.instructions, dataflow.flows, strict=True)
    users = [(each, flow) for each, flow in pairs if not is_set.issuperset(flow.reads)]
    if any(each.name.startswith(("st.", "atom.", "red.")) for each, _ in users):
        yield from (
            each
            for each, flow in users
            if flow.effect == "computes" and "{" not in each.operands[-1]
        )
