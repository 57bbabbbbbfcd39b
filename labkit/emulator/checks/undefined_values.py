"""Registers that were never set, quotients by zero, masked places, and what is made from them.

Compilers compute with such values freely, and then do not use the result. So they are followed from
register to register, and become suspects only once one leaves: into memory, an address, a branch or
another thread.
"""

import re
from collections.abc import Iterable
from functools import partial

import numpy as np

from labkit.emulator.checks.suspects import Suspect, Suspects, Trial
from labkit.emulator.state.events import Listener
from labkit.emulator.state.literals import literal
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.places import Places
from labkit.emulator.state.program import Routine
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tolerances import source_can_leave_unset
from labkit.job import PTX_FILE
from labkit.ptx.dataflow import Flow
from labkit.ptx.flow import opcode
from labkit.ptx.syntax import Register
from labkit.results import Site

_UNSET_FIX = "give the variable a value where it is declared"
_NO_OTHER = (
    "a load has a mask and no `other`, so Triton leaves its masked places undefined, although "
    "NVIDIA's GPUs get zeros there"
)
_OTHER_FIX = (
    "give the load an other= that cannot change the result, such as 0 for a sum or "
    '-float("inf") for a maximum'
)
Marks = dict[Register, int]  # a bit for each thread
_TESTS_EQUALITY = re.compile(r"setp\.(eq|ne|neu)\.(ftz\.)?[bsuf](16|32|64)")
_NUMBER = re.compile(r"-?\d\w*")


def _used_unset(places: Places, site: Site, register: Register) -> str:
    if site.file == PTX_FILE:
        return f"the register {register.name} is used before it has a value"
    names = " or ".join(f"`{each}`" for each in places.unset_variables((site.file, site.line)))
    return f"{f'the variable {names}' if names else 'a variable'} is used before it has a value"


class UndefinedValues(Listener):
    def __init__(self, machine: Machine, suspects: Suspects, trial: Trial | None) -> None:
        self._registers, self._report = machine.registers, machine.report
        self._program, self._cursor = machine.program, machine.cursor
        self._places = machine.memory.places
        self._suspects, self._candidates = suspects, Suspects(machine.report, trial)
        self._follows_unset = source_can_leave_unset(machine.job)
        self._unset: Marks = {}  # and the plain copies of those
        self._derived: Marks = {}

    def routine_entered(self, threads: Threads, routine: Routine) -> None:
        # A function that can be re-entered has its caller's values in the same registers.
        if self._follows_unset and not routine.reentrant:
            for register in routine.dataflow.read_before_set:
                self._mark(register, threads, unset=threads.bits, derived=0)

    def divided_by_zero(self, threads: Threads) -> None:
        def describe() -> Suspect:
            site = self._report.site(threads.first, note="divides by zero")
            what = "an integer is divided by zero, which does not trap, and gives no defined value"
            return Suspect(
                site,
                lambda: what,
                ("check that the divisor is not zero before dividing"),
                "arithmetic",
            )

        for register in self._program.flow_at(self._cursor.pc).writes:
            self._fill(register, threads, self._candidates.meet(describe))
            self._mark(register, threads, unset=0, derived=threads.bits)

    def load_masked_off(self, threads: Threads, copied: np.ndarray | None = None) -> None:
        def describe() -> Suspect:
            site = self._report.site(threads.first, note="is masked off")
            return Suspect(site, lambda: _NO_OTHER, _OTHER_FIX)

        if copied is not None:  # it goes straight to memory
            copied[:] = self._suspects.meet(describe, is_masked=True) or 0
            return
        for register in self._program.flow_at(self._cursor.pc).writes:
            self._fill(register, threads, self._candidates.meet(describe, is_masked=True))
            self._mark(register, threads, unset=0, derived=threads.bits)

    def marked_register_met(self, threads: Threads, flow: Flow) -> None:
        unset = derived = 0
        if not self._registers.marked.isdisjoint(flow.inputs):
            for register, bits, is_moved in self._inputs(threads, flow):
                derived |= self._derived.get(register, 0) & bits
                blank = self._unset.get(register, 0) & bits
                if is_moved:
                    unset |= blank
                elif blank:
                    self._use(register, threads, blank, flow)
                    derived |= blank
        if flow.effect == "escapes":
            if derived:
                self._suspects.adopt(self._candidates)
            derived = 0
        for register in flow.writes:
            if unset or derived or register in self._registers.marked:
                self._mark(register, threads, unset, derived)

    def _inputs(self, threads: Threads, flow: Flow) -> Iterable[tuple[Register, int, bool]]:
        """Each register, the threads that read it, and whether they only move it."""
        moves = flow.effect == "moves"
        yield from ((each, threads.bits, moves and not flow.selector) for each in flow.reads)
        if flow.selector:
            chosen = threads.where(self._registers.bits_of(flow.selector)[threads.index] != 0).bits
            yield from ((each, chosen, moves) for each in flow.if_true)
            yield from ((each, threads.bits & ~chosen, moves) for each in flow.if_false)

    def _use(self, register: Register, threads: Threads, bits: int, flow: Flow) -> None:
        def describe() -> Suspect:
            thread = (bits & -bits).bit_length() - 1
            site = self._report.site(thread, note="uses it")
            what = partial(_used_unset, self._places, site, register)
            instruction = self._program.instructions[self._cursor.pc]
            alike = (each for each in flow.reads if each.type == register.type)
            is_partial = any(not self._unset.get(each, 0) >> thread & 1 for each in alike)
            is_packed = opcode(instruction) in ("prmt", "bfi") or (
                "{" in instruction.operands[-1] and is_partial
            )
            return Suspect(site, what, _UNSET_FIX, space="reg", may_be_padding=is_packed)

        if (fill := self._candidates.meet(describe)) is not None:
            self._fill(register, threads.among(bits), fill)
            if fill == 0:
                self._pass_equality_test(register, threads.among(bits))

    def _pass_equality_test(self, register: Register, threads: Threads) -> None:
        """No fill would ever pass `state == 3`, so one trial uses the value that is tested for."""
        test = self._program.instructions[self._cursor.pc]
        if not _TESTS_EQUALITY.fullmatch(test.name):
            return
        left, right = test.operands[1:]
        other = right if test.scope.find(left) is register else left
        values = self._registers.bits_of(register)
        if isinstance(source := test.scope.find(other), Register):
            values[threads.index] = self._registers.bits_of(source)[threads.index]
        elif _NUMBER.fullmatch(other):
            values[threads.index] = literal(other, test.name.rpartition(".")[2]).view(values.dtype)

    def _fill(self, register: Register, threads: Threads, fill: int | None) -> None:
        if fill is not None:
            values = self._registers.bits_of(register)
            fill = min(fill, 1) if register.type == "pred" else fill
            values[threads.index] = np.full(values.itemsize, fill, np.uint8).view(values.dtype)

    def _mark(self, register: Register, threads: Threads, unset: int, derived: int) -> None:
        others = ~threads.bits
        unset = self._unset[register] = self._unset.get(register, 0) & others | unset
        derived = self._derived[register] = self._derived.get(register, 0) & others | derived
        if unset or derived:
            self._registers.marked.add(register)
        else:
            self._registers.marked.discard(register)
