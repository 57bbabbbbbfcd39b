"""Writes `docs/instructions.md`: `python -m tools.instruction_table`."""

import re
from collections import defaultdict

from labkit.conformance import cases, kernels, scalar
from labkit.emulator.isa.decode import name_of
from labkit.hardware.targets import Target
from labkit.hardware.tensor_core import ELEMENTS
from labkit.ptx.parser import parse
from labkit.support.paths import ROOT
from tools import ptx_forms

PAGE = ROOT / "docs" / "instructions.md"
TEMPLATE = """# Instructions

`tools/forms/` lists {count:,} forms of the instructions of PTX 9.0, for sm_80 to sm_120a. The tests
have ptxas assemble each form for its targets, and have the emulator decode it. Modifiers that are
independent of each other, such as cache hints, are listed one at a time and not in every
combination. `python -m tools.instruction_table` writes this page from that list.

## Not emulated

A thread that reaches one of these ends the launch with an `unsupported` finding.
`module.unsupported` lists those that a module has, before any launch.

| what the emulator lacks | instructions |
|---|---|
{gaps}
## Where an H100 differs from the ISA

The emulator gives what an H100 gave with CUDA 13.0. For the scalar video instructions, which ptxas
replaces with other code, that is not always what the ISA says. The SIMD ones, such as `vadd4`, follow it.

| form | what happens |
|---|---|
| a destination of `.h1` | It gets the high half of the result, and not the low half. |
| `.sat` into a byte or a half | A negative result becomes the largest value. Shifts saturate to a whole word. |
| `.sat` into a `.u32` | Except in shifts, a result above 2^32 - 1 wraps round. |
| a second operation of `.min` or `.max` | `vadd` and `vsub` first cut their result to 32 bits. With `.u32`, a negative result counts as the larger. |
| `vmad` | Whole 32-bit operands are signed, even with `.u32`. |

## Emulated

**H100** means that the instruction occurs in a conformance kernel whose results were recorded on that
card or on an H200, which has the same chip, and which the tests replay. The types are those that occur there; other forms rest on the PTX ISA.
**Documents** means that no such kernel has it: see [what stands behind those](emulator.md#what-it-runs).

| instruction | forms | oldest target | evidence | types on the H100 |
|---|---|---|---|---|
{emulated}"""
_TYPE = re.compile(rf"(?<=\.)({'|'.join(ELEMENTS)}|[bsu]\d+|pred)(x2)?(?=\.|$)")


def _recorded_types():
    families = scalar.FAMILIES | scalar.RARE_FAMILIES
    texts = [scalar.build(family, cases.THREADS)[0] for family in families]
    texts += [kernels.module(file).ptx for file in cases.FILES]
    types = defaultdict(set)
    for text in texts:
        for function in parse(text).functions.values():
            for each in function.instructions:
                types[name_of(each.name)] |= {match[0] for match in _TYPE.finditer(each.name)}
    return types


def _name(statement):
    return name_of(statement.split()[0])


def _gap_rows(gaps):
    names = defaultdict(set)
    for statement, message in gaps.items():
        what = message.removeprefix("the emulator does not support ").partition(", in ")[0]
        names[what].add(f"`{_name(statement)}`")
    return "".join(f"| {what} | {', '.join(sorted(names[what]))} |\n" for what in sorted(names))


def _emulated_rows(forms):
    by_name, on_h100, rows = defaultdict(list), _recorded_types(), ""
    for form in forms:
        by_name[_name(form.statement)].append(form)
    for name, its_forms in sorted(by_name.items()):
        targets = (Target.parse(each) for form in its_forms for each in form.targets)
        oldest = min(targets, key=lambda each: (each.capability, each.suffix))
        evidence = "H100" if name in on_h100 else "documents"
        types = " ".join(sorted(on_h100.get(name, ())))
        rows += f"| `{name}` | {len(its_forms)} | {oldest} | {evidence} | {types} |\n"
    return rows


def page():
    forms = [form for file in ptx_forms.FILES for form in ptx_forms.forms(file)]
    gaps = ptx_forms.gaps(forms)
    emulated = _emulated_rows(form for form in forms if form.statement not in gaps)
    return TEMPLATE.format(count=len(forms), gaps=_gap_rows(gaps), emulated=emulated)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
