"""atom and red. Threads that share an address take turns, and all addresses advance together."""

from collections.abc import Callable

import numpy as np

from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.bits import LOGIC
from labkit.emulator.isa.floating import FLOATS, format_of
from labkit.emulator.isa.load_store import semantics_of
from labkit.emulator.isa.move import space_of
from labkit.emulator.literals import DTYPES, bits_dtype
from labkit.emulator.memory import Access
from labkit.emulator.ordering import GPU_WIDE
from labkit.emulator.threads import Threads
from labkit.hardware.numbers import F32

Update = Callable[..., np.ndarray]  # (value in memory, operands...) -> new value


def _compare_and_swap(old: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.where(old == b, c, old)


_UPDATES: dict[str, Update] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    **LOGIC,
    "exch": lambda old, b: b,
    "cas": _compare_and_swap,
    "inc": lambda old, b: np.where(old >= b, 0, old + 1),
    "dec": lambda old, b: np.where((old == 0) | (old > b), b, old - 1),
}


@instruction("atom", "red")
def atomic(d: Decoder) -> Execute:
    d.refuse("async")
    d.ignore("noftz", "L2::cache_hint", "v2", "v4", "v8")
    semantics, space, t = semantics_of(d, GPU_WIDE), space_of(d), d.type()
    name = d.one_of("add") if t in FLOATS else d.one_of(*_UPDATES)
    first = 1 if d.name == "atom" else 0
    # A vector is one atomic for each of its elements.
    operands = [d.items(first + 1 + n) for n in range(2 if name == "cas" else 1)]
    readers = [[d.source(item, t) for item in items] for items in zip(*operands, strict=True)]
    destinations = d.items(0) if d.name == "atom" else ["_"] * len(readers)
    destinations *= len(readers) // len(destinations)
    read_address, writers = d.address(first, space), [d.target(each, t) for each in destinations]

    def execute(threads: Threads) -> None:
        machine, size = threads.machine, DTYPES[t].itemsize
        values = [[read(threads).copy() for read in each] for each in readers]
        whole = size * len(readers)
        for access in machine.memory.locate(threads, space, read_address(threads), whole, "atomic"):
            machine.races.update(access, whole, semantics.strength)
            machine.recorder.count(access, whole)
            for n, write in enumerate(writers):
                part = access.shifted(n * size)
                old = _apply(part, t, _UPDATES[name], [each[access.rows] for each in values[n]])
                machine.recorder.memory(part, "atomic", [destinations[n]], old[:, None])
                write(access.threads, old)
            machine.signals.wrote(access, semantics, is_atomic=True)
            if d.name == "atom":
                machine.signals.read(access, semantics)

    return execute


def _apply(access: Access, t: str, update: Update, operands: list[np.ndarray]) -> np.ndarray:
    """Update memory, and return the value that each thread found there."""
    machine, dtype = access.threads.machine, DTYPES[t]
    indices, cells = access.indices(dtype), access.region.view(dtype)
    order = (
        machine.shuffle.permutation(len(indices)) if machine.shuffle else np.arange(len(indices))
    )
    order = order[np.argsort(indices[order], kind="stable")]
    targets, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
    row = np.repeat(np.arange(len(targets)), counts)
    turn = np.arange(len(order)) - starts[row]

    tables = [np.zeros((len(targets), counts.max()), dtype) for _ in operands]
    for table, values in zip(tables, operands, strict=True):
        table[row, turn] = values[order]
    if t in FLOATS:
        flushes = t == "f32" and access.region.space == "global"
        history = _float_sums(cells[targets], tables[0], t, flushes)
    elif isinstance(update, np.ufunc):
        history = update.accumulate(np.column_stack([cells[targets], *tables]), 1, dtype)
    else:
        history = _in_turn(update, cells[targets], tables)
    cells[targets] = history[np.arange(len(targets)), counts]

    old, unchanged = np.empty(len(order), dtype), np.empty(len(order), bool)
    bits = history.view(bits_dtype(dtype))
    old[order], unchanged[order] = history[row, turn], bits[row, turn] == bits[row, turn + 1]
    machine.progress.poll(access.threads, access.addresses + access.region.base, unchanged)
    if not unchanged.all():
        machine.progress.changed()
    return old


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
