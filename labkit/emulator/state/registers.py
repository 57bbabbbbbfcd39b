"""Each register is an array, with one value for every resident thread.

The registers of one size are the rows of one table, so that NumPy can read or write many at once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.emulator.state.literals import DTYPES, bits_dtype
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Register


@dataclass(frozen=True, eq=False)
class RegisterView:
    """A register's bits, taken as a type of the same size."""

    register: Register
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class RegisterGroup:
    """Several registers, all taken as one type."""

    registers: Sequence[Register]
    dtype: np.dtype
    rows: np.ndarray  # of their table
    span: slice | None  # the same rows, if they are evenly spaced


class RegisterLayout:
    """Which row of its table each of a program's registers is."""

    def __init__(self, registers: Iterable[Register]) -> None:
        self.rows: dict[Register, int] = {}
        self.counts: Counter[int] = Counter()  # by the size in bytes
        for register in dict.fromkeys(registers):
            if register.type in DTYPES:
                size = DTYPES[register.type].itemsize
                self.rows[register] = self.counts[size]
                self.counts[size] += 1

    def group(self, views: Sequence[RegisterView]) -> RegisterGroup:
        registers = [each.register for each in views]
        rows = np.array([self.rows[each] for each in registers])
        first, step = rows.item(0), rows.item(1) - rows.item(0) if len(rows) > 1 else 1
        is_even = step > 0 and np.array_equal(rows, first + step * np.arange(len(rows)))
        span = slice(first, rows.item(-1) + 1, step) if is_even else None
        return RegisterGroup(registers, views[0].dtype, rows, span)


class Registers(dict[RegisterView, np.ndarray]):
    def __init__(self, size: int, layout: RegisterLayout) -> None:
        self.size, self._rows = size, layout.rows
        self._bits: dict[Register, np.ndarray] = {}
        self.carry = np.zeros(size, bool)
        self.marked: set[Register] = set()  # a check wants to hear of each step that has one
        self._owed: dict[Register, np.ndarray] = {}
        self._tables = {
            width: np.zeros((count, size), f"V{width}") for width, count in layout.counts.items()
        }
        self._table_of_group: dict[RegisterGroup, np.ndarray] = {}

    def __missing__(self, view: RegisterView) -> np.ndarray:
        values = self[view] = self.bits_of(view.register).view(view.dtype)
        return values

    @property
    def bits(self) -> dict[Register, np.ndarray]:
        """Of the registers that have been used."""
        for group in self._table_of_group:
            for register in group.registers:
                self.bits_of(register)
        return self._bits

    def bits_of(self, register: Register) -> np.ndarray:
        if register not in self._bits:
            dtype = bits_dtype(DTYPES[register.type])
            if register in self._rows:
                table = self._tables[dtype.itemsize]
                self._bits[register] = table[self._rows[register]].view(dtype)
            else:  # it is declared, but no instruction names it
                self._bits[register] = np.zeros(self.size, dtype)
        return self._bits[register]

    def read_group(self, group: RegisterGroup, threads: Threads) -> np.ndarray:
        """As [register, thread]."""
        return self._table_of(group)[_cells(group, threads)]

    def write_group(self, group: RegisterGroup, threads: Threads, values: np.ndarray) -> None:
        self._table_of(group)[_cells(group, threads)] = values

    def _table_of(self, group: RegisterGroup) -> np.ndarray:
        if group not in self._table_of_group:
            self._table_of_group[group] = self._tables[group.dtype.itemsize].view(group.dtype)
        return self._table_of_group[group]

    def owed(self, register: Register) -> Any:
        """For each thread, the ticket of the asynchronous operation whose result this is, or 0."""
        if register not in self._owed:
            self._owed[register] = np.zeros(self.size, np.int64)
        return self._owed[register]

    def start(self, threads: Threads) -> None:
        for tickets in self._owed.values():
            tickets[threads.index] = 0


def _cells(group: RegisterGroup, threads: Threads) -> tuple[slice | np.ndarray, ...]:
    if group.span:
        return group.span, threads.index
    if isinstance(threads.index, slice):
        return group.rows, threads.index
    return group.rows[:, None], threads.ids
