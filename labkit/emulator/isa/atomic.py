"""atom and red. Threads that share an address take turns, and all addresses advance together.

ISA: "Parallel Synchronization and Communication Instructions" (atom, red).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from labkit.emulator.isa.bits import LOGIC
from labkit.emulator.isa.decode import Decoder, instruction
from labkit.emulator.isa.floating import FLOATS, extreme_of, format_of
from labkit.emulator.isa.load_store import semantics_of
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import read_all, write_all
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.activity import Swap
from labkit.emulator.state.footprints import Scattered
from labkit.emulator.state.literals import DTYPES, bits_dtype
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.ordering import GPU_WIDE
from labkit.emulator.state.threads import Threads
from labkit.hardware.numbers import F32
from labkit.support.loops import SPREADER, inner_loop

Update = Callable[..., np.ndarray]  # (value in memory, operands...) -> new value


def _compare_and_swap(old: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.where(old == b, c, old)


UPDATES: dict[str, Update] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    **LOGIC,
    "exch": lambda old, b: b,
    "cas": _compare_and_swap,
    "inc": lambda old, b: np.where(old >= b, 0, old + 1),
    "dec": lambda old, b: np.where((old == 0) | (old > b), b, old - 1),
}
_CONDITIONAL = ("cas", "exch", "min", "max", "and", "or")


class Atomic:
    """What an atom or red does to memory."""

    def __init__(self, d: Decoder) -> None:
        d.ignore("noftz", "L2::cache_hint", "v2", "v4", "v8")
        semantics, self.space, self._type = semantics_of(d, GPU_WIDE), space_of(d), d.type()
        name = d.one_of(*UPDATES)
        first = 1 if d.name == "atom" else 0
        # A vector is one atomic for each of its elements.
        operands = [d.items(first + 1 + n) for n in range(2 if name == "cas" else 1)]
        self._readers = [[d.source(item, self._type) for item in items] for items in operands]
        names = d.items(0) if d.name == "atom" else ["_"]
        names *= len(operands[0]) // len(names)
        self.read_address, self._update = d.address(first, self.space), UPDATES[name]
        self._writers = [d.target(each, self._type) for each in names]
        self.form = Form(
            "atomic",
            DTYPES[self._type],
            names,
            semantics,
            is_conditional=name in _CONDITIONAL,
            returns_value=d.name == "atom",
            draws_ticket=name in ("add", "inc", "dec") and names[0] in d.program.names_read,
        )
        self.size = len(names) * self.form.dtype.itemsize

    def __call__(
        self, machine: Machine, threads: Threads, operation: Operation | None = None
    ) -> None:
        given = [read_all(machine, threads, each) for each in self._readers]
        addresses = self.read_address(machine, threads)
        for some, part in machine.memory.locate(
            threads, self.space, addresses, self.size, "atomic"
        ):
            effect = partial(self._effect, machine, some, part, given)
            old = machine.perform(Access(self.form, some, part, None, operation), effect)
            write_all(machine, some, self._writers, old)

    def _effect(
        self, machine: Machine, threads: Threads, pieces: Scattered, given: list[np.ndarray]
    ) -> np.ndarray:
        old = np.empty((threads.count, len(self._writers)), self.form.dtype)
        for n in range(len(self._writers)):
            column = [each[pieces.rows, n] for each in given]
            old[:, n] = _apply(machine, threads, pieces, n, self._type, self._update, column)
        return old


instruction("atom", "red")(Atomic)


def reduced(name: str, t: str, old: np.ndarray, given: np.ndarray) -> np.ndarray:
    """One update of each element, as the TMA makes them. It keeps subnormal numbers."""
    if t not in FLOATS:
        return UPDATES[name](old, given).astype(old.dtype, copy=False)
    if name == "add":
        return format_of(t).canonical(old + given)
    return format_of(t).canonical(extreme_of(old, given, largest=name == "max"))


def _apply(
    machine: Machine,
    threads: Threads,
    pieces: Scattered,
    element: int,
    t: str,
    update: Update,
    operands: list[np.ndarray],
) -> np.ndarray:
    """Update that element of each piece, and return the value that each thread found there."""
    dtype = DTYPES[t]
    indices = pieces.offsets // dtype.itemsize + element
    cells = pieces.region.pieces(dtype.itemsize, dtype)[:, 0]
    order = (
        machine.shuffle.permutation(len(indices)) if machine.shuffle else np.arange(len(indices))
    )
    row, turn, targets, counts = np.empty((4, len(order)), np.int64)
    queues = _line_up(order, indices, row, turn, targets, counts)
    targets, counts = targets[:queues], counts[:queues]

    turns = int(counts.max())
    tables = [np.zeros((len(targets), turns), dtype) for _ in operands]
    for table, values in zip(tables, operands, strict=True):
        table.ravel()[row * turns + turn] = values
    if t in FLOATS and update is not np.add:
        history = _float_extremes(cells[targets], tables[0], t, update is np.maximum)
    elif t in FLOATS:
        flushes = t == "f32" and pieces.space == "global"
        history = _float_sums(cells[targets], tables[0], t, flushes)
    elif isinstance(update, np.ufunc):
        history = update.accumulate(np.column_stack([cells[targets], *tables]), 1, dtype)
    else:
        history = _in_turn(update, cells[targets], tables)
    cells[targets] = history[np.arange(len(targets)), counts]

    moments = row * (turns + 1) + turn
    old, new = history.take(moments), history.take(moments + 1)
    unchanged = old.view(bits_dtype(dtype)) == new.view(bits_dtype(dtype))
    if unchanged.any():
        machine.activity.poll(threads, pieces.addresses + pieces.region.base, unchanged)
    if not unchanged.all():
        machine.activity.changed()
        if update in (UPDATES["cas"], UPDATES["exch"]):
            blocks, addresses = machine.grid.block_numbers[threads.slots], pieces.addresses
            swap = Swap(
                machine.cursor.pc, threads, blocks, addresses + pieces.region.base, ~unchanged
            )
            machine.activity.swaps.append(swap)
    return old


@inner_loop
def _line_up(
    order: np.ndarray,
    indices: np.ndarray,
    queues: np.ndarray,
    turns: np.ndarray,
    targets: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """The threads come in this order, and each joins the queue for its index.

    It fills in each thread's queue and its turn there, and each queue's index and length. Returns
    the number of queues.
    """
    count = 0
    bits = int(np.log2(len(order))) + 2
    hash_table = np.full(1 << bits, -1, np.int32)  # of the queues, by their index
    for n in order:
        place = indices[n] * SPREADER >> 64 - bits & len(hash_table) - 1
        while hash_table[place] >= 0 and targets[hash_table[place]] != indices[n]:
            place = place + 1 & len(hash_table) - 1
        if hash_table[place] < 0:
            hash_table[place], targets[count], lengths[count] = count, indices[n], 0
            count += 1
        queue = hash_table[place]
        queues[n], turns[n] = queue, lengths[queue]
        lengths[queue] += 1
    return count


def _in_turn(update: Update, initial: np.ndarray, tables: list[np.ndarray]) -> np.ndarray:
    """The values at each address [address, turn]. Turns that change nothing pass in one go."""
    rows, turns = np.arange(len(initial)), np.arange(tables[0].shape[1])
    history = np.repeat(initial[:, None], len(turns) + 1, axis=1)
    pending = np.ones(tables[0].shape, bool)
    while pending.any():
        current = history[:, -1:]
        proposed = np.broadcast_to(update(current, *tables), pending.shape)
        changes = pending & (proposed != current)
        first = np.where(changes.any(axis=1), changes.argmax(axis=1), len(turns))[:, None]
        value = proposed[rows[:, None], np.minimum(first, len(turns) - 1)]
        history[:, 1:] = np.where(turns >= first, value, history[:, 1:])
        pending = turns > first
    return history


def _float_extremes(initial: np.ndarray, given: np.ndarray, t: str, largest: bool) -> np.ndarray:
    number_format, history = format_of(t), np.column_stack([initial, given])
    numbers = history.view(number_format.dtype).reshape(*history.shape, -1)
    for turn in range(1, numbers.shape[1]):
        extreme = extreme_of(numbers[:, turn - 1], numbers[:, turn], largest)
        numbers[:, turn] = number_format.canonical(extreme)
    return history


def _float_sums(initial: np.ndarray, addends: np.ndarray, t: str, flushes: bool) -> np.ndarray:
    """Running sums, rounded at each turn. A pair's halves are summed side by side."""
    number_format, terms = format_of(t), np.column_stack([initial, addends])
    numbers = terms.view(number_format.dtype).reshape(*terms.shape, -1)
    if flushes:
        numbers = F32.flush(numbers)
    sums = np.add.accumulate(numbers, axis=1)
    if flushes and (F32.flush(sums) != sums)[np.isfinite(sums)].any():
        for turn in range(1, sums.shape[1]):
            sums[:, turn] = F32.flush(sums[:, turn - 1] + numbers[:, turn])
    history = number_format.canonical(sums).reshape(len(terms), -1).view(terms.dtype)
    history[:, 0] = initial
    return history
