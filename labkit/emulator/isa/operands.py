"""An instruction's operands, as functions that read or write one value for each thread.

ISA: "Instruction Operands".
"""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from labkit.emulator.isa import special
from labkit.emulator.state.device import LOCAL, PARAMETERS, SHARED_BASE, base
from labkit.emulator.state.literals import DTYPES, bits_dtype, integer, literal
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.program import Program
from labkit.emulator.state.registers import RegisterGroup, RegisterView
from labkit.emulator.state.threads import Threads
from labkit.ptx.parser import split_operands
from labkit.ptx.syntax import Function, Register, Symbol, Variable, type_bytes

Execute = Callable[[Machine, Threads], None]
Action = Callable[[], None]  # an `Execute` that is bound to one thread
Reader = Callable[[Machine, Threads], np.ndarray]
Writer = Callable[[Machine, Threads, np.ndarray], None]
# A position among the instruction's operands, an operand's text, or one of the emulator's own
# registers, of which no listener hears.
Operand = int | str | Register

_NAME_AND_OFFSET = re.compile(r"([A-Za-z_$%][\w$]*)([-+].+)?")
_ARRAY_ELEMENT = re.compile(r"([A-Za-z_$%][\w$]*)\[(.+)\]")
_INT64 = np.dtype(np.int64)
_MOST_THREADS = 2**24  # more than any GPU keeps resident


def _repeated(value: np.ndarray) -> np.ndarray:
    """For any number of threads, in no more memory than the one value takes."""
    return np.ndarray(_MOST_THREADS, value.dtype, bytearray(value.tobytes()), strides=(0,))


def constant(value: np.ndarray) -> Reader:
    repeated = _repeated(value)
    return lambda machine, threads: repeated[: threads.count]


@cache
def _literal(text: str, ptx_type: str) -> Reader:
    return constant(literal(text, ptx_type))


