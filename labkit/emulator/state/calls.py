"""Each thread's stack of calls."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from labkit.emulator.state.program import Program
from labkit.emulator.state.registers import Registers
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Register

MAX_DEPTH = 256
FRAME_ALIGNMENT = 16


class CallStack:
    def __init__(self, program: Program, registers: Registers) -> None:
        self._program, self._registers = program, registers
        size = registers.size
        self.frame = np.zeros(size, np.int64)  # where in local memory the frame begins
        self._kernel_bytes = program.routines[program.kernel].frame_bytes
        self.top = np.full(size, self._kernel_bytes)  # where it ends, with what alloca has added
        self.depth = np.zeros(size, np.int64)
        makes_calls = len(program.routines) > 1
        self._can_change = makes_calls or program.has_any("alloca", "stackrestore")
        self._call_sites = np.zeros((MAX_DEPTH * makes_calls, size), np.int32)
        self._callers_frames = np.zeros_like(self._call_sites)
        self._callers_tops = np.zeros_like(self._call_sites)
        # A function has one set of registers, so one that can be re-entered saves them.
        self._saved: dict[tuple[int, Register], np.ndarray] = defaultdict(
            lambda: np.zeros(size, np.uint64)
        )

    @property
    def state(self) -> tuple[np.ndarray, np.ndarray]:
        """How deep each thread is, and from where it made each call."""
        return self.depth, self._call_sites[: self.depth.max()]

    def start(self, threads: Threads) -> None:
        if self._can_change:
            self.frame[threads.index] = self.depth[threads.index] = 0
            self.top[threads.index] = self._kernel_bytes

    def push(self, threads: Threads, call_site: int, frame_bytes: int) -> None:
        entry, top = self._entry(threads), self.top.take(threads.ids)
        self._call_sites[entry] = call_site
        self._callers_frames[entry], self._callers_tops[entry] = self.frame[threads.index], top
        for level, register, ids in self._to_save(threads, call_site):
            self._saved[level, register][ids] = self._registers.bits_of(register)[ids]
        self.depth[threads.index] += 1
        self.frame[threads.index] = frame = top + -top % FRAME_ALIGNMENT
        self.top[threads.index] = frame + frame_bytes

    def _entry(self, threads: Threads, below: int = 0) -> tuple[Any, Any]:
        """An index into the tables by depth and thread. Usually all have the same depth."""
        depths = self.depth[threads.index]
        if np.count_nonzero(depths != depths.item(0)):
            return depths - below, threads.ids
        return depths.item(0) - below, threads.index

    def call_sites(self, threads: Threads) -> np.ndarray:
        return self._call_sites[self._entry(threads, below=1)]

    def frames(self, thread: int, pc: int) -> Iterator[tuple[int, int]]:
        """For one that stands at `pc`: its place in each call, and where that call's frame is."""
        yield pc, int(self.frame[thread])
        for level in reversed(range(self.depth[thread])):
            yield int(self._call_sites[level, thread]), int(self._callers_frames[level, thread])

    def pop(self, threads: Threads, call_site: int) -> None:
        self.depth[threads.index] -= 1
        entry = self._entry(threads)
        self.frame[threads.index] = self._callers_frames[entry]
        self.top[threads.index] = self._callers_tops[entry]
        for level, register, ids in self._to_save(threads, call_site):
            self._registers.bits_of(register)[ids] = self._saved[level, register][ids]

    def _to_save(self, threads: Threads, call_site: int) -> list[tuple[int, Register, np.ndarray]]:
        caller = self._program.routine_at[call_site]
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
