"""Writes `docs/instructions.md`: `python -m tools.instruction_table`."""

import re
from collections import defaultdict

from labkit.conformance import cases, kernels, scalar
from labkit.emulator.isa.decode import BUILDERS, name_of
from labkit.hardware.tensor_core import ELEMENTS
from labkit.ptx.parser import parse
from labkit.support.paths import ROOT

PAGE = ROOT / "docs" / "instructions.md"
INTRODUCTION = """# Instructions

Every instruction that the emulator knows. `python -m tools.instruction_table` writes this page.

**H100** means that it occurs in a conformance kernel whose results were recorded on that card, and
which the tests replay. The types are those that occur there; other forms rest on the PTX ISA.
**Documents** means that no such kernel has it: see [what stands behind those](emulator.md#what-it-runs).

| instruction | evidence | types on the H100 | in Triton's PTX |
|---|---|---|---|
"""
_TYPE = re.compile(rf"(?<=\.)({'|'.join(ELEMENTS)}|[bsu]\d+|pred)(x2)?(?=\.|$)")


def _types_by_instruction(texts):
    types = defaultdict(set)
    for text in texts:
        for function in parse(text).functions.values():
            for each in function.instructions:
                types[name_of(each.name)] |= {match[0] for match in _TYPE.finditer(each.name)}
    return types


def page():
    recorded = [scalar.build(family, cases.THREADS)[0] for family in scalar.FAMILIES]
    recorded += [kernels.module(file).ptx for file in cases.FILES]
    on_h100 = _types_by_instruction(recorded)
    in_triton = _types_by_instruction(
        p.read_text() for p in (ROOT / "tests/data/triton").glob("*.ptx")
    )
    rows = [
        f"| `{name}` | {'H100' if name in on_h100 else 'documents'} "
        f"| {' '.join(sorted(on_h100.get(name, ())))} | {'yes' * (name in in_triton)} |\n"
        for name in sorted(BUILDERS)
    ]
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