class Operands:
    def __init__(self, program: Program, pc: int) -> None:
        self.program, self.pc = program, pc
        self.instruction = program.instructions[pc]
        self.operands = self.instruction.operands

    def text(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Register):
            return operand.name
        if not -len(self.operands) <= operand < len(self.operands):
            raise NotImplementedError(f"the form with {len(self.operands)} operands")
        return self.operands[operand]

    def symbol(self, operand: Operand) -> Symbol | None:
        if isinstance(operand, Register):
            return operand
        return self.instruction.scope.find(self.text(operand))

    def items(self, operand: Operand) -> list[str]:
        """The members of `{a, b}` or `a|b`. A plain operand is its own only member."""
        text = self.text(operand)
        if text[0] == "{":
            return split_operands(text[1:-1])
        # Only results come in pairs. Elsewhere, `|` is part of a constant.
        return text.split("|") if text == self.operands[0] else [text]

    def immediate(self, operand: Operand) -> int:
        return integer(self.text(operand))

    def source(self, operand: Operand, ptx_type: str, peek: bool = False) -> Reader:
        """With `peek`, an unfinished wgmma result may be read, in order to be passed on."""
        text, dtype = self.text(operand), _dtype(ptx_type)
        if isinstance(register := self.symbol(operand), Register):
            return self._register_reader(register, dtype, peek)
        if text.startswith("!") and self.symbol(text[1:]):
            read = self.source(text[1:], "pred")
            return lambda machine, threads: ~read(machine, threads)
        if text.startswith("{") and len(self.items(text)) == 1:
            return self.source(text[1:-1], ptx_type, peek)
        match = _NAME_AND_OFFSET.fullmatch(text)
        symbol = self.symbol(match[1]) if match else None
        if match and symbol and match[2]:
            start, offset = self.source(match[1], ptx_type), literal(match[2], ptx_type)
            return lambda machine, threads: start(machine, threads) + offset
        if isinstance(symbol, Variable | Function):
            address = self._address_of(symbol)
            return lambda machine, threads: address(machine, threads).astype(dtype)
        if _ARRAY_ELEMENT.fullmatch(text):
            element = self.address(text, space="own")
            return lambda machine, threads: element(machine, threads).astype(dtype)
        if text.startswith("%"):
            return special.reader(text, dtype)
        return _literal(text, ptx_type)

    def plain_register(self, operand: Operand, ptx_type: str) -> RegisterView | None:
        """If the operand is a register of just that size, which no check needs to hear about."""
        register = self.symbol(operand)
        if not isinstance(register, Register) or register in self.program.late_results:
            return None
        dtype = _dtype(ptx_type)
        return self._view(register, dtype) if type_bytes(register.type) == dtype.itemsize else None

    def plain_source(self, operand: Operand, ptx_type: str) -> RegisterView | np.ndarray | None:
        """If it is a plain register, or else a number, which comes as an endless array."""
        if view := self.plain_register(operand, ptx_type):
            return view
        if re.match(r"-?\d", self.text(operand)):
            return _repeated(literal(self.text(operand), ptx_type))
        return None

    def _view(self, register: Register, dtype: np.dtype) -> RegisterView:
        if _dtype(register.type).itemsize != dtype.itemsize:
            raise NotImplementedError(f"the .{register.type} register {register.name} here")
        return self.program.view_of(register, dtype)

    def _register_reader(self, register: Register, dtype: np.dtype, peek: bool) -> Reader:
        if type_bytes(register.type) > dtype.itemsize:  # st.u8 and cvt take a register's low bits
            wide = self._register_reader(register, bits_dtype(_dtype(register.type)), peek)
            if dtype.kind in "iu":
                return lambda machine, threads: wide(machine, threads).astype(dtype)
            low = bits_dtype(dtype)
            return lambda machine, threads: wide(machine, threads).astype(low).view(dtype)
        view = self._view(register, dtype)

        def read(machine: Machine, threads: Threads) -> np.ndarray:
            return machine.registers[view][threads.index]

        def read_result(machine: Machine, threads: Threads) -> np.ndarray:
            machine.read_result(threads, register)
            return read(machine, threads)

        return read_result if register in self.program.late_results and not peek else read

    def target(self, operand: Operand, ptx_type: str) -> Writer:
        """A signed type is sign-extended into a wider register."""
        name = self.text(operand).strip("{}")
        if name == "_":
            return lambda machine, threads, values: None
        is_own = isinstance(operand, Register)
        register, dtype = self.symbol(operand if is_own else name), _dtype(ptx_type)
        if not isinstance(register, Register) or register.type not in DTYPES:
            raise NotImplementedError(f"the destination {name}")
        widens = type_bytes(register.type) > dtype.itemsize
        view = self._view(register, bits_dtype(DTYPES[register.type]) if widens else dtype)
        narrow = dtype if dtype.kind in "biu" else bits_dtype(dtype)
        can_be_owed = register in self.program.late_results

        def write(machine: Machine, threads: Threads, values: np.ndarray) -> None:
            stored = values.astype(dtype, copy=False).view(narrow) if widens else values
            if can_be_owed:
                machine.listeners.late_register_written(threads, register)
                machine.registers.owed(register)[threads.index] = 0
            machine.registers[view][threads.index] = stored
            if machine.listeners.wants_registers and not is_own:
                machine.listeners.register_written(threads, name, values.astype(dtype, copy=False))

        return write

    def vector_source(self, names: Sequence[str], ptx_type: str) -> Reader:
        """For a long vector, as [thread, element]."""
        readers = [self.source(name, ptx_type) for name in names]
        group, plain, others = self._plain_group(names, ptx_type)

        def read(machine: Machine, threads: Threads) -> np.ndarray:
            values = np.empty((len(names), threads.count), _dtype(ptx_type))
            for column in others:
                values[column] = readers[column](machine, threads)
            if group:
                values[plain] = machine.registers.read_group(group, threads)
            return np.ascontiguousarray(values.T)

        return read

    def vector_target(self, names: Sequence[str], ptx_type: str) -> Writer:
        writers = [self.target(name, ptx_type) for name in names]
        group, plain, others = self._plain_group(names, ptx_type)

        def write(machine: Machine, threads: Threads, values: np.ndarray) -> None:
            if not group or machine.listeners.wants_registers:
                write_all(machine, threads, writers, values)
                return
            for column in others:
                writers[column](machine, threads, values[:, column])
            machine.registers.write_group(group, threads, values.T[plain])

        return write

    def _plain_group(
        self, names: Sequence[str], ptx_type: str
    ) -> tuple[RegisterGroup | None, np.ndarray, list[int]]:
        """The plain registers of a vector, their places in it, and the other places."""
        views = [self.plain_register(name, ptx_type) for name in names]
        plain = [view for view in views if view]
        group = self.program.register_layout.group(plain) if plain else None
        others = [column for column, view in enumerate(views) if not view]
        return group, np.delete(np.arange(len(names)), others), others

    def address(self, operand: Operand, space: str = "") -> Reader:
        """`[base+offset]` as int64. With no `space`, a variable gives its generic address."""
        if element := _ARRAY_ELEMENT.fullmatch(self.text(operand)):
            return self._element_address(element[1], element[2], space)
        text = self.text(operand).strip("[]")
        match = _NAME_AND_OFFSET.fullmatch(text)
        symbol = self.symbol(match[1]) if match else None
        if match and isinstance(symbol, Variable) and symbol in self.program.parameter_offsets:
            place = self.program.parameter_offsets[symbol] + integer(match[2] or "0")
            return constant(literal(str(base(PARAMETERS) + place), "s64"))
        if match and isinstance(symbol, Register):
            size = type_bytes(symbol.type)
            dtype = _INT64 if size == 8 else _dtype(f"u{8 * size}")
            start, offset = self._register_reader(symbol, dtype, False), integer(match[2] or "0")
            if size == 8 and not offset:
                return start
        elif match and isinstance(symbol, Variable | Function):
            start, offset = self._address_of(symbol), integer(match[2] or "0")
            offset += SHARED_BASE * (not space and symbol in self.program.shared_offsets)
        else:
            start, offset = _literal(text, "s64"), 0
        distance = literal(str(offset), "s64")
        return lambda machine, threads: start(machine, threads) + distance

    def _element_address(self, name: str, index: str, space: str) -> Reader:
        """`array[index]`, where the index counts elements."""
        if not isinstance(array := self.symbol(name), Variable):
            raise NotImplementedError(f"an index into {name}")
        start, read_index = self.address(name, space), self.address(index)
        size = type_bytes(array.type)
        return lambda m, threads: start(m, threads) + size * read_index(m, threads)

    def _address_of(self, symbol: Variable | Function) -> Reader:
        program = self.program
        if isinstance(symbol, Variable) and symbol in program.frame_offsets:
            start = base(LOCAL) + program.frame_offsets[symbol]
            return lambda machine, threads: machine.calls.frame[threads.index] + start
        if isinstance(symbol, Variable) and symbol in program.shared_offsets:
            offset = program.shared_offsets[symbol]
            return lambda machine, threads: machine.memory.ranks.own_bits(threads) + offset
        if isinstance(symbol, Variable) and symbol in program.parameter_offsets:
            address = base(PARAMETERS) + program.parameter_offsets[symbol]
        elif symbol in program.statics.addresses:
            address = program.statics.addresses[symbol]
        else:
            raise NotImplementedError(f"the address of {symbol.name}")
        return constant(np.array(address, np.int64))


def _dtype(ptx_type: str) -> np.dtype:
    if ptx_type not in DTYPES:
        raise NotImplementedError(f"the type .{ptx_type}")
    return DTYPES[ptx_type]


def read_all(machine: Machine, threads: Threads, readers: list[Reader]) -> np.ndarray:
    """A vector operand, as [thread, element]."""
    first = readers[0](machine, threads)
    if len(readers) == 1:
        return np.ascontiguousarray(first[:, None])
    values = np.empty((threads.count, len(readers)), first.dtype)
    values[:, 0] = first
    for column, read in enumerate(readers[1:], 1):
        values[:, column] = read(machine, threads)
    return values


def write_all(
    machine: Machine, threads: Threads, writers: list[Writer], values: np.ndarray
) -> None:
    for column, write in enumerate(writers):
        write(machine, threads, values[:, column])
