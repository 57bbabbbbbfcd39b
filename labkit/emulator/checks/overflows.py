"""An index that did not fit its 32 bits.

Nothing is done until an address is refused, or an array is too large for such an index. Then the
instructions that made the address are worked through again, in wider numbers.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Scattered
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.report import Cause
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.threads import Threads
from labkit.ptx.flow import opcode
from labkit.ptx.syntax import Instruction, Register, integer, type_bytes
from labkit.results import Site

LARGEST_SAFE = 2**31  # bytes of an array that any index can span
_WIDENS = re.compile(r"(?:cvt\.[su]64|mul\.wide|mad\.wide)\.([su])32")
_PASSES_ON = re.compile(r"(add|sub|shl|mov|cvta|mul\.lo|mad\.lo|mad\.wide)\.")
_EXACT: dict[str, Callable[..., Any]] = {
    "mov": lambda a: a,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, b: a << np.clip(b, 0, 31),
}
_ON_32_BITS = re.compile(r"(mov|add|sub|mul\.lo|mad\.lo|shl)\.[bsu]32")
_DEEPEST = 8  # instructions


@dataclass(frozen=True)
class _Overflow:
    thread: int
    pc: int  # of the last step in making the index
    meant: int
    got: int
    limit: int  # the elements that its type can number

    def __str__(self) -> str:
        return f"index of {self.meant} overflowed 32 bits, and wrapped to {self.got}"


class Overflows(Listener):
    def __init__(self, machine: Machine) -> None:
        self._program, self._cursor, self._report = machine.program, machine.cursor, machine.report
        self._registers, self._places = machine.registers, machine.memory.places
        wide = machine.report.terms.int64
        self._fix = f"compute the index in 64-bit numbers: make the first factor a {wide}"

    def address_refused(self, thread: Threads, verb: str) -> None:
        if found := next(self._overflows(thread, verb), None):
            line = self._report.location()
            self._report.causes["overflow", line] = Cause(
                lambda each: (
                    each.kind == "out-of-bounds"
                    and (each.sites[0].file, each.sites[0].line) == line
                ),
                f"An {found}",
                self._fix,
                self._where(found),
            )

    def _where(self, found: _Overflow) -> tuple[Site, ...]:
        is_elsewhere = self._report.location(found.pc) != self._report.location()
        return (self._report.site(found.thread, found.pc, "computes the index"),) * is_elsewhere

    def _overflows(self, threads: Threads, verb: str) -> Iterator[_Overflow]:
        pc = self._cursor.pc
        start = self._program.instructions[pc].scope.find(self._program.address_of(pc, verb))
        for index, is_signed in self._indices(start, _DEEPEST):
            got = self._value(index, threads, is_signed)
            # C++ mixes signed and unsigned freely, and PTX does not say which a sum was.
            meant, other = (
                self._exact(index, threads, each, _DEEPEST) for each in (is_signed, not is_signed)
            )
            if (wrapped := (meant != got) & (other != got)).any():
                row, limit = int(wrapped.argmax()), 2 ** (32 - is_signed)
                made_at = self._writers(index)[-1][0]
                nearest = min(meant[row], other[row], key=abs)
                yield _Overflow(threads.ids[row], made_at, int(nearest), int(got[row]), limit)

    def _writers(self, register: Register) -> list[tuple[int, Instruction]]:
        routine = self._program.routine_at[self._cursor.pc]
        positions = routine.dataflow.writers.get(register, ())
        return [(routine.start + n, routine.dataflow.code[n]) for n in positions]

    def _indices(self, wide: object, depth: int) -> Iterator[tuple[Register, bool]]:
        """The 32-bit registers that went into a 64-bit one, and whether each was signed."""
        if not (depth and isinstance(wide, Register) and type_bytes(wide.type) == 8):
            return
        for _, each in self._writers(wide):
            sources = list(map(each.scope.find, each.operands[1:]))
            if widens := _WIDENS.fullmatch(each.name):
                narrow = (
                    s for s in sources[:2] if isinstance(s, Register) and type_bytes(s.type) == 4
                )
                yield from ((register, widens[1] == "s") for register in narrow)
            for source in sources if _PASSES_ON.match(each.name) else ():
                yield from self._indices(source, depth - 1) if source is not wide else ()

    def _value(self, register: Register, threads: Threads, is_signed: bool) -> np.ndarray:
        bits = self._registers.bits_of(register)[threads.index]
        return bits.view(np.int32 if is_signed else np.uint32).astype(np.int64)

    def _exact(
        self, register: Register, threads: Threads, is_signed: bool, depth: int
    ) -> np.ndarray:
        """Its value had nothing wrapped, where the operands that made it are still at hand."""
        value = self._value(register, threads, is_signed)
        for _, each in self._writers(register) if depth else ():
            if not _ON_32_BITS.fullmatch(each.name):
                continue
            given = [
                self._operand(each, text, threads, is_signed, depth) for text in each.operands[1:]
            ]
            if all(operand is not None for operand in given):
                exact = _EXACT[opcode(each)](*given)
                value = np.where((exact != value) & ((exact - value) % 2**32 == 0), exact, value)
        return value

    def _operand(
        self, user: Instruction, text: str, threads: Threads, is_signed: bool, depth: int
    ) -> np.ndarray | int | None:
        if re.fullmatch(r"-?\d\w*", text) and not text.startswith("0f"):
            return integer(text)
        source = user.scope.find(text)
        if not isinstance(source, Register):
            return None
        if text != user.operands[0]:
            return self._exact(source, threads, is_signed, depth - 1)
        # A loop's `i += step` has overwritten its operand, which can be worked out.
        step = (
            self._operand(user, user.operands[2], threads, True, 1)
            if opcode(user) == "add" and user.operands[2] != text
            else None
        )
        if step is None:
            return None
        before = (self._value(source, threads, is_signed) - step).astype(np.uint32)
        return before.view(np.int32 if is_signed else np.uint32).astype(np.int64)


class WrapsInside(Overflows):
    """Hashes wrap on purpose, so this is only for an array that the index's type cannot span."""

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        if len(shortcut.region.data) > LARGEST_SAFE:
            shortcut.refuse()

    def before_access(self, access: Access) -> None:
        pieces = access.footprint
        if not (isinstance(pieces, Scattered) and len(pieces.region.data) > LARGEST_SAFE):
            return
        elements = len(pieces.region.data) // access.form.dtype.itemsize
        for found in self._overflows(access.threads, access.form.verb):
            if elements > found.limit:
                array = self._places.name(pieces.region)
                message = f"an {found}. That is inside {array}, but the wrong element"
                thread = Threads(np.array([found.thread]), access.threads.stride)
                self._report.warn(
                    "arithmetic", message, thread, 0, *self._where(found), fix=self._fix
                )
