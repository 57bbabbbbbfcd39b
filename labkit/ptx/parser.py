"""Split PTX text into functions, declarations and instructions. Operands stay text."""

import math
import operator
import re
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from labkit.ptx import lowering
from labkit.ptx.syntax import (
    Function,
    Instruction,
    Label,
    Location,
    PtxModule,
    Register,
    Scope,
    Variable,
    integer,
    type_bytes,
)

_STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INLINE_ASM = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.DOTALL)
# A line's end means nothing in PTX, so a directive with no semicolon ends with its last operand.
_PIECE = re.compile(
    r"""\s*(?:
      (?P<brace>[{}])
    | (?P<loc>\.loc(?:\s+\w+){3}(?:\s*,\s*function_name[^,]*,\s*inlined_at(?:\s+\w+){3})?)
    | (?P<ignored>
        \.(?:version|target|address_size|file)\s+(?:\d+\.)?\w+(?:\s*"[^"]*"|\s*,\s*\w+)*
      | \.pragma(?:\s*,?\s*"[^"]*")+ | \.section\s[^}]*\} | ;)
    | (?P<label>[\w$%]+)\s*:(?!:)
    | (?P<function>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{;]*)
    | (?P<statement>[^;]+);
    )""",
    re.VERBOSE,
)
_FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_DEBUG_TARGET = re.compile(r"\.target\s[\w\s,]*\bdebug\b")
_TYPE = re.compile(r"\.(pred|(?:bf|[bfsu])\d+(?:x2)?)\b")
_SPACE = re.compile(r"\.(reg|param|local|shared|global|const)\b")


def parse(text: str) -> PtxModule:
    return _Parser(text).parse()


def split_operands(text: str) -> list[str]:
    """Split at the commas that are outside brackets, and drop the white space."""
    return _OPERAND.findall("".join(text.split()))


def without_comments(text: str) -> str:
    """With every line still at its number."""
    return _STRING_OR_COMMENT.sub(lambda m: m[1] or "\n" * m[0].count("\n") or " ", text)


def _with_asm_at_its_call(text: str) -> str:
    """LLVM counts an inline asm's lines on from its call, as if the source had them there."""
    return _INLINE_ASM.sub(lambda asm: re.sub(r"(?m)^[ \t]*\.loc\b.*//.*", "", asm[0]), text)


