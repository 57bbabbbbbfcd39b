"""Each register is an array, with one value for every resident thread."""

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


class Registers(dict[RegisterView, np.ndarray]):
    def __init__(self, size: int) -> None:
        self.size = size
        self.bits: dict[Register, np.ndarray] = {}
        self.carry = np.zeros(size, bool)
        self.marked: set[Register] = set()  # a check wants to hear of each step that has one
        self._owed: dict[Register, np.ndarray] = {}

    def __missing__(self, view: RegisterView) -> np.ndarray:
        values = self[view] = self.bits_of(view.register).view(view.dtype)
        return values

    def bits_of(self, register: Register) -> np.ndarray:
        if register not in self.bits:
            self.bits[register] = np.zeros(self.size, bits_dtype(DTYPES[register.type]))
        return self.bits[register]

    def owed(self, register: Register) -> Any:
        """For each thread, the ticket of the asynchronous operation whose result this is, or 0."""
        if register not in self._owed:
            self._owed[register] = np.zeros(self.size, np.int64)
        return self._owed[register]

    def start(self, threads: Threads) -> None:
        for tickets in self._owed.values():
            tickets[threads.index] = 0
