"""The parts of a PTX module."""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache

Location = tuple[str, int]  # file, line
TYPE_PROBE = "labkit_type_of_"  # begins the name of a variable that only shows another one's type


@lru_cache(4096)
def integer(text: str) -> int:
    """An integer as PTX spells it: `16`, `0x10`, `020`, `0b10000`, `16U` or `WARP_SZ`."""
    digits = text.strip().replace("WARP_SZ", "32").removesuffix("U")
    return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)


@cache
def type_bytes(ptx_type: str) -> int:
    """The size of a fundamental type such as `u32` or `f16x2`."""
    bits, _, count = ptx_type.lstrip("bfsu").partition("x")
    return 1 if ptx_type == "pred" else int(bits) // 8 * int(count or 1)


@dataclass(eq=False)
class Register:
    name: str
    type: str


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int  # bytes; 0 for dynamic shared memory
    align: int
    initial: list[str]


@dataclass(eq=False)
class Label:
    position: int  # of the next instruction in its function
    targets: list[str] = field(default_factory=list)  # of a `.branchtargets` table


@dataclass(eq=False)
class Scope:
    """The names declared between a pair of braces."""

    parent: "Scope | None" = None
    symbols: "dict[str, Symbol]" = field(default_factory=dict)
    ranges: dict[str, tuple[str, int]] = field(default_factory=dict)  # `%r<9>`: type and count

    def find(self, name: str) -> "Symbol | None":
        if name not in self.symbols:
            prefix = name.rstrip("0123456789")
            ptx_type, count = self.ranges.get(prefix, ("", 0))
            if prefix == name or int(name[len(prefix) :]) >= count:
                return self.parent.find(name) if self.parent else None
            self.symbols[name] = Register(name, ptx_type)
        return self.symbols[name]


@dataclass(eq=False)
class Instruction:
    name: str  # with its modifiers: "ld.shared.u32"
    operands: list[str]
    guard: str  # "%p1", "!%p1" or ""
    scope: Scope
    ptx_line: int
    locations: tuple[Location, ...]  # its source line, then each call that it was inlined at
    is_inline_asm: bool = False  # the source spells it out, so the compiler did not choose it
    column: int = 0  # in its source line
    lacks_other: bool = False  # a Triton load, whose masked places the source leaves undefined


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]
    results: list[Variable]
    attributes: str  # directives such as `.maxntid 128, 1, 1`
    variables: list[Variable] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)  # none if only declared
    labels: dict[str, int] = field(default_factory=dict)  # the position that each stands before
    is_library_copy: bool = False  # see library_calls.py

    def dimensions(self, directive: str) -> tuple[int, ...] | None:
        """The x, y and z of a directive such as `.maxntid`."""
        match = re.search(rf"\.{directive}\s+(\w+(?:\s*,\s*\w+)*)", self.attributes)
        return (*map(integer, match[1].split(",")), 1, 1)[:3] if match else None


Symbol = Register | Variable | Label | Function


@dataclass(eq=False)
class PtxModule:
    scope: Scope
    variables: list[Variable]
    functions: dict[str, Function]
    has_debug_info: bool = False  # it was compiled with -G

    @property
    def kernels(self) -> dict[str, Function]:
        return {name: function for name, function in self.functions.items() if function.is_kernel}
