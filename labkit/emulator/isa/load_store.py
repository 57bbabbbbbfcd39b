"""Loads and stores in every state space, and the fences and hints around them."""

import numpy as np

from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.move import space_of
from labkit.emulator.literals import DTYPES
from labkit.emulator.memory import Access
from labkit.emulator.ordering import order_through_memory
from labkit.emulator.threads import Threads

SCOPES = ("cta", "cluster", "gpu", "sys")
ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
_CACHE_HINTS = (
    *"ca cg cs lu cv wb wt nc".split(),
    *(f"{level}::evict_{when}" for level in ("L1", "L2") for when in ("first", "last", "normal")),
    *"L1::evict_unchanged L1::no_allocate L2::cache_hint L2::64B L2::128B L2::256B".split(),
)


def _take_common_modifiers(d: Decoder, data: int) -> bool:
    """Whether the access is one that threads signal each other with."""
    d.refuse("async", "bulk")
    if len(d.items(data)) != int(d.choice("v2", "v4", "v8", default="v1")[1:]):
        raise NotImplementedError("vector registers")
    d.ignore("weak", *SCOPES, *_CACHE_HINTS)
    return d.flag("volatile", *ORDERINGS)


def load_rows(access: Access, dtype: np.dtype, count: int) -> np.ndarray:
    """`count` neighbouring elements for each thread."""
    indices = access.indices(dtype)[:, None]
    access.threads.machine.recorder.count(access, count * dtype.itemsize)
    return access.region.view(dtype)[indices + np.arange(count) if count > 1 else indices]


def store_rows(access: Access, values: np.ndarray) -> None:
    machine, count = access.threads.machine, values.shape[1]
    before_writing(access)
    indices = access.indices(values.dtype)[:, None]
    access.region.view(values.dtype)[indices + np.arange(count) if count > 1 else indices] = values
    machine.recorder.count(access, count * values.itemsize)
    machine.progress.changed()


def before_writing(access: Access) -> None:
    threads = access.threads
    if threads.machine.program.asynchronous and access.region.space == "shared":
        for rows, group in threads.split(threads.slots):
            assert group.block.clocks
            group.block.clocks.check_overwrite(group, access.addresses[rows])


@instruction("ld", "ldu")
def load(d: Decoder) -> Execute:
    signals, space, t = _take_common_modifiers(d, 0), space_of(d), d.type()
    names, dtype, read_address = d.items(0), DTYPES[t], d.address(1, space)
    writers = [d.target(name, t) for name in names]

    def execute(threads: Threads) -> None:
        machine, addresses = threads.machine, read_address(threads)
        size = len(names) * dtype.itemsize
        for access in machine.memory.locate(threads, space, addresses, size, "load"):
            values = load_rows(access, dtype, len(names))
            machine.recorder.memory(access, "load", names, values)
            for write, column in zip(writers, values.T, strict=True):
                write(access.threads, column)
            if signals:
                machine.progress.watch(access.threads, access.addresses + access.region.base)
                order_through_memory(access.threads, releases=False, acquires=True)

    def execute_once(threads: Threads) -> None:
        """All threads read the same kernel parameter, so the first does it for them."""
        first = Threads(threads.machine, threads.ids[:1])
        size = len(names) * dtype.itemsize
        (access,) = threads.machine.memory.locate(first, space, read_address(first), size, "load")
        for write, column in zip(writers, load_rows(access, dtype, len(names)).T, strict=True):
            write(threads, column)

    base = d.symbol(d.text(1).strip("[]").partition("+")[0])
    return execute_once if base in d.program.parameter_offsets else execute


@instruction("st")
def store(d: Decoder) -> Execute:
    signals, space, t = _take_common_modifiers(d, 1), space_of(d), d.type()
    names, read_address = d.items(1), d.address(0, space)
    readers = [d.source(name, t) for name in names]

    def execute(threads: Threads) -> None:
        machine, addresses = threads.machine, read_address(threads)
        values = np.stack([read(threads) for read in readers], axis=1)
        for access in machine.memory.locate(threads, space, addresses, values[0].nbytes, "store"):
            store_rows(access, values[access.rows])
            machine.recorder.memory(access, "store", names, values[access.rows])
        if signals:
            order_through_memory(threads, releases=True, acquires=False)

    return execute


@instruction("membar", "fence", "prefetch", "prefetchu")
def no_effect(d: Decoder) -> Execute:
    """Emulated memory has no caches, and every thread sees each store at once."""
    space_of(d)
    d.ignore("gl", "sc", "proxy", "async", "alias", "mbarrier_init", "L1", "L2")
    d.ignore(*SCOPES, *ORDERINGS, *_CACHE_HINTS)
    return lambda threads: None


@instruction("createpolicy")
def cache_policy(d: Decoder) -> Execute:
    d.ignore("fractional", "range", "L2::evict_unchanged", *_CACHE_HINTS)
    write = d.target(0, d.type())
    return lambda threads: write(threads, np.zeros(threads.count, np.uint64))