def _lines_of_inline_asm(text: str) -> set[int]:
    lines, is_inside = set(), False
    for number, line in enumerate(text.split("\n"), start=1):
        if "// begin inline asm" in line:
            is_inside = True
        elif "// end inline asm" in line:
            is_inside = False
        elif is_inside:
            lines.add(number)
    return lines


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = without_comments(_with_asm_at_its_call(text))
        self.inline_asm_lines = _lines_of_inline_asm(text)
        files = re.findall(r'\.file\s+(\d\w*)\s*"([^"]*)"', self.text)
        self.files = {integer(number): name for number, name in files}
        self.module = PtxModule(Scope(), [], {}, bool(_DEBUG_TARGET.search(self.text)))
        self.scope = self.module.scope
        self.function: Function | None = None
        self.label, self.has_vectors = Label(0), False
        self.aliases: dict[str, str] = {}
        self.locations: tuple[Location, ...] = ()
        self.column = 0
        self.inline_chains: dict[tuple[str, ...], tuple[Location, ...]] = {}

    def parse(self) -> PtxModule:
        line, counted, position = 1, 0, 0
        while match := _PIECE.match(self.text, position):
            kind = str(match.lastgroup)
            line += self.text.count("\n", counted, match.start(kind))
            counted, position = match.start(kind), match.end()
            self._take(kind, match[kind], line)
        for alias, function in self.aliases.items():
            if function in self.module.functions:
                self.module.scope.symbols[alias] = self.module.functions[function]
        return self.module

    def _take(self, kind: str, piece: str, line: int) -> None:
        if piece == "{":
            self._open_scope(line)
        elif piece == "}":
            if self.function and self.scope.parent is self.module.scope:
                self.function.instructions += lowering.epilogue(self.function, self._here(line))
            self.scope = self.scope.parent or self.scope
        elif kind == "loc":
            self._locate(piece)
        elif kind == "function":
            self._begin_function(piece)
        elif kind == "label" and self.function:
            self.label = self.scope.symbols[piece] = Label(len(self.function.instructions))
            self.function.labels[piece] = self.label.position
        elif kind == "statement" and piece.startswith("."):
            self._directive(piece)
        elif kind == "statement" and self.function and (match := _INSTRUCTION.match(piece)):
            guard, name, operands = match.groups("")
            here = self._here(line, name, split_operands(operands), guard.replace(" ", ""))
            self.function.instructions += self._lowered(here, self.function)

    def _here(
        self, line: int, name: str = "", operands: Sequence[str] = (), guard: str = ""
    ) -> Instruction:
        is_inline_asm = line in self.inline_asm_lines
        return Instruction(
            name, [*operands], guard, self.scope, line, self.locations, is_inline_asm, self.column
        )

    def _lowered(self, instruction: Instruction, function: Function) -> list[Instruction]:
        if self.has_vectors:
            operands = (lowering.without_vectors(each, self.scope) for each in instruction.operands)
            instruction.operands = list(operands)
        if instruction.name.startswith("call"):
            return lowering.through_variables(instruction, function)
        if instruction.name.startswith("ret"):
            return [*lowering.epilogue(function, instruction), instruction]
        return [instruction]

    def _open_scope(self, line: int) -> None:
        self.scope = Scope(self.scope)
        if self.function and self.scope.parent is self.module.scope:
            lowering.declare_parameters(self.function, self.scope)
            self.function.instructions += lowering.prologue(self.function, self._here(line))

    def _begin_function(self, header: str) -> None:
        match = _FUNCTION.search(header)
        if not match:
            return
        kind, results, name, parameters, attributes = match.groups("")
        self.function = Function(
            name,
            kind == "entry",
            [_variable(text) for text in parameters.split(",") if text.strip()],
            [_variable(text) for text in results.split(",") if text.strip()],
            attributes,
        )
        self.locations = ()
        known = self.module.functions.get(name)
        if not (known and known.instructions):
            self.module.functions[name] = self.module.scope.symbols[name] = self.function

    def _locate(self, directive: str) -> None:
        """`.loc 1 7 3, function_name f, inlined_at 1 20 5`: the call has had its own `.loc`."""
        here, *caller = re.findall(r"(?:\.loc|inlined_at)\s+(\w+)\s+(\w+)\s+(\w+)", directive)
        chain: tuple[Location, ...] = (self._location(here),)
        if caller:
            chain += self.inline_chains.get(caller[0], (self._location(caller[0]),))
        self.inline_chains[here] = chain
        if chain[0][1]:  # line 0 marks code that belongs to no line: keep the last real one
            self.locations, self.column = chain, integer(here[2])

    def _location(self, fields: tuple[str, ...]) -> Location:
        return self.files.get(integer(fields[0]), "?"), integer(fields[1])

    def _directive(self, text: str) -> None:
        if text.startswith(".branchtargets"):
            self.label.targets = split_operands(text.removeprefix(".branchtargets"))
        elif text.startswith(".alias"):
            alias, function = split_operands(text.removeprefix(".alias"))
            self.aliases[alias] = function
        elif text.startswith(".reg"):
            self._declare_registers(text)
        elif not text.startswith(".callprototype") and _SPACE.search(text) and _TYPE.search(text):
            owner = self.function if self.function and self.scope.parent else self.module
            for variable in _variables(text):
                self.scope.symbols[variable.name] = variable
                owner.variables.append(variable)

    def _declare_registers(self, text: str) -> None:
        qualifiers, ptx_type, names = _TYPE.split(text, maxsplit=1)
        vector = re.search(r"\.v(\d)", qualifiers)
        for name in split_operands(names):
            prefix, _, count = name.rstrip(">").partition("<")
            if vector:
                self.has_vectors = True
                for each in [f"{prefix}{n}" for n in range(integer(count))] if count else [name]:
                    elements = lowering.elements_of(each, int(vector[1]))
                    self.scope.symbols |= {part: Register(part, ptx_type) for part in elements}
            elif count:
                self.scope.ranges[prefix] = ptx_type, integer(count)
            else:
                self.scope.symbols[name] = Register(name, ptx_type)


def _variables(text: str) -> list[Variable]:
    """`.shared .u32 a, b[2]` declares two."""
    *qualifiers, names = _TYPE.split(text, maxsplit=1)
    flat, found = names, 1
    while found:  # the commas of an initializer separate no variables
        flat, found = re.subn(r"\{[^{}]*\}", lambda match: " " * len(match[0]), flat)
    pieces = (names[match.start() : match.end()] for match in re.finditer("[^,]+", flat))
    return [_variable(f"{'.'.join(qualifiers)} {piece}") for piece in pieces]


def _initial_values(initializer: str, row_shape: list[int]) -> list[str]:
    """In order, with zeros at the end of each row that is too short."""

    def padded(row: re.Match[str], length: int) -> str:
        values = split_operands(row[1])
        return ",".join(values + ["0"] * (length - len(values)))

    for length in accumulate(reversed(row_shape), operator.mul):
        initializer = re.sub(r"\{([^{}]*)\}", partial(padded, length=length), initializer)
    return split_operands(re.sub(r"[{}]", "", initializer))


def _variable(text: str) -> Variable:
    """`.global .align 4 .b8 table[8] = {1, 2}`"""
    declaration, _, initializer = text.partition("=")
    head, _, shape = declaration.partition("[")
    ptx_type = _TYPE.findall(head)[0]
    vector = re.search(r"\.v(\d)\b", head)
    element = type_bytes(ptx_type) * (int(vector[1]) if vector else 1)
    lengths = [integer(length) for length in re.findall(r"\w+", shape)]
    is_sized_by_values = "".join(shape.split()).startswith("]")
    initial = _initial_values(initializer, lengths if is_sized_by_values else lengths[1:])
    count = len(initial) if is_sized_by_values else math.prod(lengths)
    # After `.ptr`, the alignment is that of the memory pointed to.
    align = re.search(r"\.align\s+(\w+)", head.partition(".ptr")[0])
    return Variable(
        name=head.split()[-1],
        space=_SPACE.findall(head)[0],
        type=ptx_type,
        size=element * count,
        align=max(integer(align[1]) if align else 1, element),
        initial=initial,
    )
