"""Whether a function may read a part of its stack frame that nothing has written.

This is for code that was not optimised, whose blocks lie in the order of the source. It is an
estimate: a loop is taken to run at least once, and a store at an index that is not constant is
taken to fill its array. A set of bytes is an integer with a bit for each.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from labkit.ptx.flow import opcode, successors, written
from labkit.ptx.padding import loads_of_padding
from labkit.ptx.syntax import Function, Instruction, PtxModule, type_bytes

_FRAME = "%SP"
_ADDRESS = re.compile(r"\[([\w$%]+)(?:\+(\d+))?\]")
_EVERY_BYTE = -1
_LARGEST_FRAME = 512 * 1024

Written = dict[str, int]  # by the `base` of a pointer


@dataclass(frozen=True)
class Pointer:
    base: str  # the frame, or the parameter that it comes from
    offset: int = 0
    is_exact: bool = True  # otherwise it is at that offset or later
    variable: int = _EVERY_BYTE  # the bytes of what it points into

    def plus(self, offset: int | None) -> "Pointer":
        if offset is None or not 0 <= offset <= _LARGEST_FRAME:
            return replace(self, is_exact=False)
        return replace(self, offset=self.offset + offset)

    def place(self, relative: int) -> int:
        """Bytes that are counted from the pointer, as bytes of its base."""
        return ((relative if self.is_exact else _EVERY_BYTE) << self.offset) & self.variable


@dataclass
class Effects:
    """What a function does with its frame, and through the pointers that it is given."""

    early_reads: set[tuple[str, int]] = field(default_factory=set)  # of bytes it has not written
    writes: Written = field(default_factory=dict)  # on every path
    result: Pointer | None = None


class Frames:
    def __init__(self, module: PtxModule) -> None:
        self.module = module
        self._effects: dict[Function, Effects | None] = {}

    def may_read_unwritten(self, function: Function) -> bool:
        has_frame = any(each.space == "local" for each in function.variables)
        effects = self.effects_of(function) if has_frame else None
        return bool(effects and any(base == _FRAME for base, _ in effects.early_reads))

    def effects_of(self, function: Function) -> Effects | None:
        """None for a function that is only declared, or that is calling itself."""
        if function not in self._effects:
            self._effects[function] = None
            if function.instructions:
                self._effects[function] = _Walk(self, function).effects()
        return self._effects[function]


class _Walk:
    """One pass over a function, from top to bottom."""

    def __init__(self, frames: Frames, function: Function) -> None:
        self._frames, self._code, self._effects = frames, function.instructions, Effects()
        self._results = {each.name for each in function.results}
        self._written: Written = {}
        self._loads_of_padding = loads_of_padding(self._code)
        # By the register or parameter that holds it.
        self._pointers = {each.name: Pointer(each.name) for each in function.parameters}
        self._pointers[_FRAME] = Pointer(_FRAME)
        self._in_memory: dict[tuple[str, int], Pointer] = {}  # by where it is stored
        self._constants = {"0": False, "-1": True}  # and the predicates that always hold one
        self._assignments = Counter(name for each in self._code for name in written(each))
        taken = (each.operands for each in self._code if opcode(each) == "add")
        self._variable_starts = {int(o[2]) for o in taken if o[1] == _FRAME and o[2].isdigit()}

    def effects(self) -> Effects:
        # The jumps that are still to arrive, by target: their sources, and what was written there.
        jumps: dict[int, list[tuple[int, Written]]] = defaultdict(list)
        jumps[0].append((0, {}))
        for position, instruction in enumerate(self._code):
            if not (arriving := jumps.pop(position, None)):
                continue
            self._written = _in_all([each for _, each in arriving])
            self._take(instruction)
            for target in self._targets(position, instruction):
                if not 0 <= target <= position:
                    jumps[target].append((position, self._written))
                    continue
                for pending in jumps.values():  # what leaves this loop has been through it once
                    pending[:] = [
                        (
                            source,
                            _in_either(earlier, self._written) if source >= target else earlier,
                        )
                        for source, earlier in pending
                    ]
        self._effects.writes = _in_all([each for _, each in jumps[-1]] or [{}])
        return self._effects

    def _targets(self, position: int, instruction: Instruction) -> set[int]:
        """The loop that the compiler makes of `= {}` has a way round it that is never taken."""
        is_taken = self._constants.get(instruction.guard)
        if is_taken is None:
            return successors(position, instruction)
        return successors(position, replace(instruction, guard="")) if is_taken else {position + 1}

    def _take(self, instruction: Instruction) -> None:
        name, operands = opcode(instruction), instruction.operands
        if instruction.name in ("mov.pred", "not.pred") and self._assignments[operands[0]] == 1:
            if (value := self._constants.get(operands[1])) is not None:
                self._constants[operands[0]] = value != (name == "not")
        elif name == "call":
            self._call(instruction)
        elif name in ("ld", "st"):
            self._access(instruction, is_load=name == "ld")
        elif name in ("mov", "cvta") and operands[0] != _FRAME:
            self._assign(operands[0], self._pointers.get(operands[1]))
        elif name in ("add", "or") and (pointer := self._pointers.get(operands[1])):
            moved = pointer.plus(int(operands[2]) if operands[2].isdigit() else None)
            if operands[1] == _FRAME:
                end = min((n for n in self._variable_starts if n > moved.offset), default=None)
                moved = replace(moved, variable=_EVERY_BYTE if end is None else (1 << end) - 1)
            self._assign(operands[0], moved)

    def _assign(self, register: str, pointer: Pointer | None) -> None:
        if pointer:
            varies = self._assignments[register] > 1
            self._pointers[register] = pointer.plus(None) if varies else pointer

    def _access(self, instruction: Instruction, is_load: bool) -> None:
        first, second = instruction.operands[:2]
        address, value = (second, first) if is_load else (first, second)
        if not (match := _ADDRESS.fullmatch(address)):
            return
        offset = int(match[2] or 0)
        base, stored = self._pointers.get(match[1]), self._pointers.get(value)
        if ".param" in instruction.name:
            if is_load:
                self._assign(value, None if offset else base)
            elif match[1] in self._results:
                self._effects.result = stored
            elif stored:
                self._pointers[match[1]] = stored
            return
        target = base.plus(offset) if base else None
        if is_load:
            self._assign(
                value, self._in_memory.get((target.base, target.offset)) if target else None
            )
        elif stored and target and target.base == _FRAME and target.is_exact:
            self._in_memory[target.base, target.offset] = stored
        elif stored:
            self._write(stored, _EVERY_BYTE)  # it cannot be followed from here
        if target and instruction not in self._loads_of_padding:
            size = type_bytes(instruction.name.rpartition(".")[2]) * (value.count(",") + 1)
            touch = self._read if is_load else self._write
            touch(target, (1 << size) - 1)

    def _call(self, instruction: Instruction) -> None:
        operands, functions = instruction.operands, self._frames.module.functions
        callee = next((functions[each] for each in operands if each in functions), None)
        lists = [each.strip("()").split(",") for each in operands if each.startswith("(")]
        result = lists.pop(0)[0] if operands[0].startswith("(") else ""
        arguments = [self._pointers.pop(each, None) for names in lists for each in names]
        self._pointers.pop(result, None)
        for held in self._held_by(arguments):
            self._read(held, _EVERY_BYTE)
            self._write(held, _EVERY_BYTE)
        if not (callee and (effects := self._frames.effects_of(callee))):
            for pointer in filter(None, arguments):
                self._write(pointer, _EVERY_BYTE)
            return
        pairs = zip(callee.parameters, arguments, strict=False)
        given = {parameter.name: pointer for parameter, pointer in pairs if pointer}
        for base, relative in effects.early_reads:
            if base in given:
                self._read(given[base], relative)
        for base in given.keys() & effects.writes:
            self._write(given[base], effects.writes[base])
        if (returned := effects.result) and returned.base in given:
            pointer = given[returned.base].plus(returned.offset)
            self._pointers[result] = pointer if returned.is_exact else pointer.plus(None)

    def _held_by(self, arguments: list[Pointer | None]) -> Iterator[Pointer]:
        """Such as what a lambda has captured, which it may both read and write."""
        for argument in filter(None, arguments):
            for (base, offset), held in self._in_memory.items():
                if base == argument.base and argument.place(_EVERY_BYTE) >> offset & 1:
                    yield held

    def _read(self, pointer: Pointer, relative: int) -> None:
        place = pointer.place(relative)
        if place and not place & self._written.get(pointer.base, 0):
            self._effects.early_reads.add((pointer.base, place))

    def _write(self, pointer: Pointer, relative: int) -> None:
        if relative:
            self._written = _in_either(self._written, {pointer.base: pointer.place(relative)})


def _in_all(paths: list[Written]) -> Written:
    common, *others = paths
    for other in others:
        common = {base: common[base] & other[base] for base in common.keys() & other}
    return common


def _in_either(one: Written, other: Written) -> Written:
    return one | {base: one.get(base, 0) | other[base] for base in other}
