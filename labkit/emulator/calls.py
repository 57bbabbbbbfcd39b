"""Each thread's stack of calls."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from labkit.emulator.threads import Threads
from labkit.hardware.targets import align_up
from labkit.ptx.syntax import Register

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine

MAX_DEPTH = 256
FRAME_ALIGNMENT = 16


class CallStack:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.frame = np.zeros(machine.size, np.int64)  # where in local memory the frame begins
        self.depth = np.zeros(machine.size, np.int64)
        makes_calls = len(machine.program.routines) > 1
        self._call_sites = np.zeros((MAX_DEPTH * makes_calls, machine.size), np.int32)
        # A function has one set of registers, so one that can be re-entered saves them.
        self._saved: dict[tuple[int, Register], np.ndarray] = defaultdict(
            lambda: np.zeros(machine.size, np.uint64)
        )

    @property
    def frame_bytes(self) -> int:
        return self.machine.program.routine_at[self.machine.pc].frame_bytes

    def reset(self, threads: Threads) -> None:
        self.frame[threads.index] = self.depth[threads.index] = 0

    def _frame_step(self, call_site: int) -> int:
        size = self.machine.program.routine_at[call_site].frame_bytes
        return align_up(size, FRAME_ALIGNMENT)

    def push(self, threads: Threads, call_site: int, frame_bytes: int) -> None:
        depth = self.depth[threads.ids]
        if depth.max() == MAX_DEPTH:
            message = f"calls are nested more than {MAX_DEPTH} deep"
            self.machine.report.fail("limit", message, threads, int(depth.argmax()))
        self._call_sites[depth, threads.ids] = call_site
        for level, register, ids in self._to_save(threads, call_site):
            self._saved[level, register][ids] = self.machine.registers[register][ids]
        self.depth[threads.index] += 1
        self.frame[threads.index] += self._frame_step(call_site)
        self.machine.memory.reserve_local(int(self.frame.max()) + frame_bytes)

    def call_sites(self, threads: Threads) -> np.ndarray:
        return self._call_sites[self.depth[threads.index] - 1, threads.ids]

    def pop(self, threads: Threads, call_site: int) -> None:
        self.depth[threads.index] -= 1
        self.frame[threads.index] -= self._frame_step(call_site)
        for level, register, ids in self._to_save(threads, call_site):
            self.machine.registers[register][ids] = self._saved[level, register][ids]

    def _to_save(self, threads: Threads, call_site: int) -> list[tuple[int, Register, np.ndarray]]:
        caller = self.machine.program.routine_at[call_site]
        if not caller.reentrant:
            return []
        scopes = {instruction.scope for instruction in caller.function.instructions}
        scopes |= {scope.parent for scope in scopes if scope.parent}
        registers = [
            s for scope in scopes for s in scope.symbols.values() if isinstance(s, Register)
        ]
        depth = self.depth[threads.index]
        levels = [(level, threads.ids[depth == level]) for level in np.unique(depth).tolist()]
        return [(level, register, ids) for level, ids in levels for register in registers]
