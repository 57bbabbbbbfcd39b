"""A lone thread's loads and stores, by the shortcuts that `state/shortcuts.py` describes."""

from functools import partial

import numpy as np

from labkit.emulator.isa.decode import Decoder, Step
from labkit.emulator.isa.operands import Action, Execute
from labkit.emulator.state.access import Form
from labkit.emulator.state.footprints import Scattered
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.shortcuts import Condition, Note, Shortcut
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Register


def with_shortcut(d: Decoder, execute: Execute, form: Form, value_operand: int) -> Step:
    """For an `ld` or `st`. It has one if it is weak, and has one register for each operand."""
    pointer, value = d.symbol(d.program.address_of(d.pc, form.verb)), d.symbol(value_operand)
    if not (isinstance(pointer, Register) and isinstance(value, Register)):
        return Step(execute)
    if form.semantics.strength or value.type == "b128" or {pointer, value} & d.program.late_results:
        return Step(execute)
    return Step(execute, bind=partial(_bind, execute, form, pointer, value))


def _bind(
    execute: Execute,
    form: Form,
    pointer: Register,
    value: Register,
    machine: Machine,
    thread: Threads,
) -> Action:
    """Memory views give and take Python's own integers, which is quicker than NumPy's indexing."""
    size, me, is_load = form.dtype.itemsize, thread.first, form.verb == "load"
    kind = "i" if is_load and form.dtype.kind == "i" else "u"  # a signed load extends its sign
    value_bits, changed = machine.registers.bits_of(value), machine.activity.changed
    lull = machine.activity.lull
    values = value_bits.view(f"{kind}{value_bits.itemsize}").data
    pointers, low_bits = machine.registers.bits_of(pointer).data, 2 ** (8 * size) - 1
    # The pointer `origin` leads to index 0. For now, no index is allowed.
    origin, first, end, memory, is_refused = 0, 0, 0, memoryview(b""), False
    conditions: list[Condition] = []
    notes: list[Note] = []

    def access() -> None:
        offset = pointers[me] - origin
        index = offset // size
        if offset % size or not first <= index < end:
            access_and_ask()
            return
        for holds in conditions:
            if not holds(index):
                execute(machine, thread)
                return
        if is_load:
            changes, values[me] = False, memory[index]
        else:
            stored = values[me] & low_bits
            changes, memory[index] = memory[index] != stored, stored
            if lull.quiet_rounds:  # otherwise the activity knows of a change already
                changed()
        for note in notes:
            note(index, changes)

    def access_and_ask() -> None:
        nonlocal origin, first, end, memory, is_refused, conditions, notes
        given, machine.latest_access = pointers[me], None
        execute(machine, thread)
        if is_refused or not machine.latest_access:
            return
        piece = machine.latest_access.footprint
        assert isinstance(piece, Scattered)
        shortcut = Shortcut(form, piece)
        elements = piece.region.pieces(size, np.dtype(f"{kind}{size}"))[:, 0]
        if not elements.flags.aligned:  # which a memory view needs
            shortcut.refuse()
        machine.memory.limit(shortcut)
        machine.listeners.shortcut_offered(shortcut)
        is_refused, conditions, notes = shortcut.is_refused, shortcut.conditions, shortcut.notes
        first, end = (0, 0) if is_refused else _indices_within(shortcut.addresses, piece)
        origin, memory = given - piece.indices.item(0) * size, elements.data

    return access


def _indices_within(addresses: range, piece: Scattered) -> tuple[int, int]:
    """The first and the end of those that lie at these addresses, counting from a known piece."""
    index, address = piece.indices.item(0), piece.addresses.item(0)
    before, after = address - addresses.start, addresses.stop - address
    return index - before // piece.size, index + after // piece.size
