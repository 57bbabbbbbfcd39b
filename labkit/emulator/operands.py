"""An instruction's operands, as functions that read or write one value for each thread."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator import memory, special
from labkit.emulator.literals import DTYPES, bits_dtype, integer, literal
from labkit.emulator.threads import Threads
from labkit.ptx.parser import split_operands
from labkit.ptx.syntax import Function, Register, Symbol, Variable, type_bytes

if TYPE_CHECKING:
    from labkit.emulator.program import Program

Reader = Callable[[Threads], np.ndarray]
Writer = Callable[[Threads, np.ndarray], None]
Operand = int | str  # a position among the instruction's operands, or an operand's text

_NAME_AND_OFFSET = re.compile(r"([A-Za-z_$%][\w$]*)([-+].+)?")
_MORE_THAN_ANY_WINDOW = 2**20


def constant(value: np.ndarray) -> Reader:
    repeated = np.broadcast_to(value, _MORE_THAN_ANY_WINDOW)  # takes no memory
    return lambda threads: repeated[: threads.count]


class Operands:
    def __init__(self, program: Program, pc: int) -> None:
        self.program, self.pc = program, pc
        self.instruction = program.instructions[pc]
        self.operands = self.instruction.operands

    def text(self, operand: Operand) -> str:
        return self.operands[operand] if isinstance(operand, int) else operand

    def symbol(self, operand: Operand) -> Symbol | None:
        return self.instruction.scope.find(self.text(operand))

    def items(self, operand: Operand) -> list[str]:
        """The members of `{a, b}`, `(a, b)` or `a|b`. A plain operand is its own only member."""
        text = self.text(operand)
        return split_operands(text[1:-1]) if text[0] in "{(" else text.split("|")

    def immediate(self, operand: Operand) -> int:
        return integer(self.text(operand))

    def source(self, operand: Operand, ptx_type: str, peek: bool = False) -> Reader:
        """With `peek`, an unfinished wgmma result may be read, in order to be passed on."""
        text, dtype = self.text(operand), DTYPES[ptx_type]
        if text.startswith("!"):
            read = self.source(text[1:], "pred")
            return lambda threads: ~read(threads)
        if text.startswith("{") and len(self.items(text)) == 1:
            return self.source(text[1:-1], ptx_type, peek)
        match = _NAME_AND_OFFSET.fullmatch(text)
        symbol = self.symbol(match[1]) if match else None
        if match and symbol and match[2]:
            base, offset = self.source(match[1], ptx_type), literal(match[2], ptx_type)
            return lambda threads: base(threads) + offset
        if isinstance(symbol, Register):
            return self._register_reader(symbol, dtype, peek)
        if isinstance(symbol, Variable | Function):
            address = self._address_of(symbol)
            return lambda threads: address(threads).astype(dtype)
        if text.startswith("%"):
            read_special = special.reader(text)
            return lambda threads: read_special(threads).astype(dtype)
        return constant(literal(text, ptx_type))

    def _register_reader(self, register: Register, dtype: np.dtype, peek: bool) -> Reader:
        if type_bytes(register.type) > dtype.itemsize:  # st.u8 and cvt take a register's low bits
            wide = self._register_reader(register, DTYPES[register.type], peek)
            low = bits_dtype(dtype)
            return lambda threads: wide(threads).astype(low).view(dtype)

        def read(threads: Threads) -> np.ndarray:
            return threads.machine.registers[register][threads.index].view(dtype)

        def read_if_finished(threads: Threads) -> np.ndarray:
            threads.machine.accumulators.check(register, threads)
            return read(threads)

        return read_if_finished if register in self.program.accumulators and not peek else read

    def target(self, operand: Operand, ptx_type: str) -> Writer:
        """A signed type is sign-extended into a wider register."""
        name = self.text(operand).strip("{}")
        if name == "_":
            return lambda threads, values: None
        register, dtype = self.symbol(name), DTYPES[ptx_type]
        if not isinstance(register, Register) or register.type not in DTYPES:
            raise NotImplementedError(f"the destination {name}")
        stored = dtype if dtype.kind in "biu" else bits_dtype(dtype)
        is_accumulator = register in self.program.accumulators

        def write(threads: Threads, values: np.ndarray) -> None:
            machine, values = threads.machine, values.astype(dtype, copy=False)
            machine.registers[register][threads.index] = values.view(stored)
            if is_accumulator:
                machine.accumulators.tickets[register][threads.index] = 0
            if machine.recorder.tracing:
                machine.recorder.register_write(threads, name, values)

        return write

    def address(self, operand: Operand, space: str = "") -> Reader:
        """`[base+offset]` as int64. With no `space`, a variable gives its generic address."""
        text = self.text(operand).strip("[]")
        match = _NAME_AND_OFFSET.fullmatch(text)
        symbol = self.symbol(match[1]) if match else None
        if not (match and symbol):
            return constant(literal(text, "s64"))
        offset = integer(match[2] or "0")
        if isinstance(symbol, Register):
            size = type_bytes(symbol.type)
            base = self._register_reader(symbol, np.dtype("i8" if size == 8 else f"u{size}"), False)
        else:
            assert isinstance(symbol, Variable | Function)
            base = self._address_of(symbol)
            if not space and symbol in self.program.shared_offsets:
                offset += memory.base(memory.SHARED)
        return lambda threads: np.add(base(threads), offset, dtype=np.int64)

    def _address_of(self, symbol: Variable | Function) -> Reader:
        program = self.program
        if isinstance(symbol, Variable) and symbol in program.frame_offsets:
            start = memory.base(memory.LOCAL) + program.frame_offsets[symbol]
            return lambda threads: threads.machine.calls.frame[threads.index] + start
        if isinstance(symbol, Variable) and symbol in program.shared_offsets:
            address = program.shared_offsets[symbol]
        elif isinstance(symbol, Variable) and symbol in program.parameter_offsets:
            address = memory.base(memory.PARAMETERS) + program.parameter_offsets[symbol]
        else:
            address = program.statics.addresses[symbol]
        return constant(np.array(address, np.int64))
