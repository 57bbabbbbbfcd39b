"""What stays the same from one launch of a kernel to the next: its code and its layout."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from labkit.emulator import memory
from labkit.emulator.decode import Step, decode
from labkit.emulator.literals import literal
from labkit.hardware.targets import align_up
from labkit.job import Binary
from labkit.ptx.syntax import Function, Instruction, PtxModule, Register, Variable, type_bytes

_NAME = re.compile(r"[A-Za-z_$%][\w$]*")


def lay_out(variables: Iterable[Variable], start: int = 0) -> tuple[dict[Variable, int], int]:
    """An offset for each variable, in order, and where the last one ends."""
    offsets = {}
    for variable in variables:
        offsets[variable] = align_up(start, variable.align)
        start = offsets[variable] + variable.size
    return offsets, start


@dataclass(frozen=True)
class Routine:
    """A function's place in the program."""

    function: Function
    start: int
    frame_bytes: int
    reentrant: bool  # a call that it makes can lead back into it


class Statics:
    """A module's `__device__` and `__constant__` variables, which keep their values."""

    def __init__(self, module: PtxModule) -> None:
        declared = [*module.variables, *(v for f in module.functions.values() for v in f.variables)]
        variables = [each for each in declared if each.space in ("global", "const")]
        self.addresses: dict[Variable | Function, int] = {
            function: memory.base(memory.CODE) + 16 * number
            for number, function in enumerate(module.functions.values())
        }
        for number, variable in enumerate(variables):
            self.addresses[variable] = memory.base(memory.FIRST_STATIC + number)
        self.regions = [
            memory.Region(
                each.name,
                each.space,
                self.addresses[each],
                self._initial_bytes(module, each),
                writable=each.space == "global",
            )
            for each in variables
        ]

    def _initial_bytes(self, module: PtxModule, variable: Variable) -> np.ndarray:
        size = type_bytes(variable.type)

        def encode(text: str) -> bytes:
            # `generic(name)+4` is an address, and `0xFF00(generic(name))` is one byte of one.
            match = re.fullmatch(
                r"(?:(0x\w+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?", text
            )
            symbol = module.scope.find(match[2]) if match else None
            if not (match and isinstance(symbol, Variable | Function)):
                return literal(text, variable.type).tobytes()
            mask = int(match[1], 16) if match[1] else 2 ** (8 * size) - 1
            address = self.addresses[symbol] + int(match[3] or 0)
            return ((address & mask) // (mask & -mask)).to_bytes(size, "little")

        data = np.zeros(variable.size, np.uint8)
        initial = b"".join(map(encode, variable.initial))
        data[: len(initial)] = np.frombuffer(initial, np.uint8)
        return data


class Program:
    """A kernel and the functions that it can call, as one list of instructions."""

    def __init__(self, module: PtxModule, kernel: Function, statics: Statics) -> None:
        self.kernel, self.statics = kernel, statics
        self.instructions: list[Instruction] = []
        self.routine_at: list[Routine] = []
        self.routines: dict[Function, Routine] = {}
        self.frame_offsets: dict[Variable, int] = {}
        uses = _Uses(module)
        reachable = uses.reachable(kernel)
        callees = [f for f in module.functions.values() if f in reachable and not f.is_kernel]
        # The scheduler runs the lowest position first. With callees ahead of the kernel, the
        # threads that skipped a call wait for those that made it.
        for function in [*callees, kernel]:
            if function.instructions:
                self._append(function, uses.can_reenter(function))
        self._steps: list[Step | None] = [None] * len(self.instructions)

        declared = [v for v in module.variables if v in reachable]
        declared += [v for function in self.routines for v in function.variables]
        shared = [variable for variable in declared if variable.space == "shared"]
        offsets, end = lay_out((v for v in shared if v.size), memory.SHARED_START)
        dynamic = [variable for variable in shared if not variable.size]
        self.dynamic_start = align_up(end, max((v.align for v in dynamic), default=1))
        self.shared_offsets = offsets | dict.fromkeys(dynamic, self.dynamic_start)
        self.parameter_offsets, self.parameter_bytes = lay_out(kernel.parameters)

        names = {instruction.name.partition(".")[0] for instruction in self.instructions}
        self.uses_tmem = "tcgen05" in names
        self.wants_clusters = kernel.dimensions("reqnctapercluster") not in (None, (1, 1, 1))
        self.copies = any(re.match(r"cp\.async\.c[ag]", each.name) for each in self.instructions)
        # Cooperative groups keep the barriers of large tiles in the reserved first KiB.
        self.uses_reserved = any(
            "%reserved_smem" in text for each in self.instructions for text in each.operands
        )
        self.accumulators = _wgmma_accumulators(self.instructions)

    def _append(self, function: Function, reentrant: bool) -> None:
        passed = [] if function.is_kernel else function.parameters + function.results
        # Arrays last, so that running past one leaves the frame and is noticed.
        own = [v for space in ("param", "local") for v in function.variables if v.space == space]
        offsets, end = lay_out(passed + own)
        self.frame_offsets |= offsets
        routine = self.routines[function] = Routine(
            function, len(self.instructions), end, reentrant
        )
        last = function.instructions[-1]
        implied_return = Instruction("ret", [], "", last.scope, last.ptx_line, last.locations)
        self.instructions += [*function.instructions, implied_return]
        self.routine_at += [routine] * (len(function.instructions) + 1)

    def step(self, pc: int) -> Step:
        """The instruction at `pc`, decoded when a thread first reaches it."""
        step = self._steps[pc]
        if step is None:
            step = self._steps[pc] = decode(self, pc)
        return step


class _Uses:
    """Which of a module's functions and variables mention which others."""

    def __init__(self, module: PtxModule) -> None:
        self._module = module
        self._direct: dict[object, set[object]] = {}

    def reachable(self, start: Function) -> set[object]:
        found: set[object] = set()
        pending: list[object] = [start]
        while pending:
            fresh = self._mentioned_by(pending.pop()) - found
            found |= fresh
            pending += fresh
        return found

    def can_reenter(self, function: Function) -> bool:
        calls_by_pointer = any(
            instruction.name.startswith("call") and instruction.operands[-1][0] != "("
            for caller in (function, *self.reachable(function))
            if isinstance(caller, Function)
            for instruction in caller.instructions
        )
        return not function.is_kernel and (calls_by_pointer or function in self.reachable(function))

    def _mentioned_by(self, symbol: object) -> set[object]:
        if symbol not in self._direct:
            texts = symbol.initial if isinstance(symbol, Variable) else []
            if isinstance(symbol, Function):
                texts = [text for each in symbol.instructions for text in each.operands]
            symbols = self._module.scope.symbols
            names = set(_NAME.findall(" ".join(texts))) & symbols.keys()
            self._direct[symbol] = {symbols[name] for name in names}
        return self._direct[symbol]


def _wgmma_accumulators(instructions: list[Instruction]) -> set[Register]:
    """The registers that can hold a wgmma's unfinished result: its own, and copies of them."""

    def registers(instruction: Instruction, operand: int) -> set[Register]:
        symbols = map(instruction.scope.find, _NAME.findall(instruction.operands[operand]))
        return {symbol for symbol in symbols if isinstance(symbol, Register)}

    found: set[Register] = set()
    for instruction in instructions:
        if instruction.name.startswith("wgmma.mma_async"):
            found |= registers(instruction, 0)
    if not found:
        return found
    moves = [(registers(i, 0), registers(i, 1)) for i in instructions if i.name.startswith("mov.")]
    while copies := {r for targets, sources in moves if sources & found for r in targets} - found:
        found |= copies
    return found


_loaded: WeakKeyDictionary[Binary, tuple[Statics, dict[str, Program]]] = WeakKeyDictionary()


def load(binary: Binary) -> tuple[Statics, dict[str, Program]]:
    if binary not in _loaded:
        _loaded[binary] = Statics(binary.syntax), {}
    return _loaded[binary]


def program_for(binary: Binary, entry: str) -> Program:
    statics, programs = load(binary)
    if entry not in programs:
        programs[entry] = Program(binary.syntax, binary.syntax.kernels[entry], statics)
    return programs[entry]
