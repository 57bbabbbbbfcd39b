"""What cannot matter in a kernel's arguments: where its arrays lie, and a struct's padding."""

import re
from collections.abc import Collection, Sequence

from labkit.ptx.dataflow import Dataflow
from labkit.ptx.flow import NAME
from labkit.ptx.syntax import Instruction, Register, Variable, type_bytes

# For instructions that make one pointer from another, the operands that may be that other.
_DERIVES = {
    re.compile(r"(mov|cvta[.\w]*|sub)\.[bsu]64"): (1,),
    re.compile(r"add\.[su]64"): (1, 2),
    re.compile(r"mad\.(wide\.[su]32|lo\.[su]64)"): (3,),
}
_LOADS_PARAMETER = re.compile(r"ld\.param\.[bsu]64")
_TESTS_FOR_NULL = re.compile(r"setp\.(eq|ne)\.[bsu]64")
_NOT_GLOBAL = re.compile(r"(ld|st|atom|red)\b.*\.(shared|local)")
_LOADS_FIELD = re.compile(r"ld\.param(?:\.v\d)?\.[bsuf](\d+) \[[\w$]+(?:\+(\d+))?\]")


def bits_loaded(dataflow: Dataflow, parameter: Variable) -> int:
    """A mask of those that the code may use. It has all bits, if the code takes the address."""
    mask, used = 0, {register for flow in dataflow.flows for register in flow.inputs}
    for each in dataflow.code:
        if any(parameter.name in text for text in each.operands):
            if not (load := _LOADS_FIELD.fullmatch(f"{each.name} {each.operands[-1]}")):
                return -1
            bits, start = int(load[1]), 8 * int(load[2] or 0)
            for n, target in enumerate(each.operands[0].strip("{}").split(",")):
                if each.scope.find(target.strip()) in used:
                    mask |= (1 << bits) - 1 << start + n * bits
    return mask


def is_relocatable(dataflow: Dataflow, parameters: Collection[Variable]) -> bool:
    """Whether these pointers serve only as addresses, and no address comes from anywhere else.

    Addresses of variables are allowed too, since those never lead to an argument's array.
    """
    code, pointers = dataflow.code, set[object]()
    is_derived, known = [False] * len(code), -1
    while known < len(pointers):
        known = len(pointers)
        for position, each in enumerate(code):
            if not is_derived[position] and _makes_pointer(each, pointers, parameters):
                is_derived[position] = True
                pointers.update(dataflow.flows[position].writes)
    for each, flow, derives in zip(code, dataflow.flows, is_derived, strict=True):
        if not derives and not pointers.isdisjoint(flow.writes):
            return False
        values = [text for text in each.operands[bool(flow.writes) :] if text[0] != "["]
        used = [s for s in _symbols(each, values) if s in pointers or _is_parameter(s)]
        tests_for_null = bool(_TESTS_FOR_NULL.fullmatch(each.name)) and "0" in values
        if len(used) > (derives or tests_for_null):
            return False
        for base in _symbols(each, [text for text in each.operands if text[0] == "["]):
            if base in parameters and not derives:
                return False
            is_wide = isinstance(base, Register) and type_bytes(base.type) == 8
            if is_wide and base not in pointers and not _NOT_GLOBAL.match(each.name):
                return False
    return True


def _makes_pointer(
    instruction: Instruction, pointers: set[object], parameters: Collection[Variable]
) -> bool:
    operands, find = instruction.operands, instruction.scope.find
    if _LOADS_PARAMETER.fullmatch(instruction.name):
        return find(operands[1].strip("[]").removesuffix("+0")) in parameters
    places = next((each for form, each in _DERIVES.items() if form.fullmatch(instruction.name)), ())
    if not places or "{" in operands[0]:
        return False
    sources = (find(operands[place]) for place in places)
    return any(s in pointers or (isinstance(s, Variable) and not _is_parameter(s)) for s in sources)


def _symbols(instruction: Instruction, operands: Sequence[str]) -> list[object]:
    return [instruction.scope.find(name) for name in NAME.findall(" ".join(operands))]


def _is_parameter(symbol: object) -> bool:
    return isinstance(symbol, Variable) and symbol.space == "param"
