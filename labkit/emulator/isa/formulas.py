"""Instructions that only compute registers from registers, and running many of them at once.

Such an instruction is defined by one function, which works on arrays of any length. An unrolled
loop applies that function to one register after another, and with few threads each call costs far
more than its arithmetic. So the calls that do not depend on each other are made as one, on all of
their registers together. No check listens to these instructions, so none can tell the difference.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from labkit.emulator.isa.operands import Execute
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.registers import RegisterLayout, RegisterView
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Register

MOST_BATCHED_THREADS = 2048  # with more, the arrays would not stay in the processor's cache
_SMALLEST_BATCH = 4


@dataclass(frozen=True, eq=False)
class Formula:
    """`results = function(*sources)` in each thread, and that is all that the instruction does."""

    function: Callable[..., np.ndarray | Sequence[np.ndarray]]  # a sequence for several results
    results: Sequence[RegisterView]
    sources: Sequence[RegisterView | np.ndarray]  # a constant is an endless array of itself
    kind: Hashable  # formulas of one kind differ only in their registers
    takes_scalars: bool  # the function works on NumPy's scalars too
    execute_and_announce: Execute  # the slower way, which tells listeners of each register

    @cached_property
    def execute(self) -> Execute:
        """Most steps are formulas with one result and few sources, so those get a quicker way."""
        function, result, arity = self.function, self.results[0], len(self.sources)
        in_general = self.execute_and_announce
        if len(self.results) > 1 or arity > 3:
            return in_general
        padded: list[Any] = [*self.sources, None, None]
        a, b, c = padded[:3]
        a_varies, b_varies, c_varies = (isinstance(each, RegisterView) for each in (a, b, c))

        def execute(machine: Machine, threads: Threads) -> None:
            if machine.listeners.wants_registers:
                return in_general(machine, threads)
            registers, index = machine.registers, threads.index
            x = registers[a][index] if a_varies else a[: threads.count]
            if arity == 1:
                registers[result][index] = function(x)
                return
            y = registers[b][index] if b_varies else b[: threads.count]
            if arity == 2:
                registers[result][index] = function(x, y)
                return
            z = registers[c][index] if c_varies else c[: threads.count]
            registers[result][index] = function(x, y, z)

        return execute

    @property
    def registers_read(self) -> list[Register]:
        return [each.register for each in self.sources if isinstance(each, RegisterView)]

    @property
    def registers_written(self) -> list[Register]:
        return [each.register for each in self.results]


@dataclass(frozen=True)
class Stretch:
    """Consecutive formulas, rearranged into fewer calls that have the same effect."""

    length: int
    calls: Sequence[Execute]
    registers: frozenset[Register]


def stretch_of(formulas: Sequence[Formula], layout: RegisterLayout) -> Stretch | None:
    """None if there is nothing to gain."""
    if len(formulas) < _SMALLEST_BATCH:
        return None
    calls = []
    for alike in _independent_sets(formulas):
        if len(alike) >= _SMALLEST_BATCH:
            calls.append(_batch(alike, layout))
        else:
            calls += [each.execute for each in alike]
    if len(calls) == len(formulas):
        return None
    used = (r for each in formulas for r in (*each.registers_read, *each.registers_written))
    return Stretch(len(formulas), calls, frozenset(used))


def _independent_sets(formulas: Sequence[Formula]) -> list[list[Formula]]:
    """In an order in which they can run. Each set has the formulas of one kind and one level.

    A formula's level is one more than that of any earlier one that it must follow: one that writes
    a register which it uses, or reads a register which it writes.
    """
    written_at: dict[Register, int] = defaultdict(int)
    used_at: dict[Register, int] = defaultdict(int)
    sets: dict[tuple[int, Hashable], list[Formula]] = defaultdict(list)
    for formula in formulas:
        reads, writes = formula.registers_read, formula.registers_written
        level = 1 + max([written_at[each] for each in reads] + [used_at[each] for each in writes])
        for register in reads + writes:
            used_at[register] = max(used_at[register], level)
        for register in writes:
            written_at[register] = level
        sets[level, formula.kind].append(formula)
    return [sets[key] for key in sorted(sets, key=lambda key: key[0])]


def _batch(formulas: Sequence[Formula], layout: RegisterLayout) -> Execute:
    function, count = formulas[0].function, len(formulas)
    results = [layout.group(each) for each in zip(*(f.results for f in formulas), strict=True)]
    sources = [
        layout.group(each) if isinstance(each[0], RegisterView) else each[0]
        for each in zip(*(f.sources for f in formulas), strict=True)
    ]

    def execute(machine: Machine, threads: Threads) -> None:
        registers = machine.registers
        operands = [
            each[: count * threads.count]
            if isinstance(each, np.ndarray)
            else registers.read_group(each, threads).ravel()
            for each in sources
        ]
        computed: Any = function(*operands) if len(results) > 1 else [function(*operands)]
        for group, values in zip(results, computed, strict=True):
            registers.write_group(group, threads, values.reshape(count, -1))

    return execute
