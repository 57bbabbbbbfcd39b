"""A swizzled tile that is off its pattern. That matters only if threads use its bytes too."""

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.ptx.swizzling import is_by_threads
from labkit.results import Finding

_LINE = 128  # bytes


class Swizzles(Listener):
    spaces = ("shared",)

    def __init__(self, machine: Machine) -> None:
        self._program, self._cursor, self._report = machine.program, machine.cursor, machine.report
        self._touched = np.zeros(machine.memory.shared.shape[1] // _LINE + 1, bool)
        self._untold: dict[tuple[int, int], tuple[np.ndarray, Finding]] = {}

    def swizzle_shifted(self, addresses: np.ndarray, warning: Finding) -> None:
        lines = np.unique(addresses // _LINE)
        if self._touched[lines := lines[lines < len(self._touched)]].any():
            self._report.add(warning)
        else:
            self._untold.setdefault((self._cursor.pc, int(addresses.min())), (lines, warning))

    def before_access(self, access: Access) -> None:
        pieces = access.footprint
        assert isinstance(pieces, Pieces)
        if not is_by_threads(self._program.instructions[self._cursor.pc]):
            return
        self._touched[pieces.addresses // _LINE] = True
        for key, (theirs, warning) in list(self._untold.items()):
            if self._touched[theirs].any():
                self._report.add(warning)
                del self._untold[key]
