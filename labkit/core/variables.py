"""A module's `__device__` and `__constant__` variables, as Python sees them.

The emulator, the GPU worker and this process each load a program for themselves, and a template
that is named later is a program of its own. So a variable has several copies. Once Python has read
or written it, its value is carried to whichever copy the next launch uses.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labkit import emulator, gpu
from labkit.compiler.signatures import variables_of
from labkit.device.machine import Machine
from labkit.job import Binary
from labkit.results import Run

MACHINE = Machine()  # where `kernel(...)` runs when it is emulated


@dataclass(frozen=True)
class Loaded:
    """One program, with its own copy of each variable."""

    binary: Binary
    on_gpu: gpu.Program | None = None  # None on the emulator

    def has(self, name: str) -> bool:
        return name in variables_of(self.binary)

    def read(self, name: str) -> np.ndarray:
        variable = variables_of(self.binary)[name]
        if self.on_gpu:
            return self.on_gpu.read(variable.name, variable.size)
        return emulator.variable(self.binary, variable.name, MACHINE.memory).data.copy()

    def write(self, name: str, data: np.ndarray) -> None:
        symbol = variables_of(self.binary)[name].name
        if self.on_gpu:
            self.on_gpu.write(symbol, data)
        else:
            emulator.variable(self.binary, symbol, MACHINE.memory).data[:] = data


class Variables:
    def __init__(self, binary: Binary) -> None:
        self._carried: dict[str, np.ndarray] = {}  # bytes, by name
        self.written: set[str] = set()
        self._initial = self._latest = Loaded(binary)
        # A copy that is known to be up to date. After a launch on a stream, it alone is.
        self._current: Loaded | None = None

    def read(self, name: str) -> np.ndarray:
        if name not in self._carried:
            source = self._latest if self._latest.has(name) else self._initial
            self._carried[name] = source.read(name)
        elif self._current and self._current.has(name):
            self._carried[name] = self._current.read(name)
        return self._carried[name].copy()

    def write(self, name: str, data: np.ndarray) -> None:
        self._carried[name] = data
        self.written.add(name)
        if self._current and self._current.has(name):
            self._current.write(name, data)  # at once, for a graph that has captured a launch

    def launch(self, loaded: Loaded, run: Callable[[], Run], waits: bool) -> Run:
        """Call `run` with the variables in place, and keep what it leaves in them."""
        self.bring_to(loaded)
        self._latest, self._current = loaded, None
        result = run()
        if loaded.on_gpu and result.findings:
            return result  # that copy is lost, so the values stay as they were before the launch
        if waits:
            self._collect(loaded)
        # Any module's failed launch replaces the worker, so it is never trusted to keep a value.
        self._current = None if loaded.on_gpu and loaded.on_gpu.in_worker else loaded
        return result

    def bring_to(self, loaded: Loaded) -> None:
        if loaded != self._current:
            self._collect(self._current)
            for name in filter(loaded.has, self._carried):
                loaded.write(name, self._carried[name])

    def _collect(self, source: Loaded | None) -> None:
        if source:
            self._carried |= {name: source.read(name) for name in filter(source.has, self._carried)}
